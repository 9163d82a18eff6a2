"""Runs that outlive their processes, on the provider's bill."""

import itertools
import math
import multiprocessing
import os
import random
import signal
import sys
import time
from collections import Counter
from decimal import Decimal
from functools import partial

import pytest

from loopbound import Breaker, Decision, Repeats, RunFinished, ToolRule, bounded_tool, wait_for_answer
from loopbound.stores.sql.holds import LEASE
from loopbound.testing import Reply, hangs
from tests.stores.agents import asker, budget, elsewhere, forever, until, worker
from tests.stores.kit import balance, durable, in_processes

pytestmark = [durable, pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")]

KILLS = int(os.environ.get("LOOPBOUND_TEST_KILLS", "25"))


def die_at(point):
    """SIGKILL this process at the given function call or return inside loopbound."""
    count = itertools.count()

    def watch(frame, event, argument):
        if frame.f_globals.get("__name__", "").startswith("loopbound.") and next(count) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(watch)


@pytest.mark.timeout(120 + KILLS * 2)
def test_kills_at_seeded_points_never_let_a_run_pass_its_cap(clock, url, store, model):
    model.script = lambda request: Reply(f"Step {request.number}.", output_tokens=7)
    capped, points = (
        budget(url, model_calls=8, seconds=None, tenant_usd=1000, tenant_period=None),
        random.Random(5),
    )
    store.set_cap("acme", 1000)

    def life(run_id, point):
        agent = forever(asker(model), text=run_id)
        die_at(point)
        try:
            return capped.run(agent, run_id=run_id, tenant="acme").stop.bound
        except RunFinished:
            return "model_calls"
        finally:
            sys.setprofile(None)

    kills = finished = 0
    while kills < KILLS or not finished:
        try:
            assert elsewhere(partial(life, f"run {finished}", points.randrange(6000))) == "model_calls"
            finished += 1
        except EOFError:
            kills += 1
        billed = model.bill.usd
        assert Decimal(str(round(sum(balance(store)), 6))) >= billed
        clock.advance(points.choice([0, LEASE + 1]))

    clock.advance(LEASE + 1)
    calls = Counter(request.text for request in model.requests)
    for run_id, count in calls.items():
        assert count <= store.run(run_id).usage.model_calls <= 8
    [acme] = store.tenants()
    assert (acme.spent.usd >= model.bill.usd, acme.held.usd) == (True, 0)
    assert store.unconfirmed(), "no kill fell inside a call"
    print(f"{kills} kills, {finished} runs, {len(store.unconfirmed())} unconfirmed charges,", end=" ")
    print(f"ledger ${acme.spent.usd}, bill ${model.bill.usd}")


def test_a_worker_killed_in_mid_call_does_not_lock_its_tenant_out(url, store, model):
    model.script = [Reply("Never.", output_tokens=50, delay=math.inf), Reply("Done.", output_tokens=50)]
    capped = budget(url, tenant_usd=1)
    with worker(lambda: capped.run(lambda: asker(model)(90), tenant="acme", run_id="dead")):
        until(lambda: model.bill.usd)
    assert balance(store) == (0, 0.9)

    # This waits out the real lease, and then fits in what the dead call's charge leaves.
    assert capped.run(lambda: asker(model)(90), tenant="acme").status == "complete"
    [charge] = store.unconfirmed()
    assert (charge.run_id, charge.usage.usd, store.run("dead").status) == ("dead", Decimal("0.9"), "crashed")
    store.correct(charge.id, usd="0.05")
    assert store.tenants()[0].spent.usd == model.bill.usd


def test_live_processes_with_one_run_id_share_its_budget(url, model):
    everyone = multiprocessing.get_context("fork").Barrier(4)

    def work(_):
        agent = forever(asker(model))
        return budget(url, model_calls=10).run(lambda: (everyone.wait(30), agent()), run_id="job").stop.bound

    assert in_processes(4, work) == ["model_calls"] * 4
    assert model.bill.calls == 10
    with pytest.raises(RunFinished, match="job"):
        budget(url).run(asker(model), run_id="job")


def test_an_answer_is_picked_up_at_resume_and_its_grant_survives_a_crash(url, store, model):
    asking = budget(url, model_calls=2, on_limit="escalate")
    assert elsewhere(lambda: asking.run(forever(asker(model)), run_id="job").status) == "paused"
    assert [(request.run_id, request.bound) for request in store.approvals()] == [("job", "model_calls")]
    store.answer("job", Decision.grant(model_calls=3))
    with pytest.raises(EOFError):
        elsewhere(lambda: asking.run(lambda: (asker(model)(), os._exit(1)), run_id="job"))
    outcome = asking.run(forever(asker(model)), run_id="job")
    assert (outcome.status, outcome.usage.model_calls, model.bill.calls) == ("paused", 5, 5)
    assert outcome.usage.usd == model.bill.usd


def test_a_question_about_text_that_is_not_unicode_is_stored_and_answered(url, store):
    paid, odd = [], "caf\udce9 \0"
    pay = bounded_tool(lambda to: paid.append(to), name="pay")
    asking = budget(url, tools={"pay": ToolRule(approve=True)}, record_arguments=True)
    assert asking.run(lambda: pay(odd), run_id="job", task=odd).status == "paused"
    [request] = store.approvals()
    assert (request.task, request.tool) == ("caf? \0", "pay")
    store.answer("job", Decision.grant())
    assert (asking.run(lambda: pay(odd), run_id="job").status, paid) == ("complete", [odd])


def test_a_tool_whose_name_is_not_unicode_runs_and_resumes(url, store):
    odd, asking = (
        bounded_tool(int, name="a\ud800"),
        budget(url, repeats=Repeats(), tool_calls=1, on_limit="escalate"),
    )
    assert asking.run(lambda: [odd("1"), odd("2")], run_id="job").status == "paused"
    assert asking.run(lambda: odd("2"), run_id="job", decision=True).status == "complete"
    assert [step.name for step in store.steps("job")] == ["a\\ud800"] * 2


@pytest.mark.parametrize(("stored", "given"), [(False, True), (True, False)])
def test_a_denial_stands_whoever_else_approves(url, store, stored, given):
    paid, asking = [], budget(url, tools={"pay": ToolRule(approve=True)})
    pay = bounded_tool(lambda: paid.append(1), name="pay")
    asking.run(pay, run_id="job")
    store.answer("job", stored)
    assert (asking.run(pay, run_id="job", decision=given).status, paid) == ("incomplete", [])


def test_a_waiting_run_is_answered_from_another_process(url, store, model):
    waiting = budget(url, model_calls=2, on_limit="escalate", approver=wait_for_answer(timeout=60))
    store.set_cap("acme", 1)
    with worker(lambda: waiting.run(forever(asker(model)), run_id="job")) as process:
        for calls, answer in [(2, True), (4, False)]:
            [request] = until(store.approvals)
            assert (model.bill.calls, request.used) == (calls, calls)
            store.answer("job", answer, request_id=request.id)
        assert (process.result().status, model.bill.calls) == ("incomplete", 4)


def test_a_tool_cap_holds_across_a_pause_and_a_new_process(url, store, tmp_path):
    once = budget(url, tools={"pay": ToolRule(calls=1, approve=True)})

    @bounded_tool
    def pay():
        with open(tmp_path / "payments", "a") as payments:
            payments.write("$")

    assert elsewhere(lambda: once.run(pay, run_id="job").status) == "paused"
    store.answer("job", True)
    with pytest.raises(EOFError):
        elsewhere(lambda: once.run(lambda: (pay(), os._exit(1)), run_id="job"))
    assert elsewhere(lambda: once.run(pay, run_id="job", decision=True).status) != "complete"
    assert (tmp_path / "payments").read_text() == "$"


def test_an_hour_of_waiting_for_a_person_is_not_on_the_clock(clock, url, model):
    timed, ask = budget(url, seconds=60, model_calls=1, on_limit={"model_calls": "escalate"}), asker(model)
    assert timed.run(lambda: (ask(), clock.advance(10), ask()), run_id="job").status == "paused"
    clock.advance(3600)
    outcome = timed.run(ask, run_id="job", decision=True)
    assert (outcome.status, model.bill.calls) == ("complete", 2)
    assert 10 <= outcome.usage.seconds < 40


def test_a_crash_does_not_move_the_deadline(clock, url, model):
    timed = budget(url, seconds=60)
    with pytest.raises(EOFError):
        elsewhere(lambda: timed.run(lambda: os._exit(1), run_id="job"))
    clock.advance(61)
    assert (timed.run(asker(model), run_id="job").stop.bound, model.bill.calls) == ("seconds", 0)


def test_a_loop_is_recognised_across_crashes(url, tmp_path):
    watchful = budget(url, repeats=Repeats(limit=3))

    @bounded_tool
    def search(query):
        with open(tmp_path / "searches", "a") as searches:
            searches.write("?")
        return "nothing"

    for _ in range(3):
        with pytest.raises(EOFError):
            elsewhere(lambda: watchful.run(lambda: (search("cats"), os._exit(1)), run_id="job"))
    assert watchful.run(lambda: search("cats"), run_id="job").stop.bound == "repeats"
    assert (tmp_path / "searches").read_text() == "???"


@pytest.mark.parametrize("how", ["stop_run", "freeze"])
def test_a_hung_call_is_stopped_from_another_process(url, store, model, how):
    model.script = hangs()
    with worker(lambda: budget(url).run(asker(model), run_id="acme", tenant="acme")) as process:
        until(lambda: model.bill.calls)
        start = time.monotonic()
        getattr(store, how)("acme", "by the operator")
        outcome = process.result()
    print(f"stopped after {time.monotonic() - start:.2f} s")
    assert time.monotonic() - start < 10  # it takes under a second; the margin is for a loaded machine
    assert (outcome.stop.bound, store.run("acme").stop.bound, model.bill.calls) == ("killed", "killed", 1)
    assert "by the operator" in outcome.stop.detail
    assert store.tenants()[0].spent.usd >= model.bill.usd


def test_a_breaker_opened_in_one_process_is_open_in_another(clock, url):
    guarded, calls = budget(url, tools={"fetch": ToolRule(breaker=Breaker(failures=2, cooldown=60))}), []

    @bounded_tool
    def fetch(broken):
        if broken:
            raise ConnectionError("down")
        calls.append(1)

    def fail():
        with pytest.raises(ConnectionError):
            guarded.run(lambda: fetch(True))

    elsewhere(fail), elsewhere(fail)
    assert (guarded.run(lambda: fetch(False)).stop.bound, calls) == ("breaker", [])
    clock.advance(61)
    assert (guarded.run(lambda: fetch(False)).status, calls) == ("complete", [1])
