"""A stream whose room is needed is read into a buffer, and one that is billed whole is read to its usage."""

import asyncio
import contextlib
import time

import aiohttp
import pytest

from loopbound import Budget
from loopbound.testing import Reply
from tests.core.agents import HI, aask, ask, run_async

TEXT = " ".join(map(str, range(200)))
STREAM = {"model": "gpt-5", "messages": HI, "stream": True}
BILLED_WHOLE = STREAM | {"model": "gemini-3.5-flash"}
CHECK = {"model": "gpt-5", "messages": [{"role": "user", "content": "Is it safe?"}]}


def streams_for(seconds):
    return lambda request: Reply(TEXT, chunks=20, drip=seconds / 20) if request.stream else "Fine."


def piece(chunk):
    return chunk.choices[0].delta.content or ""


def test_a_call_that_is_cancelled_while_it_waits_leaves_the_stream_whole(provider, aclient):
    provider.script = streams_for(1)

    async def moderated():
        stream = await aclient.chat.completions.create(**STREAM)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.3):
                await aask(aclient, **CHECK)
        return "".join([piece(chunk) async for chunk in stream])

    outcome = run_async(Budget(usd=0.2), moderated)
    assert (outcome.value, outcome.usage.usd) == (TEXT, provider.bill.usd)


def test_a_call_that_waits_for_a_stream_keeps_its_own_deadline(provider, client):
    provider.script = streams_for(20)

    def moderated():
        with client.chat.completions.create(**STREAM), Budget(seconds=0.3).start():
            ask(client, **CHECK)

    began = time.monotonic()
    with contextlib.suppress(Exception):
        Budget(usd=0.2).run(moderated)
    assert time.monotonic() - began < 10
    assert provider.bill.calls == 1


def test_a_stream_is_not_read_for_a_call_that_its_end_would_not_let_in(provider, client):
    provider.script = streams_for(20)

    def moderated():
        with client.chat.completions.create(**STREAM):
            ask(client, **CHECK)

    outcome = Budget(model_calls=1).run(moderated)
    assert (outcome.stop.bound, outcome.usage.seconds < 10) == ("model_calls", True)


def test_a_reader_that_is_cancelled_does_not_cost_the_worst_case(provider, aclient):
    provider.script = streams_for(0.6)

    async def visitor_leaves():
        async with await aclient.chat.completions.create(**BILLED_WHOLE) as stream:
            async for _ in stream:
                asyncio.current_task().cancel()

    async def serve():
        await asyncio.wait([asyncio.create_task(visitor_leaves())])
        return await aask(aclient, **CHECK)

    outcome = run_async(Budget(usd=0.2), serve)
    assert (outcome.value, outcome.usage.usd) == ("Fine.", provider.bill.usd)


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_closing_a_stream_ends_it_for_its_reader_although_it_is_read_on(provider, client, aclient, is_async):
    provider.script, seen = streams_for(0.6), []

    def read():
        for chunk in (stream := client.chat.completions.create(**BILLED_WHOLE)):
            seen.append(chunk)
            stream.close()
        ask(client, **CHECK)

    async def aread():
        async for chunk in (stream := await aclient.chat.completions.create(**BILLED_WHOLE)):
            seen.append(chunk)
            await stream.close()
        await aask(aclient, **CHECK)

    outcome = run_async(Budget(usd=0.2), aread) if is_async else Budget(usd=0.2).run(read)
    assert (len(seen) < 5, outcome.usage.usd) == (True, provider.bill.usd)


def test_sync_code_in_a_notebook_gets_the_room_of_a_stream_that_it_closed(provider, client):
    short = streams_for(0.6)
    provider.script = lambda request: short(request) if request.stream else Reply("Long.", output_tokens=5000)

    def cell():
        with client.chat.completions.create(**BILLED_WHOLE) as stream:
            next(stream)
        return ask(client, **CHECK)

    async def notebook():
        return Budget(usd=0.2).run(cell)

    outcome = asyncio.run(notebook())
    assert (outcome.value, outcome.usage.usd) == ("Long.", provider.bill.usd)


def test_a_run_that_sets_money_aside_does_not_wait_for_its_callers_stream(provider, client, tmp_path):
    provider.script, helper = streams_for(0), Budget(reserve_usd=0.6, seconds=20)

    def moderated():
        stream = client.chat.completions.create(**STREAM)
        return helper.run(lambda: ask(client, **CHECK)).value, "".join(map(piece, stream))

    budget = Budget(tenant_usd=1, store=f"sqlite:///{tmp_path}/runs.db")
    assert budget.run(moderated, tenant="ann").value == ("Fine.", TEXT)


@pytest.mark.parametrize("stays_open", [False, True], ids=["the session closes", "the session stays open"])
def test_a_stream_that_is_read_on_gives_up_its_room_when_its_session_closes(provider, aclient, stays_open):
    provider.script = streams_for(1 if stays_open else 60)

    async def agent():
        async with aiohttp.ClientSession() as session:
            async with session.post(f"{provider.base_url}/chat/completions", json=BILLED_WHOLE) as reply:
                await reply.content.readline()
            if not stays_open:
                await session.close()
            return await aask(aclient, **CHECK)

    outcome = run_async(Budget(usd=0.3, seconds=15), agent)
    assert (outcome.value, outcome.usage.estimated) == ("Fine.", not stays_open)
