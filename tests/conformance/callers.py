"""Each caller reads its own outcome, and the threads that a run starts belong to it."""

import asyncio
import contextlib
import threading
from multiprocessing.pool import ThreadPool

import openai
import pytest

from loopbound import Budget, BudgetExceeded
from loopbound.testing import Reply, finishes, never_finishes
from tests.conformance.story import streamed_or_not

CUSTOMERS = {"brief": 10, "wordy": 70}
"""The output tokens of each one's reply, by which its outcome is known."""


def by_customer(request):
    return Reply(
        "Done.", output_tokens=CUSTOMERS["wordy" if "wordy" in request.text else "brief"], delay=0.05
    )


def agents_of_one_adapter(story, provider, stream=False):
    provider.script, adapter = by_customer, story.driver.adapter(Budget())
    return adapter, {
        name: story.driver.agent(adapter, provider.base_url, stream=stream) for name in CUSTOMERS
    }


@streamed_or_not
def test_tasks_that_share_an_adapter_each_read_their_own_outcome(story, provider, stream):
    adapter, agents = agents_of_one_adapter(story, provider, stream)

    async def serve(name, all_answered):
        await agents[name].arun(f"I am {name}.")
        await all_answered.wait()
        return adapter.outcome.usage.output_tokens

    async def server():
        all_answered = asyncio.Barrier(2)
        seen = await asyncio.gather(*(serve(name, all_answered) for name in CUSTOMERS))
        with pytest.raises(RuntimeError, match="overlapped"):
            _ = adapter.outcome
        with pytest.raises(RuntimeError, match="has no run"):
            await asyncio.to_thread(lambda: adapter.outcome)
        await agents["brief"].arun("Thanks.")
        return seen, adapter.outcome.status

    assert asyncio.run(server()) == ([10, 70], "complete")


def test_threads_that_share_an_adapter_each_read_their_own_outcome(story, provider):
    adapter, agents = agents_of_one_adapter(story, provider)
    all_answered, seen = threading.Barrier(2), {}

    def serve(name):
        agents[name].run(f"I am {name}.")
        all_answered.wait(30)
        seen[name] = adapter.outcome.usage.output_tokens

    threads = [threading.Thread(target=serve, args=(name,)) for name in CUSTOMERS]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == CUSTOMERS


def test_a_pause_inside_a_block_is_resumed_with_the_blocks_counts(story, provider):
    def turn(**options):
        agent = story.agent(asking, **options)
        with Budget(model_calls=3).start() as run, contextlib.suppress(BudgetExceeded):
            agent.run("Go.")
        return run.outcome

    provider.script, asking = never_finishes(), Budget(model_calls=2, on_limit="escalate")
    first = turn()
    with pytest.raises(BudgetExceeded, match="3 of 3 model calls") as caught:
        turn(run_id=story.adapter.outcome.run_id, decision=True)
    assert (first.status, caught.value.outcome.run_id, provider.bill.calls) == ("paused", first.run_id, 3)


def on_a_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


def on_a_pool(work):
    with ThreadPool(1) as pool:
        pool.apply(work)


@pytest.mark.parametrize("start", [on_a_thread, on_a_pool])
def test_a_thread_that_a_tool_starts_spends_from_the_run(story, provider, start):
    client = openai.OpenAI(base_url=provider.base_url)

    def label_rows():
        for row in range(12):
            with contextlib.suppress(openai.BadRequestError):
                client.chat.completions.create(
                    model="gpt-4o", messages=[{"role": "user", "content": str(row)}]
                )

    provider.script = finishes(after=1)
    outcome = story.stopped(
        Budget(model_calls=5), tools=[story.search_tool(lambda _: start(label_rows) or "ok")]
    )
    assert (provider.bill.calls, outcome.usage.model_calls, outcome.stop.bound) == (5, 5, "model_calls")
