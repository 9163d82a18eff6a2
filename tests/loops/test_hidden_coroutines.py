"""An async function behind a plain decorator is governed like any other."""

import asyncio
import functools

import openai
import pytest

from loopbound import Budget, BudgetExceeded, ToolRule, bounded_model, bounded_tool


def logged(fn):
    return functools.wraps(fn)(lambda *args, **kwargs: fn(*args, **kwargs))


def bare(fn):
    return lambda *args, **kwargs: fn(*args, **kwargs)


@pytest.mark.parametrize("decorator", [logged, bare])
@pytest.mark.parametrize(("answer", "runs"), [(lambda n: "nothing", 3), (lambda n: f"page {n}", 12)])
def test_its_result_is_what_it_gives_when_awaited(decorator, answer, runs):
    ran = []

    async def search(query):
        ran.append(query)
        return answer(len(ran))

    async def agent():
        tool = bounded_tool(decorator(search))
        return [await tool("it") for _ in range(12)]

    asyncio.run(Budget().arun(agent))
    assert len(ran) == runs


def test_the_deadline_cancels_it():
    async def slow():
        await asyncio.sleep(30)

    async def agent():
        with Budget(seconds=0.2).start():
            await bounded_tool(logged(slow))()

    with pytest.raises(BudgetExceeded) as caught:
        asyncio.run(agent())
    assert caught.value.outcome.stop.bound == "seconds"
    assert caught.value.outcome.usage.seconds < 10


def test_a_refusal_of_its_very_first_call_can_be_awaited():
    async def delete():
        raise AssertionError("it was denied")

    async def agent():
        bounded_tool(lambda: None, name="other")()
        told.append(await bounded_tool(logged(delete))())

    told = []
    asyncio.run(Budget(tool_calls=1, on_limit="wrap_up").arun(agent))
    assert told[0]["error"] == "tool call stopped"


def test_a_decorator_that_runs_the_coroutine_itself_leaves_a_plain_tool():
    async def search():
        return "found"

    tool = bounded_tool(functools.wraps(search)(lambda: asyncio.run(search())))
    told = []
    Budget(tools={"search": ToolRule(calls=1)}, on_limit="wrap_up").run(lambda: told.extend([tool(), tool()]))
    assert (told[0], told[1]["error"]) == ("found", "tool call stopped")


def test_an_async_clients_own_method_counts_once(provider):
    async def agent():
        async with openai.AsyncOpenAI() as client:
            create = bounded_model(client.chat.completions.create)
            await create(model="gpt-5-mini", messages=[{"role": "user", "content": "Hello."}])

    outcome = asyncio.run(Budget().arun(agent))
    assert (outcome.usage.model_calls, outcome.usage.usd, outcome.hard) == (1, provider.bill.usd, True)
