"""The deadline gives control back. How soon is measured in benchmarks/deadline.py."""

import asyncio
import contextlib
import threading
import time
import types

import anthropic
import anyio
import openai
import pytest

from loopbound import Budget, ToolRule, bounded_model, bounded_tool, current_run
from loopbound.adapter import ToolStep
from loopbound.lifecycle import opening, watchdog
from loopbound.lifecycle.opening import new_run
from loopbound.state import clock, interrupt, report
from loopbound.testing import Reply, drips, hangs, rate_limited
from tests.core.agents import HI, aask, aforever, ask, forever, run_async

HALF = Budget(seconds=0.5, model_calls=None)
stuck = pytest.mark.parametrize(
    ("script", "stream"), [(hangs, False), (hangs, True), (drips, False), (drips, True)]
)


@contextlib.contextmanager
def promptly(provider):
    began = time.monotonic()
    yield
    assert time.monotonic() - began < 5
    calls = provider.bill.calls
    time.sleep(0.1)
    assert provider.bill.calls == calls


@stuck
def test_a_stuck_request_on_a_reused_connection(provider, client, script, stream):
    ask(client)
    provider.script = script()
    with promptly(provider):
        outcome = HALF.run(forever(lambda: ask(client, stream=stream)))
    assert (outcome.stop.bound, provider.bill.calls, outcome.usage.estimated) == ("seconds", 2, True)
    provider.script = ["Still usable."]
    assert ask(client) == "Still usable."


@stuck
def test_a_stuck_async_request(provider, aclient, script, stream):
    provider.script = script()
    with promptly(provider):
        outcome = run_async(HALF, aforever(lambda: aask(aclient, stream=stream)))
    assert (outcome.stop.bound, provider.bill.calls) == ("seconds", 1)


def test_a_dripping_anthropic_stream_is_not_taken_for_whole(provider):
    provider.script = drips()
    whole = []

    def agent():
        with anthropic.Anthropic().messages.stream(
            model="claude-haiku-4-5", max_tokens=9999, messages=HI
        ) as s:
            whole.append(s.get_final_text())

    with promptly(provider):
        assert Budget(seconds=1).run(agent).stop.bound == "seconds"
    assert not whole


def test_a_retry_after_past_the_deadline_stops_the_run_at_once(provider, client):
    provider.script = rate_limited(retry_after=50)
    with promptly(provider):
        outcome = Budget(seconds=30).run(lambda: ask(client))
    assert (outcome.stop.bound, provider.bill.calls) == ("seconds", 1)


@pytest.mark.parametrize("failure", [Reply(status=500), Reply(drop="before")], ids=["500", "dropped"])
def test_the_sdks_backoff_does_not_outlast_the_deadline(provider, failure):
    provider.script = [failure]
    client = openai.OpenAI(max_retries=50)
    # The SDK's first four sleeps take 5.6 s or more, and the fourth spans this deadline or starts after it.
    with promptly(provider):
        assert Budget(seconds=3.6).run(lambda: ask(client)).stop.bound == "seconds"


@pytest.mark.parametrize(("hang", "status"), [(30, "incomplete"), (0, "complete")], ids=["hung", "healthy"])
def test_work_on_anyios_worker_is_left_behind_at_the_deadline(provider, hang, status):
    release = threading.Event()
    with promptly(provider):
        outcome = run_async(Budget(seconds=1), lambda: anyio.to_thread.run_sync(release.wait, hang))
    release.set()
    assert outcome.status == status


LEAVES = Budget(seconds=0.5, tools={"*": ToolRule(inline=False)})


def test_a_tool_that_is_not_inline_is_left_behind_and_stays_stopped(provider, client):
    release, ended = threading.Event(), threading.Event()

    def block():
        release.wait(30)
        with contextlib.suppress(openai.BadRequestError):
            ask(client)
        ended.set()

    with promptly(provider):
        outcome = LEAVES.run(forever(bounded_tool(block)))
    assert outcome.stop.bound == "seconds"
    assert any("left on its thread" in warning for warning in outcome.warnings)
    release.set()
    assert ended.wait(10)
    assert provider.bill.calls == 0


@pytest.mark.parametrize("hung", [True, False], ids=["hung", "returned"])
def test_a_tool_left_behind_is_in_the_outcome_even_if_its_waiting_thread_wakes_late(monkeypatch, hung):
    release, wait = threading.Event(), interrupt.wait

    def wakes_late(*args):
        release.wait(30 if hung else 0)
        return wait(*args)

    async def body(step):
        await asyncio.to_thread(step.wait_for, lambda: release.wait(30 if hung else 0))
        await asyncio.sleep(30)

    async def agent():
        step = ToolStep("search")
        await step.acall(lambda: body(step))

    async def warnings_at_the_end():
        warnings = list((await Budget(seconds=1).arun(agent)).warnings)
        release.set()
        return warnings

    monkeypatch.setattr(interrupt, "wait", wakes_late)
    assert (
        sum('Tool "search" was still running' in each for each in asyncio.run(warnings_at_the_end())) == hung
    )


@pytest.mark.parametrize("wrap", [bounded_tool, bounded_model, lambda fn: fn])
def test_an_async_function_that_hangs_is_cancelled(provider, wrap):
    async def hang():
        await asyncio.sleep(30)

    async def caller():
        outcome = await HALF.arun(aforever(wrap(hang)))
        return outcome.stop.bound, asyncio.current_task().cancelling()

    with promptly(provider):
        assert asyncio.run(caller()) == ("seconds", 0)


