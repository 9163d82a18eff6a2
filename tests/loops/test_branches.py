"""Equal jobs side by side are no loop, whatever order their calls come in. A loop in any of them is one."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from random import Random

import openai
import pytest

from loopbound import Budget, bounded_tool
from loopbound.testing import Reply, ToolCall
from tests.loops.agents import SCHEMA

JOBS = 6
TOOLS = [{"type": "function", "function": {"name": "search", "parameters": SCHEMA}}]
SEARCH = Reply(calls=[ToolCall("search", {"query": "the rule"})])
search = bounded_tool(lambda query: "Rule 7.", "search")


def searches_once(request):
    return SEARCH if request.tools and not request.tool_turns else "It is allowed."


def job(client, tools=TOOLS):
    """One agent, with two questions after its task. Each `next` takes one step."""
    messages = []
    for question in ("Is it allowed?", "Are you quite sure of that?", "And is it so in France?"):
        messages.append({"role": "user", "content": question})
        while True:
            reply = client.chat.completions.create(model="gpt-5-mini", messages=messages, tools=tools)
            messages.append(message := reply.choices[0].message)
            yield
            if not message.tool_calls:
                break
            call = message.tool_calls[0]
            messages.append({"role": "tool", "tool_call_id": call.id, "content": search("the rule")})
            yield


async def side_by_side(jobs, take_step, order):
    """No two steps overlap, as behind a rate limiter. With no `order`, the jobs keep in step."""
    one_at_a_time = asyncio.Lock()

    async def work(steps):
        while True:
            await asyncio.sleep(0.01 * order.random() if order else 0)
            async with one_at_a_time:
                if await take_step(lambda: next(steps, "done")):
                    return

    await asyncio.gather(*map(work, jobs))


async def in_its_task(step):
    await asyncio.sleep(0)
    return step()


WAYS = {
    "in a task for each job": in_its_task,
    "in a task for each step": lambda step: asyncio.create_task(in_its_task(step)),
    "on a pool's thread": asyncio.to_thread,
}
each_way = pytest.mark.parametrize("take_step", WAYS.values(), ids=WAYS)


@each_way
@pytest.mark.parametrize("seed", [None, 1, 2])
@pytest.mark.parametrize(("tools", "calls"), [(TOOLS, 4), (openai.omit, 3)], ids=["an agent", "a chat"])
def test_equal_jobs_that_take_turns_are_no_loop(provider, take_step, seed, tools, calls):
    provider.script = searches_once
    with openai.OpenAI() as client, Budget().start():
        asyncio.run(side_by_side([job(client, tools) for _ in range(JOBS)], take_step, seed and Random(seed)))
    assert provider.bill.calls == JOBS * calls


@each_way
@pytest.mark.parametrize("jobs", [1, JOBS])
def test_jobs_that_are_stuck_are_stopped_wherever_their_steps_run(provider, take_step, jobs):
    provider.script = [SEARCH]
    with openai.OpenAI() as client:
        work = side_by_side([job(client) for _ in range(jobs)], take_step, None)
        outcome = Budget().run(lambda: asyncio.run(work))
    assert outcome.stop.bound == "repeats"
    assert provider.bill.calls <= 4 * jobs


def test_one_history_whose_steps_were_all_submitted_at_once_can_loop(provider):
    provider.script, all_are_in = [SEARCH], threading.Event()
    with openai.OpenAI() as client, ThreadPoolExecutor(1) as pool:
        steps = job(client)

        def work():
            pool.submit(all_are_in.wait)
            futures = [pool.submit(next, steps, None) for _ in range(40)]
            all_are_in.set()
            return [future.result() for future in futures]

        assert (Budget().run(work).stop.bound, provider.bill.calls) == ("repeats", 4)


@each_way
def test_endless_rounds_of_equal_jobs_are_stopped_as_samples_are(provider, take_step):
    provider.script = ["No."]

    async def rounds():
        while True:
            await side_by_side([islice(job(client), 1) for _ in range(2)], take_step, None)

    with openai.OpenAI() as client:
        outcome = Budget(model_calls=150).run(lambda: asyncio.run(rounds()))
    assert outcome.stop.bound == "repeats"
    assert provider.bill.calls < 60
