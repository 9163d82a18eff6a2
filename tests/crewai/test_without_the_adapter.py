"""`budget.run` alone, around a crew and around the older SDKs on httpx that CrewAI installs."""

import asyncio
import contextlib

import anthropic
import openai
import pytest

import loopbound
from loopbound import Budget
from loopbound.testing import drips, fails, hangs, never_finishes, never_parses, verbose
from loopbound_crewai import BudgetCallback
from tests.conformance.story import PROMPT_END, assert_equals_bill, both_ways, streamed_or_not
from tests.crewai.kit import agent, crew, llm, task

pytestmark = pytest.mark.timeout(60)

MESSAGES = [{"role": "user", "content": "Go on."}]
each_sdk = pytest.mark.parametrize("sdk", ["chat", "responses", "anthropic"])


@pytest.fixture(autouse=True)
def _no_adapter():
    loopbound.unpatch()


@both_ways
@pytest.mark.parametrize("reasoning", [False, True], ids=["plain", "reasoning"])
@pytest.mark.parametrize("async_tasks", [0, 3])
def test_a_crew_ends_and_does_not_hang(provider, is_async, reasoning, async_tasks):
    provider.script = never_parses() if reasoning else never_finishes()
    model = llm()
    bare = crew(
        *(
            task(f"Topic {n}.", agent(llm=model, reasoning=reasoning), async_execution=n < async_tasks)
            for n in range(async_tasks + 1)
        )
    )
    budget = Budget(model_calls=10, repeats=None)
    outcome = asyncio.run(budget.arun(bare.akickoff)) if is_async else budget.run(bare.kickoff)
    assert (provider.bill.calls, outcome.status, outcome.stop.bound) == (10, "incomplete", "model_calls")


def test_an_async_task_that_retries_until_it_is_halted_does_not_hang_the_crew(provider):
    provider.script = never_parses()
    stubborn = task(by=agent(reasoning=True, max_retry_limit=50), async_execution=True)
    outcome = Budget(model_calls=10, repeats=None).run(crew(stubborn, task()).kickoff)
    assert (provider.bill.calls, outcome.stop.bound) == (10, "model_calls")


def test_once_the_adapter_has_been_used_a_bare_run_governs_tools_too(provider):
    provider.script = never_finishes()
    BudgetCallback()
    outcome = Budget(tool_calls=2).run(crew().kickoff)
    assert (provider.bill.calls, outcome.stop.bound) == (3, "tool_calls")


def asker(sdk, is_async, stream, **options):
    if sdk == "anthropic":
        client = (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(**options)
        request = {"model": "claude-sonnet-4-5", "max_tokens": 1000, "messages": MESSAGES}
        return lambda: client.messages.create(**request, stream=stream)
    client = (openai.AsyncOpenAI if is_async else openai.OpenAI)(**options)
    if sdk == "responses":
        return lambda: client.responses.create(model="gpt-4o", input="Go on.", stream=stream)
    return lambda: client.chat.completions.create(model="gpt-4o", messages=MESSAGES, stream=stream)


def keep_asking(provider, budget, sdk, is_async, stream=False, **options):
    """The outcome of a loop that swallows every error."""
    ask = asker(sdk, is_async, stream, **options)

    def loop():
        while not provider.cut_off:
            with contextlib.suppress(Exception):
                list(ask())

    async def aloop():
        while not provider.cut_off:
            with contextlib.suppress(Exception):
                reply = await ask()
                if stream:
                    [event async for event in reply]

    return asyncio.run(budget.arun(aloop)) if is_async else budget.run(loop)


@each_sdk
@both_ways
@streamed_or_not
def test_a_client_stops_at_its_calls_and_at_its_money(provider, sdk, is_async, stream):
    provider.script = verbose(tokens=100)
    outcome = keep_asking(provider, Budget(model_calls=10), sdk, is_async, stream)
    assert (provider.bill.calls, outcome.stop.bound) == (10, "model_calls")
    assert_equals_bill(outcome.usage, provider.bill)

    provider.reset()
    outcome = keep_asking(provider, Budget(usd="0.01"), sdk, is_async, stream)
    assert (outcome.stop.bound, outcome.usage.usd) == ("usd", provider.bill.usd)
    assert 0.005 < provider.bill.usd <= outcome.stop.limit


@each_sdk
@both_ways
@pytest.mark.parametrize("status", [429, 500])
def test_a_clients_retries_are_calls(provider, sdk, is_async, status):
    provider.script = fails(status)
    outcome = keep_asking(provider, Budget(model_calls=10, repeats=None), sdk, is_async, max_retries=3)
    assert (provider.bill.calls, outcome.stop.bound) == (10, "model_calls")


@pytest.mark.parametrize("sdk", ["chat", "anthropic"])
@both_ways
@pytest.mark.parametrize(
    ("script", "stream"),
    [(hangs(), False), (drips(), True), (fails(429, retry_after=30), False)],
    ids=["hung", "dripping", "backing off"],
)
def test_the_deadline_ends_a_clients_wait(provider, sdk, is_async, script, stream):
    provider.script = script
    outcome = keep_asking(provider, Budget(seconds=0.5), sdk, is_async, stream)
    assert (outcome.stop.bound, provider.bill.calls <= 1) == ("seconds", True)
    assert outcome.usage.seconds < PROMPT_END
