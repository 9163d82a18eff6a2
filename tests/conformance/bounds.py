"""Each bound holds on the provider's bill, and a healthy run does not notice."""

import asyncio
import contextlib
import socket
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from loopbound import Budget, bounded_tool, current_run
from loopbound.testing import drips, fails, finishes, hangs, never_finishes, verbose
from tests.conformance.story import HANG, PROMPT_END, assert_equals_bill, both_ways, streamed_or_not


@both_ways
@streamed_or_not
def test_a_runaway_makes_exactly_the_calls_in_its_budget(story, provider, is_async, stream):
    provider.script = never_finishes()
    outcome = story.stopped(Budget(model_calls=5), is_async=is_async, stream=stream)
    assert provider.bill.calls == 5
    assert (outcome.status, outcome.stop.bound, outcome.hard) == ("incomplete", "model_calls", True)
    assert_equals_bill(outcome.usage, provider.bill)
    assert outcome.partial
    assert sum(usage.model_calls for usage in outcome.usage_by.values()) == 5
    assert type(outcome).model_validate_json(outcome.model_dump_json()).usage == outcome.usage


def test_a_runaway_under_the_default_budget_ends_and_says_that_it_is_a_default(story, provider):
    provider.script = never_finishes()
    outcome = story.stopped(Budget())
    assert provider.bill.calls == 25
    assert "default" in outcome.stop.detail


def test_a_large_budget_is_not_cut_short_by_the_frameworks_default_limit(story, provider):
    provider.script = finishes(after=30)
    assert story.agent(Budget(model_calls=40)).run("Go.") == "Done."
    assert provider.bill.calls == 31


@streamed_or_not
@pytest.mark.parametrize(
    ("bound", "limit"),
    [("tokens", 20_000), ("input_tokens", 20_000), ("output_tokens", 1000), ("usd", Decimal("0.05"))],
)
def test_a_verbose_runaway_never_passes_its_cap(story, provider, bound, limit, stream):
    provider.script = verbose(tokens=300)
    outcome = story.stopped(Budget(model_calls=None, **{bound: limit}), stream=stream)
    assert limit / 2 < getattr(provider.bill, bound) <= limit
    assert (outcome.status, outcome.stop.bound) == ("incomplete", bound)
    assert_equals_bill(outcome.usage, provider.bill)


def test_the_sdks_retries_are_calls(story, provider):
    provider.script = fails(500)
    assert story.stopped(Budget(model_calls=2)).stop.bound == "model_calls"
    assert provider.bill.calls == 2


def test_zero_means_zero(story, provider):
    assert story.stopped(Budget(model_calls=0)).stop.bound == "model_calls"
    assert provider.bill.calls == 0


@both_ways
@streamed_or_not
def test_a_healthy_run_sends_the_same_requests_and_gives_the_same_answer(story, provider, is_async, stream):
    def run(agent):
        provider.reset()
        answer = asyncio.run(agent.arun("Go.")) if is_async else agent.run("Go.")
        return answer, [(request.cap, request.messages, request.tools) for request in provider.requests]

    provider.script = finishes(after=2)
    without = run(story.driver.agent(None, provider.base_url, tools=[story.search_tool()], stream=stream))
    assert run(story.agent(Budget(), stream=stream)) == without
    outcome = story.adapter.outcome
    assert (without[0], outcome.status, outcome.stop, outcome.warnings) == ("Done.", "complete", None, ())
    assert_equals_bill(outcome.usage, provider.bill)
    assert outcome.usage.tool_calls == 2
    assert not any(name.startswith("loopbound") for name in story.threads)
    assert current_run() is None


@both_ways
@pytest.mark.parametrize(("script", "stream"), [(hangs, False), (drips, True)], ids=["hung", "dripping"])
def test_the_deadline_ends_a_model_that_does_not(story, provider, is_async, script, stream):
    provider.script = script()
    outcome = story.stopped(Budget(seconds=2), is_async=is_async, stream=stream)
    assert (outcome.status, outcome.stop.bound) == ("incomplete", "seconds")
    assert outcome.usage.seconds < PROMPT_END
    assert provider.bill.calls <= 1


@both_ways
def test_a_set_deadline_keeps_sync_code_on_the_thread_where_it_runs_alone(story, provider, is_async):
    def look_up(query):
        on_the_callers.append(threading.current_thread() is caller)
        with contextlib.closing(sqlite3.connect(":memory:")) as db:  # which only this thread may use
            rows.append(bounded_tool(lambda: db.execute("select 1").fetchone())())
        return "found"

    caller, on_the_callers, rows = threading.current_thread(), [], []
    provider.script, tools = finishes(after=1), [story.search_tool(look_up)]
    alone = story.driver.agent(None, provider.base_url, tools=tools)
    for agent in (alone, story.agent(Budget(seconds=60), tools=tools)):
        assert (asyncio.run(agent.arun("Go.")) if is_async else agent.run("Go.")) == "Done."
    assert (on_the_callers[1], rows) == (on_the_callers[0], [(1,), (1,)])


def test_a_tool_runs_on_the_programs_own_database_thread_as_it_does_alone(story, provider):
    async def main(budget):
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        own, found = await asyncio.to_thread(threading.current_thread), []
        tool = story.search_tool(lambda _: str(found.append(threading.current_thread() is own)))
        await story.agent(budget, tools=[tool]).arun("Go.")
        return found

    provider.script = finishes(after=1)
    assert asyncio.run(main(Budget(seconds=60))) == asyncio.run(main(Budget(seconds=None))) != []


def test_the_deadline_ends_a_tools_blocked_read_off_the_main_thread(story, provider):
    provider.script = never_finishes()
    reader, writer = socket.socketpair()
    with ThreadPoolExecutor(1) as pool, reader, writer:
        tool = story.search_tool(lambda _: str(reader.recv(1)))
        outcome = pool.submit(story.stopped, Budget(seconds=2), tools=[tool]).result(HANG / 2)
    assert outcome.stop.bound == "seconds"


@both_ways
@pytest.mark.parametrize("tool_is_async", [False, True], ids=["sync_tool", "async_tool"])
def test_the_deadline_ends_a_hung_tool(story, provider, is_async, tool_is_async):
    async def search(query: str) -> str:
        """Search for something."""
        await asyncio.sleep(HANG)
        return "late"

    provider.script = never_finishes()
    tool = search if tool_is_async else story.search_tool(lambda _: str(story.release.wait(HANG)))
    began = time.monotonic()
    outcome = story.stopped(Budget(seconds=2), tools=[tool], is_async=is_async)
    assert time.monotonic() - began < HANG / 2
    assert (outcome.status, outcome.stop.bound, outcome.usage.tool_calls) == ("incomplete", "seconds", 1)
    story.release.set()
    time.sleep(0.2)
    assert provider.bill.calls <= 1
