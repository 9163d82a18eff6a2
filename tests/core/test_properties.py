"""Over any order of hold, settle, cancel and nesting, the caps hold and no hold is left."""

import asyncio
import contextlib
import uuid
from decimal import Decimal

import httpx2
from hypothesis import given, settings
from hypothesis import strategies as st

from loopbound import Budget, Cap, ReplyCut, open_store
from loopbound.testing import Provider, Reply, tokens_per_minute

calls = st.fixed_dictionaries(
    {
        "cap": st.sampled_from([None, 20, 200, 900]),
        "wants": st.integers(1, 1000),
        "delay": st.sampled_from([0, 0.002, 0.01]),
        "fate": st.sampled_from(["answer", "answer", "stream", "reject", "drop", "cancel"]),
    }
)
limits = st.integers(0, 3000)
runs = st.recursive(calls, lambda inner: st.tuples(limits, st.lists(inner, max_size=4)), max_leaves=10)


def script(request):
    call = request.body["metadata"]
    fate = call["fate"]
    return Reply(
        f"Reply {request.number}",
        output_tokens=call["wants"],
        delay=call["delay"],
        status=500 if fate == "reject" else 200,
        drop="mid" if fate == "drop" else None,
    )


def test_any_tree_of_runs_and_calls_stays_inside_every_cap(recwarn):
    @settings(max_examples=60)
    @given(shared=limits, tree=st.tuples(limits, st.lists(runs, min_size=1, max_size=4)))
    def check(shared, tree):
        with Provider(script) as provider:
            run_tree(provider, shared, tree)

    def run_tree(provider, shared, tree):
        key = uuid.uuid4().hex

        def books():
            (account,) = open_store().tenants(key) or [None]
            return (account.spent.tokens, account.held.tokens) if account else (0, 0)

        async def send(client, call):
            body = {"model": "gpt-4o", "messages": [], "max_tokens": call["cap"], "metadata": call}
            post = client.post("/chat/completions", json=body | {"stream": call["fate"] == "stream"})
            with contextlib.suppress(Exception):
                await asyncio.wait_for(post, 0.001 if call["fate"] == "cancel" else None)
            taken.append(sum(books()))

        async def walk(client, node, **options):
            if isinstance(node, dict):
                return await send(client, node)
            limit, children = node
            outcome = await Budget(tokens=limit, seconds=30, repeats=None).arun(
                lambda: asyncio.gather(*(walk(client, child) for child in children), return_exceptions=True),
                **options,
            )
            outcomes.append((limit, outcome))
            return outcome

        async def main():
            async with httpx2.AsyncClient(base_url=provider.base_url, verify=False) as client:
                return await walk(client, tree, caps=[Cap(key, tokens=shared)])

        outcomes, taken = [], [0]
        root = asyncio.run(main())
        assert max(taken) <= shared
        assert all(outcome.usage.tokens <= limit for limit, outcome in outcomes)
        assert not any(outcome.stop and outcome.stop.bound == "seconds" for _, outcome in outcomes)
        assert books() == (root.usage.tokens, 0)
        assert provider.bill.tokens <= root.usage.tokens <= shared
        assert root.usage.estimated or root.usage.usd == provider.bill.usd

    check()


long_calls = st.fixed_dictionaries(
    {
        "wants": st.sampled_from([300, 3000, 9000, 20_000, 70_000, 10**6]),
        "cap": st.sampled_from([None, None, 2000, 50_000]),
        "stream": st.booleans(),
        "delay": st.sampled_from([0, 0.005]),
    }
)


def test_working_caps_and_repeated_requests_never_pass_a_cap_or_lose_a_reply(recwarn):
    @settings(max_examples=40)
    @given(
        cents=st.integers(1, 400),
        workers=st.lists(st.lists(long_calls, min_size=1, max_size=3), min_size=1, max_size=8),
        holds=st.sampled_from(["fitted", "fitted", "worst"]),
        most_cap=st.sampled_from([10**6, 10**6, 30_000]),
    )
    def check(cents, workers, holds, most_cap):
        def answer(request):
            call = request.body["metadata"]
            return Reply("Whole.", reasoning_tokens=call["wants"], delay=call["delay"])

        async def work(client, calls):
            for call in calls:
                body = {
                    "model": "gpt-5",
                    "messages": [{"role": "user", "content": "Hi"}],
                    "max_completion_tokens": call["cap"],
                    "metadata": call,
                }
                with contextlib.suppress(ReplyCut):
                    reply = await client.post("/chat/completions", json=body | {"stream": call["stream"]})
                    if reply.is_success:
                        replies.append((call, '"length"' not in reply.text))

        async def main():
            async with httpx2.AsyncClient(base_url=provider.base_url, verify=False) as client:
                await asyncio.gather(*(work(client, calls) for calls in workers), return_exceptions=True)

        key, usd, replies = uuid.uuid4().hex, Decimal(cents) / 100, []
        with Provider(tokens_per_minute(most_cap, answer)) as provider:
            budget = Budget(seconds=30, repeats=None, holds=holds)
            outcome = asyncio.run(budget.arun(main, caps=[Cap(key, usd=usd)]))
        (account,) = open_store().tenants(key)
        assert provider.bill.usd == outcome.usage.usd == account.spent.usd <= usd
        assert (outcome.hard, account.held.usd) == (True, 0)
        assert not outcome.stop or outcome.stop.bound in ("caps", "reply_tokens")
        for call, is_whole in replies:  # only the caller's cap or the provider's cuts what the caller sees
            assert is_whole or call["wants"] >= min(call["cap"] or 128_000, most_cap // 4)

    check()


def test_a_loop_of_timeouts_stays_under_its_cap(recwarn):
    @settings(max_examples=25)
    @given(
        cents=st.integers(1, 600),
        model=st.sampled_from(["gpt-5", "gpt-4.1", "claude-opus-5"]),
        cap=st.sampled_from([None, 2000, 30_000]),
        workers=st.integers(1, 4),
        is_shared=st.booleans(),
    )
    def check(cents, model, cap, workers, is_shared):
        body = {"model": model, "messages": [{"role": "user", "content": "Hi"}], "max_completion_tokens": cap}

        async def work(client):
            while True:
                with contextlib.suppress(httpx2.TransportError):
                    assert (await client.post("/chat/completions", json=body)).status_code == 400
                    return

        async def main():
            async with httpx2.AsyncClient(base_url=provider.base_url, verify=False) as client:
                await asyncio.gather(*(work(client) for _ in range(workers)))

        usd = Decimal(cents) / 100
        budget = Budget(model_calls=40, usd=None if is_shared else usd)
        # Each reply is as long as its cap allows, is billed, and never arrives.
        with Provider(Reply("Late.", reasoning_tokens=10**6, drop="mid")) as provider:
            outcome = asyncio.run(budget.arun(main, caps=[Cap(uuid.uuid4().hex, usd=usd)] * is_shared))
        assert 0 < provider.bill.usd <= outcome.usage.usd <= usd
        assert outcome.hard

    check()
