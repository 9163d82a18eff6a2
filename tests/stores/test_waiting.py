"""Runs that take turns under one tenant's cap."""

import asyncio
import threading
import time
from decimal import Decimal

import openai
import pytest

from loopbound.calls import wait_queue, waiting
from loopbound.testing import Reply
from tests.stores.agents import MODEL, asker, budget, until, worker


@pytest.fixture
def gate(model):
    """The model answers "first" only once this is set. Each reply is far shorter than its hold."""
    gate = threading.Event()

    def script(request):
        assert request.text != "first" or gate.wait(30)
        return Reply("Done.", output_tokens=1)

    model.script = script
    yield gate
    gate.set()
    assert not wait_queue.queues


async def queue_up(url, model, texts, cents=60):
    """A task for each text, each begun once the one before it is in flight or waiting."""
    client, plan, tasks = (
        openai.AsyncOpenAI(base_url=model.base_url, api_key="dummy"),
        budget(url, tenant_usd=1),
        [],
    )
    for text in texts:
        options = {"model": MODEL, "messages": [{"role": "user", "content": text}], "max_tokens": cents * 10}
        tasks.append(
            asyncio.create_task(
                plan.arun(lambda o=options: client.chat.completions.create(**o), tenant="acme")
            )
        )
        while model.bill.calls + sum(map(len, list(wait_queue.queues.values()))) < len(tasks):
            await asyncio.sleep(0.002)
    return tasks


def test_waiters_are_woken_by_a_settlement_and_go_in_order(url, model, gate, monkeypatch):
    monkeypatch.setattr(waiting, "_POLL", 60)
    texts = ["first", *map(str, range(8))]

    async def main():
        tasks = await queue_up(url, model, texts)
        tasks.pop(1).cancel()  # the first in line gives up
        gate.set()
        return await asyncio.wait_for(asyncio.gather(*tasks), 20)

    assert {outcome.status for outcome in asyncio.run(main())} == {"complete"}
    assert [request.text for request in model.requests] == ["first", *texts[2:]]


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_long_line_asks_the_store_as_seldom_as_a_short_one(url, ledger, model, gate, monkeypatch):
    tries, hold = [], ledger.hold
    monkeypatch.setattr(ledger, "hold", lambda asked: tries.append(time.monotonic()) or hold(asked))

    async def main():
        tasks = await queue_up(url, model, ["first", *map(str, range(60))])
        began = time.monotonic()
        await asyncio.sleep(1)
        per_second = sum(moment > began for moment in tries) / (time.monotonic() - began)
        gate.set()
        await asyncio.gather(*tasks)
        return per_second

    assert asyncio.run(main()) < 60
    assert (model.bill.calls, model.bill.usd) == (61, Decimal("0.061"))


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_room_that_another_process_frees_is_found(url, model, gate):
    plan = budget(url, tenant_usd=1)
    with worker(lambda: plan.run(lambda: asker(model)(60, "first"), tenant="acme").status):
        until(lambda: model.bill.calls)
        threading.Thread(target=lambda: until(lambda: wait_queue.queues) and gate.set()).start()
        assert plan.run(lambda: asker(model)(60), tenant="acme").status == "complete"


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_waiter_keeps_its_deadline(url, model, gate, monkeypatch):
    monkeypatch.setattr(waiting, "_POLL", 60)

    async def main():
        tasks = await queue_up(url, model, ["first", "second"])
        hurried = budget(url, tenant_usd=1, seconds=0.3)
        outcome = await asyncio.to_thread(hurried.run, lambda: asker(model)(60), tenant="acme")
        gate.set()
        await asyncio.gather(*tasks)
        return outcome

    outcome = asyncio.run(main())
    assert (outcome.stop.bound, model.bill.calls) == ("seconds", 2) and outcome.usage.seconds < 10
