"""Ordinary mishaps and long tasks, with a current model, do not use a budget up."""

import asyncio
import contextlib
import time
import uuid
from decimal import Decimal

import pytest

from loopbound import Budget, Cap, open_store
from loopbound.testing import Reply, drips, finishes
from tests.conformance.story import assert_equals_bill, streamed_or_not


def gpt5_agent(story, budget, *, stream=False, **options):
    story.adapter = story.driver.adapter(budget, **options)
    tools = [story.search_tool()]
    return story.driver.agent(
        story.adapter, story.provider.base_url, tools=tools, model="gpt-5", stream=stream
    )


@pytest.mark.filterwarnings("ignore:On the memory store")
def test_a_stopped_stream_costs_little_and_the_next_message_goes_through(story, provider):
    cap = Cap(uuid.uuid4().hex, usd=1, period="day")

    async def press_stop():
        task = asyncio.create_task(gpt5_agent(story, Budget(), stream=True, caps=[cap]).arun("Go."))
        while not provider.requests and not task.done():
            await asyncio.sleep(0.02)
        await asyncio.sleep(0.3)
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task

    provider.script, provider.stop_on_close = drips(), True
    asyncio.run(press_stop())
    until = time.monotonic() + 10
    while (account := open_store().tenants(cap.key)[0]).held.usd and time.monotonic() < until:
        time.sleep(0.05)
    assert (provider.bill.calls, account.held.usd) == (1, 0)
    assert 0 < account.spent.usd < Decimal("0.05")
    provider.script = finishes()
    assert gpt5_agent(story, Budget(), stream=True, caps=[cap]).run("Go.") == "Done."


@streamed_or_not
def test_a_504_that_the_sdk_retries_does_not_end_the_run(story, provider, stream):
    work, blip = finishes(after=3), Reply(status=504, headers={"retry-after-ms": "1"})
    provider.script = lambda request: blip if request.number == 2 else work(request)
    assert gpt5_agent(story, Budget(usd=1), stream=stream).run("Go.") == "Done."
    usage = story.adapter.outcome.usage
    assert (provider.bill.calls, usage.model_calls) == (5, 5)
    assert provider.bill.usd <= usage.usd < Decimal("0.3")


def test_a_long_run_under_only_usd_is_not_stopped_by_another_default(story, provider):
    provider.script, provider.caching = finishes(after=39), True
    assert gpt5_agent(story, Budget(usd=2)).run("Go. " + "Mind the details. " * 3000) == "Done."
    assert (provider.bill.calls, provider.bill.tokens > 500_000) == (40, True)
    assert_equals_bill(story.adapter.outcome.usage, provider.bill)
