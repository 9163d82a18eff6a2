"""One user, one agent and one provider: what each conformance test starts from."""

import asyncio
import threading
import time

import pytest

from loopbound import BudgetExceeded

HANG = 30
PROMPT_END = 8
"""Seconds within which a deadline of one or two must have ended a hang."""


class Story:
    def __init__(self, driver, provider):
        self.driver, self.provider = driver, provider
        self.queries, self.threads, self.release = [], [], threading.Event()

    def search_tool(self, result=lambda query: f"found {query}"):
        def search(query: str) -> str:
            """Search for something."""
            self.queries.append(query)
            self.threads.append(threading.current_thread().name)
            return result(query)

        return search

    def agent(self, budget, *, tools=None, stream=False, **options):
        self.adapter = self.driver.adapter(budget, **options)
        tools = [self.search_tool()] if tools is None else tools
        return self.driver.agent(self.adapter, self.provider.base_url, tools=tools, stream=stream)

    def stopped(self, budget, *, is_async=False, **options):
        """Run a new agent to its stop, and check that nothing is sent afterwards."""
        agent = self.agent(budget, **options)
        with pytest.raises(BudgetExceeded) as caught:
            asyncio.run(agent.arun("Go.")) if is_async else agent.run("Go.")
        calls = self.provider.bill.calls
        time.sleep(0.05)
        assert self.provider.bill.calls == calls
        assert caught.value.outcome.value is None
        return caught.value.outcome


@pytest.fixture
def story(driver, provider):
    story = Story(driver, provider)
    yield story
    story.release.set()


def assert_equals_bill(usage, bill):
    ours = (usage.model_calls, usage.input_tokens, usage.output_tokens, usage.usd, usage.estimated)
    assert ours == (bill.calls, bill.input_tokens, bill.output_tokens, bill.usd, False), (usage, bill)


both_ways = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