def test_the_callers_own_timeout_still_works_inside_a_run(provider, aclient):
    async def agent():
        try:
            await asyncio.wait_for(aask(aclient), 0.3)
        except TimeoutError:
            return "handled"

    provider.script = hangs()
    assert run_async(Budget(), agent).value == "handled"


def test_a_childs_deadline_leaves_its_parent_running(provider, client):
    provider.script = [Reply(delay=30), "Second try."]
    outcome = Budget().run(lambda: (HALF.run(lambda: ask(client)).status, ask(client)))
    assert outcome.value == ("incomplete", "Second try.")


@pytest.mark.parametrize(
    ("budget", "stays"),
    [
        (Budget(), True),
        (Budget(seconds=9), True),
        (Budget(tools=LEAVES.tools), True),
        (Budget(seconds=9, tools=LEAVES.tools), False),
    ],
)
def test_a_tool_leaves_its_thread_only_under_a_set_deadline_and_its_rule(budget, stays):
    tool = bounded_tool(threading.get_ident)
    in_a_run_inside = budget.run(lambda: Budget().run(tool).value).value
    assert [each == threading.get_ident() for each in (budget.run(tool).value, in_a_run_inside)] == [
        stays
    ] * 2


def test_cancel_from_another_thread_ends_a_hung_request(provider, client):
    def agent():
        threading.Timer(0.3, current_run().cancel).start()
        ask(client)

    provider.script = hangs()
    with promptly(provider):
        assert Budget().run(agent).status == "cancelled"


def test_time_spent_waiting_for_a_person_is_left_out(provider, client):
    def slow_person(request):
        time.sleep(3)
        return True

    budget = Budget(seconds=2.5, checkpoint_every=1, approver=slow_person)
    outcome = budget.run(lambda: (ask(client), ask(client)))
    assert outcome.status == "complete"
    assert outcome.usage.seconds < 2.5


def test_an_approver_can_grant_time_to_a_call_in_flight(provider, client):
    provider.script = [Reply("Slow.", delay=1)]
    budget = Budget(seconds=0.3, on_limit="escalate", approver=lambda request: True)
    assert budget.run(lambda: ask(client)).value == "Slow."
    provider.script = hangs()
    with promptly(provider):
        assert Budget(seconds=0.3, on_limit="escalate").run(lambda: ask(client)).status == "paused"


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("answer", "ending"),
    [(True, ("complete", "Done.")), (False, ("incomplete", None)), (None, ("paused", None))],
)
def test_work_that_ends_while_a_person_is_asked_for_time_gets_their_answer(answer, ending, is_async):
    asked, returned = threading.Event(), threading.Event()

    def person(request):
        asked.set()
        returned.wait(10)
        time.sleep(0.3)
        return answer

    def agent():
        asked.wait(10)
        returned.set()
        return "Done."

    budget = Budget(seconds=0.3, on_limit="escalate", approver=person)
    outcome = run_async(budget, lambda: asyncio.to_thread(agent)) if is_async else budget.run(agent)
    assert (outcome.status, outcome.value) == ending


def test_a_finally_block_that_waits_for_the_hung_work_ends_too(provider):
    async def agent():
        worker = asyncio.create_task(asyncio.sleep(30))
        try:
            await asyncio.Event().wait()
        finally:
            await worker

    with promptly(provider):
        assert run_async(HALF, agent).stop.bound == "seconds"


class VirtualTime:
    """A clock that moves only while the watchdog sleeps. It stands in for `time` and for an `Event`."""

    def __init__(self):
        self.now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        assert self.now < 1000, "the watchdog never acted"

    wait = sleep

    def set(self):
        pass

    clear = set


@pytest.mark.parametrize("deadlines", [[0.1], [1], [44.44], [3, 0.3, 3.01, 299.9]])
def test_the_watchdogs_own_schedule_meets_each_deadline(monkeypatch, deadlines):
    virtual, threads, aborted = VirtualTime(), {}, {}
    for module in (watchdog, clock):
        monkeypatch.setattr(module, "time", _on_this_thread(virtual))
    events = types.SimpleNamespace(Event=lambda: virtual, Lock=threading.Lock)
    monkeypatch.setattr(watchdog, "threading", events)
    monkeypatch.setattr(watchdog, "spawn", lambda job, name: threads.update({name: job}))
    dog = watchdog.Watchdog()
    for seconds in deadlines:
        run = new_run(Budget(seconds=seconds), None, tenant=None, caps=(), run_id=None, task=None)

        def end(run=run, seconds=seconds):
            aborted[seconds] = virtual.now
            run.end(report.stopped_outcome(run, run.stopped()), lambda: None)

        run.on_abort(end)
        dog.watch(run)
    threads["deadlines"]()
    assert all(-0.001 <= aborted[seconds] - seconds <= 0.03 for seconds in deadlines), aborted


def _on_this_thread(virtual):
    """The process's own watchdog keeps the real time."""
    me = threading.get_ident()

    class Time:
        def __getattr__(self, name):
            return getattr(virtual if threading.get_ident() == me else time, name)

    return Time()


def test_a_run_with_a_near_deadline_wakes_a_watchdog_that_is_asleep(monkeypatch):
    monkeypatch.setattr(watchdog, "NAP", 600)
    monkeypatch.setattr(opening, "watchdog", watchdog.Watchdog())
    monkeypatch.setattr(watchdog, "LINGER", 0)

    def agent():
        time.sleep(0.2)  # the watchdog is now asleep until the outer deadline
        return run_async(HALF, lambda: asyncio.sleep(20)).usage.seconds

    assert Budget().run(agent).value < 10
