"""A pause inside a request's run resumes that run's counts, and a run that failed can be tried again."""

import contextlib
import threading
import time
import uuid

import fastapi
import openai
import pytest
from fastapi.testclient import TestClient

from loopbound import Budget, BudgetExceeded, RunFinished, open_store
from loopbound.adapter import Adapter, Invocation
from loopbound.asgi import BudgetMiddleware
from loopbound.testing import Reply
from tests.core.agents import ask


@pytest.fixture(params=["memory", "sqlite"])
def url(request, tmp_path, provider):
    provider.script = lambda request: f"Reply {request.number}."
    return "memory" if request.param == "memory" else f"sqlite:///{tmp_path}/runs.db"


class Ticket:
    """A framework's thread. Each turn makes one call, and then waits for a person unless it is the last."""

    def __init__(self, client):
        self.client, self.key, self.name = client, uuid.uuid4().hex, uuid.uuid4().hex

    def turn(self, is_last=False):
        invocation = Invocation(Adapter(), None, resumes=self.key)
        invocation.ending = lambda value, error: None if is_last or error else self.key
        return invocation.call(lambda: ask(self.client))

    def statuses(self, url):
        return [run.status for run in open_store(url).runs() if run.name == self.name]


@pytest.fixture
def ticket(client):
    return Ticket(client)


def test_blocks_around_each_turn_are_one_run(provider, ticket, url):
    budget, runs = Budget(model_calls=3, store=url, name=ticket.name), []
    with pytest.raises(BudgetExceeded, match="3 of 3 model calls"):
        for _ in range(6):
            with budget.start() as run:
                runs.append(run)
                ticket.turn()
    assert (provider.bill.calls, len({run.run_id for run in runs})) == (3, 1)
    assert [run.outcome.usage.model_calls for run in runs] == [1, 2, 3, 3]
    assert "paused" not in ticket.statuses(url)


def test_calls_that_come_before_the_resume_count_too(provider, client, ticket, url):
    budget = Budget(model_calls=5, store=url)
    for _ in range(6):
        if budget.run(lambda: (ask(client), ticket.turn())).stop:
            break
    assert provider.bill.calls == 5


def test_a_resume_outside_any_block_leaves_no_run_paused(ticket, url, monkeypatch):
    monkeypatch.setenv("LOOPBOUND_STORE", url)
    assert Budget(name=ticket.name).run(ticket.turn).status == "paused"
    ticket.turn(is_last=True)
    assert ticket.statuses(url) == ["complete"]


def test_another_threads_pause_is_left_alone(provider, client, ticket, url):
    budget = Budget(model_calls=1, store=url)
    first, second = budget.run(ticket.turn), budget.run(Ticket(client).turn)
    assert (first.status, second.status, second.stop, provider.bill.calls) == ("paused", "paused", None, 2)


def test_requests_that_resume_a_pause_are_one_run(provider, ticket, url):
    app = fastapi.FastAPI()
    app.post("/")(lambda: ticket.turn())
    service = TestClient(BudgetMiddleware(app, Budget(model_calls=2, store=url, name=ticket.name)))
    assert ([service.post("/").status_code for _ in range(3)], provider.bill.calls) == ([200, 200, 429], 2)
    assert "paused" not in ticket.statuses(url)


def test_a_request_resumes_the_middlewares_own_pause_by_its_id(provider, client, url):
    app = fastapi.FastAPI()
    app.post("/")(lambda times=1: [ask(client) for _ in range(int(times))])
    budget = Budget(model_calls=1, on_limit="escalate", store=url)
    service = TestClient(
        BudgetMiddleware(
            app, budget, run_id=lambda scope: dict(scope["headers"]).get(b"x-run", b"").decode() or None
        )
    )
    paused = service.post("/?times=2").json()
    open_store(url).answer(paused["run_id"], True)
    again = {"x-run": paused["run_id"]}
    assert (paused["status"], service.post("/", headers=again).status_code) == ("paused", 200)
    record = open_store(url).run(paused["run_id"])
    assert (record.status, record.usage.model_calls, provider.bill.calls) == ("complete", 2, 2)
    assert (service.post("/", headers=again).status_code, provider.bill.calls) == (500, 2)


def test_a_run_that_failed_on_its_own_error_starts_again_with_its_counts(provider, client, url):
    provider.script = Reply("Busy.", status=503)
    budget, job, once = Budget(model_calls=3, store=url), uuid.uuid4().hex, client.with_options(max_retries=0)
    for _ in range(3):
        with pytest.raises(openai.InternalServerError):
            budget.run(lambda: ask(once), run_id=job)
    assert (budget.run(lambda: ask(once), run_id=job).stop.bound, provider.bill.calls) == ("model_calls", 3)
    with pytest.raises(RunFinished, match="ended as incomplete"):
        budget.run(int, run_id=job)


def test_the_wait_before_a_retry_is_not_part_of_the_deadline(url):
    budget, job = Budget(store=url), uuid.uuid4().hex
    with contextlib.suppress(ZeroDivisionError):
        budget.run(lambda: 1 / 0, run_id=job)
    time.sleep(0.6)
    assert budget.run(int, run_id=job).usage.seconds < 0.5


def test_a_retry_counts_what_work_left_from_the_failed_try_spends_meanwhile(provider, client, url):
    budget, job, go = Budget(store=url), uuid.uuid4().hex, threading.Event()
    leftover = threading.Thread(target=lambda: go.wait() and ask(client))
    with pytest.raises(ZeroDivisionError):
        budget.run(lambda: leftover.start() or 1 / 0, run_id=job)
    outcome = budget.run(lambda: (go.set(), leftover.join(), ask(client)), run_id=job)
    assert outcome.usage.model_calls == provider.bill.calls == 2


def test_a_run_that_failed_on_a_bound_stays_finished(client, url):
    budget, job = Budget(model_calls=0, on_limit="fail", store=url), uuid.uuid4().hex
    with pytest.raises(BudgetExceeded):
        budget.run(lambda: ask(client), run_id=job)
    with pytest.raises(RunFinished, match="ended as failed"):
        budget.run(int, run_id=job)
