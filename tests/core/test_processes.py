"""A run's child processes meet its bounds, stop with it, and show in its outcome."""

import multiprocessing
import os
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import openai
import pytest

from loopbound import Budget, BudgetExceeded, ToolRule, bounded_tool, current_run, open_store
from loopbound.testing import Reply, hangs
from tests.conformance.story import assert_equals_bill
from tests.core.children import ask, ask_often, run_id, serve

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
FORK = multiprocessing.get_context("fork")
FIVE = Budget(model_calls=5)


@pytest.fixture
def url(provider):
    provider.script = lambda request: Reply(f"Label {request.number}.", output_tokens=1000)
    return provider.base_url


def in_processes(work, context=FORK, count=2):
    children = [context.Process(target=work) for _ in range(count)]
    for child in children:
        child.start()
    for child in children:
        child.join()


def in_an_executor(work, context=FORK):
    with ProcessPoolExecutor(2, context) as pool:
        return [job.result() for job in [pool.submit(work), pool.submit(work)]]


def in_a_pool(work):
    with FORK.Pool(2) as pool:
        return [job.get() for job in [pool.apply_async(work), pool.apply_async(work)]]


def in_a_bare_fork(work):
    if not (pid := os.fork()):
        try:
            work()
        finally:
            os._exit(0)
    os.waitpid(pid, 0)


def until(is_so):
    deadline = time.monotonic() + 20
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(
    "start",
    [
        in_processes,
        in_an_executor,
        in_a_pool,
        in_a_bare_fork,
        partial(in_processes, context=multiprocessing.get_context("spawn"), count=1),
        partial(in_an_executor, context=multiprocessing.get_context("forkserver")),
    ],
    ids=["Process", "executor", "Pool", "os.fork", "spawn", "forkserver"],
)
def test_children_share_the_runs_own_bounds(provider, url, start):
    outcome = FIVE.run(lambda: (ask(url), start(partial(ask_often, url))))
    assert (provider.bill.calls, outcome.status, outcome.stop.bound) == (5, "incomplete", "model_calls")
    assert_equals_bill(outcome.usage, provider.bill)
    assert sum("Label" in str(step) for step in outcome.partial) >= 5


def test_a_healthy_pool_is_complete_and_heard(provider, url):
    heard = []
    outcome = Budget(usd=1, on_event=lambda event: heard.append(event.kind)).run(
        lambda: in_a_pool(partial(ask, url))
    )
    assert (len(set(outcome.value)), outcome.status, outcome.hard, outcome.warnings) == (
        2,
        "complete",
        True,
        (),
    )
    assert heard == ["run_started", "model_call", "model_call", "run_ended"]
    assert_equals_bill(outcome.usage, provider.bill)


def test_money_holds_across_children_and_is_charged_to_the_tenant_once(provider, url, tmp_path):
    budget = Budget(tenant_usd=0.05, store=f"sqlite:///{tmp_path}/runs.db")

    def with_its_own_run():
        budget.run(partial(ask_often, url))

    Budget(usd=9).run(lambda: budget.run(lambda: in_processes(with_its_own_run), tenant="acme"))
    assert 0.04 < provider.bill.usd <= 0.05
    assert open_store(budget.store).tenants("acme")[0].spent.usd == provider.bill.usd


def ask_through_an_sdk():
    openai.OpenAI().responses.create(model="gpt-4o", input="Hi")


def test_an_sdks_refusal_comes_back_from_a_pool_as_the_stop(url):
    with pytest.raises(BudgetExceeded, match="0 of 0 model calls"), Budget(model_calls=0).start():
        in_a_pool(ask_through_an_sdk)


@pytest.mark.parametrize("ending", ["killed", "seconds"])
def test_a_childs_call_ends_with_the_run(provider, url, ending):
    def work():
        run = current_run()
        if ending == "killed":
            threading.Thread(target=lambda: (until(lambda: provider.bill.calls), run.cancel())).start()
        in_an_executor(partial(ask, url))

    provider.script, began = hangs(), time.monotonic()
    assert Budget(seconds=2 if ending == "seconds" else 60).run(work).stop.bound == ending
    assert time.monotonic() - began < 20


def test_a_child_that_is_killed_in_a_call_is_charged_its_worst_case(provider, url):
    provider.script = hangs()
    with Budget(usd=1).start() as run:
        child = FORK.Process(target=ask, args=(url,))
        child.start()
        until(lambda: provider.bill.calls)
        child.kill()
        until(lambda: run.usage.usd)
    assert (run.outcome.usage.model_calls, run.outcome.usage.estimated) == (1, True)
    assert "child process ended" in run.outcome.warnings[0]


def test_a_childs_tools_are_governed_and_the_approver_is_asked_in_the_parent():
    asked, send = [], bounded_tool(lambda to: "sent", "send")
    budget = Budget(
        tools={"send": ToolRule(approve=True)}, approver=lambda ask: not asked.append(ask.arguments)
    )
    outcome = budget.run(lambda: in_processes(lambda: send(to="ann"), count=1))
    assert (asked, outcome.tools, outcome.status) == ([{"to": "ann"}], {"send": 1}, "complete")


@pytest.mark.parametrize(
    "kind", [ThreadPoolExecutor, partial(ProcessPoolExecutor, mp_context=FORK), FORK.Pool]
)
def test_a_pools_initializer_is_in_the_run_that_made_the_pool(provider, url, kind):
    def work():
        with kind(1, initializer=lambda: [ask(url, row) for row in range(9)]) as pool:
            list(pool.map(abs, [1]))

    assert (FIVE.run(work).stop.bound, provider.bill.calls) == ("model_calls", 5)


def test_a_child_can_cancel_the_run():
    assert FIVE.run(lambda: in_processes(lambda: current_run().cancel(), count=1)).status == "cancelled"


def test_a_pools_worker_is_in_the_run_of_each_job_and_in_none_between():
    with ProcessPoolExecutor(1, FORK) as pool:
        for _ in range(2):
            outcome = FIVE.run(lambda: pool.submit(run_id).result())
            assert (outcome.value, pool.submit(run_id).result()) == (outcome.run_id, None)


def test_a_worker_process_leaves_its_run_when_it_gets_a_job_from_outside(provider, url):
    jobs, done = FORK.Queue(), FORK.Queue()

    def send():
        jobs.put("job")
        return done.get(timeout=20)

    with Budget(model_calls=1).start() as run:
        worker = FORK.Process(target=serve, args=(url, jobs, done), daemon=True)
        worker.start()
        send()
    assert [send(), send()] == ["Label 2.", "Label 3."]
    jobs.put(None)
    worker.join()
    assert (run.outcome.status, run.outcome.usage.model_calls) == ("complete", 1)


def test_a_child_that_cannot_reach_its_run_sends_nothing(provider, url):
    def cut_off():
        from loopbound.carrying.processes import mirror

        for line in mirror._lines.values():
            line.close()
            line._ticket = line._ticket._replace(secret=b"not the secret")
        ask_often(url)

    FIVE.run(lambda: in_processes(cut_off, count=1))
    assert provider.bill.calls == 0
