"""Runs nest, overlap, are cancelled and start again."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from loopbound import Budget, BudgetExceeded, Cap, current_run, open_store
from loopbound.testing import Reply, answers, finishes, never_finishes
from tests.conformance.story import HANG, both_ways


def test_an_agent_inside_a_tool_spends_from_the_outer_budget(story, provider):
    def ask_another_agent(query):
        try:
            inner = story.driver.agent(None, provider.base_url, tools=[story.search_tool()])
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(inner.run, query).result()
        except Exception as error:
            return f"It failed: {type(error).__name__}"

    provider.script = never_finishes()
    outcome = story.stopped(
        Budget(model_calls=10, repeats=None), tools=[story.search_tool(ask_another_agent)]
    )
    assert (provider.bill.calls, outcome.usage.model_calls, outcome.stop.bound) == (10, 10, "model_calls")


@both_ways
def test_a_tool_that_swallows_every_error_ends(story, provider, is_async):
    client = openai.OpenAI(base_url=provider.base_url)

    def keep_asking(query):
        while not story.release.is_set():
            with contextlib.suppress(Exception):
                client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": query}])
        return "released"

    provider.script = never_finishes()
    outcome = story.stopped(Budget(model_calls=10), tools=[story.search_tool(keep_asking)], is_async=is_async)
    assert (provider.bill.calls, outcome.stop.bound) == (10, "model_calls")


def test_an_adapter_with_no_budget_joins_the_open_run(story, provider):
    provider.script = never_finishes()
    agent = story.agent(None)
    outcome = Budget(model_calls=4).run(lambda: agent.run("Go."))
    assert (provider.bill.calls, outcome.usage.model_calls, outcome.status) == (4, 4, "incomplete")
    assert outcome.partial


def test_a_server_reads_the_adapters_stop_from_its_own_run(story, provider):
    provider.script = never_finishes()
    agent = story.agent(Budget(model_calls=3))
    with Budget().start() as run, contextlib.suppress(BudgetExceeded):
        agent.run("Go.")
    assert (provider.bill.calls, run.outcome.status, run.outcome.stop.limit) == (3, "incomplete", 3)


def test_cancelling_the_caller_ends_the_run(story, provider):
    provider.script = lambda request: never_finishes()(request) if request.number < 2 else Reply(delay=HANG)
    agent = story.agent(Budget())

    async def cancel_in_the_second_call():
        task = asyncio.create_task(agent.arun("Go."))
        while provider.bill.calls < 2 and not task.done():
            await asyncio.sleep(0.01)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await asyncio.sleep(0.3)

    asyncio.run(cancel_in_the_second_call())
    assert (provider.bill.calls, story.adapter.outcome.status) == (2, "cancelled")


def test_an_error_that_is_not_a_stop_reaches_the_caller_as_it_would_anyway(story, provider):
    provider.script = [Reply("No such model.", status=404)]
    with pytest.raises(Exception, match="No such model") as without:
        story.driver.agent(None, provider.base_url, tools=[story.search_tool()]).run("Go.")
    with pytest.raises(type(without.value), match="No such model"):
        story.agent(Budget()).run("Go.")
    assert (story.adapter.outcome.status, story.adapter.outcome.stop) == ("failed", None)


def test_a_tools_own_exception_goes_where_it_would_anyway(story, provider):
    def ending(agent):
        try:
            return agent.run("Go.")
        except Exception as error:
            return type(error), str(error)

    provider.script = finishes(after=1)
    tools = [story.search_tool(lambda query: {}["the user's bug"])]
    without = ending(story.driver.agent(None, provider.base_url, tools=tools)), provider.requests[-1].messages
    provider.reset()
    assert (ending(story.agent(Budget(), tools=tools)), provider.requests[-1].messages) == without


@pytest.mark.parametrize("budget", [Budget(model_calls=2), Budget(tool_calls=1)], ids=["model", "tool"])
def test_the_same_agent_runs_again_after_a_stop(story, provider, budget):
    provider.script = never_finishes(calls=2)
    agent = story.agent(budget)
    with pytest.raises(BudgetExceeded):
        agent.run("Go.")
    provider.script = answers("Fresh.")
    assert agent.run("Again.") == "Fresh."
    assert (story.adapter.outcome.status, story.adapter.outcome.usage.model_calls) == ("complete", 1)


def test_twenty_runs_share_one_adapter_and_keep_their_own_counts(story, provider):
    def script(request):
        reply = never_finishes()(request) if "forever" in request.text else Reply("Done.")
        return Reply(reply.text, reply.calls, delay=0.1)

    provider.script = script
    adapter = story.driver.adapter(Budget(model_calls=3))
    agents = [story.driver.agent(adapter, provider.base_url, tools=[story.search_tool()]) for _ in range(20)]

    async def all_at_once():
        runs = (agent.arun("Go on forever." if n % 2 else "Go.") for n, agent in enumerate(agents))
        return await asyncio.gather(*runs, return_exceptions=True)

    endings = asyncio.run(all_at_once())
    assert endings[::2] == ["Done."] * 10
    assert [error.outcome.usage.model_calls for error in endings[1::2]] == [3] * 10
    assert provider.bill.calls == 40
    with pytest.raises(RuntimeError, match="overlapped"):
        _ = adapter.outcome


def test_runs_share_a_cap_through_the_store(story, provider, tmp_path):
    provider.script = never_finishes()
    url = f"sqlite:///{tmp_path}/ledger.db"
    options = {"tenant": lambda invocation: "acme", "caps": [Cap("team", model_calls=5)]}
    stops = [
        story.stopped(Budget(model_calls=3, store=url), is_async=n, **options).stop.bound for n in (0, 1)
    ]
    assert (provider.bill.calls, stops) == (5, ["model_calls", "caps"])
    assert open_store(url).tenants("acme")[0].spent.usd == provider.bill.usd
    assert current_run() is None
