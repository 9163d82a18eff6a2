"""How calls that run side by side share what is left of a budget."""

import asyncio
import threading

from loopbound import Budget
from loopbound.testing import Reply
from tests.core.agents import aask, run_async


def question(aclient, text, **options):
    return aask(aclient, model="gpt-5", messages=[{"role": "user", "content": text}], **options)


def chats_at_once(provider, aclient, budget, people, tokens):
    """No reply starts before every request has arrived, and the last to arrive is the long one."""
    everyone = threading.Barrier(people)

    def model(request):
        everyone.wait(20)
        return Reply("Whole.", reasoning_tokens=tokens if request.number == people else 100)

    async def main():
        runs = (
            budget.arun(lambda: question(aclient, "Hi", stream=True), tenant="acme") for _ in range(people)
        )
        return [outcome.value for outcome in await asyncio.gather(*runs)]

    provider.script = model
    return asyncio.run(main())


def test_each_of_thirty_streams_has_room_for_a_long_reply(provider, aclient, tmp_path):
    budget = Budget(tenant_usd=10, store=f"sqlite:///{tmp_path}/runs.db")
    provider.script = Reply("Whole.", reasoning_tokens=20_000, delay=0.2)

    async def main():
        runs = (budget.arun(lambda: question(aclient, "Hi", stream=True), tenant="acme") for _ in range(30))
        return [outcome.value for outcome in await asyncio.gather(*runs)]

    assert asyncio.run(main()) == ["Whole."] * 30


def test_a_runs_own_bound_is_not_shared_with_its_tenants_other_runs(provider, aclient, tmp_path):
    budget = Budget(usd="0.50", tenant_usd=100, store=f"sqlite:///{tmp_path}/runs.db")
    assert chats_at_once(provider, aclient, budget, 8, 40_000) == ["Whole."] * 8


def test_a_reply_that_is_asked_for_again_does_not_wait_for_the_end_of_its_batch(provider, aclient):
    def model(request):
        is_long = request.text == "Item 25"
        return Reply(
            request.text, reasoning_tokens=30_000 * is_long, delay=0.3 + request.number * 7 % 20 / 50
        )

    async def main():
        gate = asyncio.Semaphore(20)

        async def one(number):
            async with gate:
                return await question(aclient, f"Item {number}")

        return await asyncio.gather(*map(one, range(140)))

    provider.script = model
    outcome = run_async(Budget(usd="3.5"), main)
    assert outcome.value == [f"Item {number}" for number in range(140)]
    first, again = [request.number for request in provider.requests if request.text == "Item 25"]
    assert first < again < 110
