"""A call that fits is left alone, and one whose usage is lost is charged what it may have cost."""

import asyncio
import contextlib
import json
import time
from decimal import Decimal

import anthropic
import httpx
import openai
import pytest
from google import genai

from loopbound import Budget, open_store
from loopbound.testing import Reply
from tests.core.agents import HI, aask, ask, run_async

GPT5 = {"model": "gpt-5"}


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/runs.db"


def about(text):
    return {"messages": [{"role": "user", "content": text}], **GPT5}


def settled(url):
    """What the tenant has been charged, once nothing is held."""
    for _ in range(1000):
        if not (tenant := open_store(url).tenants("ann")[0]).held.usd:
            return tenant.spent.usd
        time.sleep(0.02)
    raise AssertionError("the hold was never settled")


@pytest.mark.parametrize("stream", [False, True])
def test_long_replies_whose_worst_cases_fit_together_go_untouched(provider, aclient, stream):
    provider.script = Reply("Whole.", reasoning_tokens=70_000, delay=0.3)
    five = lambda: asyncio.gather(*(aask(aclient, stream=stream, **about(f"Task {n}")) for n in range(5)))  # noqa: E731
    assert run_async(Budget(usd=10), five).value == ["Whole."] * 5
    assert [request.cap for request in provider.requests] == [None] * 5


def test_a_lone_request_with_a_cap_of_its_own_may_take_all_the_room(provider, client):
    provider.script = Reply("Whole.", output_tokens=35_000)
    outcome = Budget(usd=0.5).run(lambda: ask(client, max_completion_tokens=36_000, **GPT5))
    assert (outcome.value, provider.bill.calls) == ("Whole.", 1)


@pytest.mark.parametrize("calls", [1, 10])
def test_a_lone_stream_leaves_half_of_a_shared_cap_for_other_users(provider, url, calls):
    provider.script = Reply("word " * 50, chunks=10, drip=0.1)
    budget = Budget(model_calls=calls, tenant_usd=3, store=url)

    async def chat():
        options = {"model": "claude-opus-5", "max_tokens": 128_000, "stream": True, "messages": HI}
        async with anthropic.AsyncAnthropic() as client:
            return [event async for event in await client.messages.create(**options)]

    async def main():
        await asyncio.gather(budget.arun(chat, tenant="ann"), budget.arun(chat, tenant="ann"))

    asyncio.run(main())
    assert provider.peak_concurrency == 2
    assert max(request.cap for request in provider.requests) * 25 / 10**6 <= 1.5


def test_streams_that_are_opened_together_and_read_later_are_all_whole(provider, client):
    provider.script = lambda request: Reply(f"Answer {request.number}.", output_tokens=500)

    def compare():
        streams = [client.chat.completions.create(stream=True, **about(f"Style {n}")) for n in range(4)]
        return ["".join(chunk.choices[0].delta.content or "" for chunk in each) for each in streams]

    outcome = Budget(usd=1).run(compare)
    assert outcome.value == [f"Answer {n}." for n in (1, 2, 3, 4)]
    assert (outcome.usage.usd, outcome.hard) == (provider.bill.usd, True)


def test_a_call_made_while_a_stream_is_half_read_loses_none_of_the_stream(provider, aclient):
    text = " ".join(map(str, range(200)))
    provider.script = lambda request: Reply(text, chunks=20) if request.stream else "Fine."

    async def moderated():
        pieces, verdict = [], None
        async for chunk in await aclient.chat.completions.create(stream=True, **about("Tell.")):
            pieces.append(chunk.choices[0].delta.content or "")
            verdict = verdict or await aask(aclient, **about("Is it safe?"))
        return "".join(pieces), verdict

    assert run_async(Budget(usd=0.2), moderated).value == (text, "Fine.")


@pytest.mark.parametrize("usd", [0.3, 1, 5])
def test_an_added_cap_does_not_use_up_the_tokens_a_minute(provider, usd):
    used = []

    def limited(request):
        asked = max(request.cap or 0, 20)
        if sum(used) + asked > 100_000:
            figures = f"Limit 100000, Used {sum(used)}, Requested {asked}"
            return Reply(f"Rate limit reached for gpt-5 on tokens per min (TPM): {figures}.", status=429)
        used.append(asked)
        return Reply(
            f"Answer {request.number}.", headers={"x-ratelimit-remaining-tokens": str(100_000 - sum(used))}
        )

    provider.script, client = limited, openai.OpenAI(max_retries=0)
    outcome = Budget(usd=usd).run(lambda: [ask(client, **about(f"Ticket {n}")) for n in range(10)])
    assert len(outcome.value) == outcome.usage.model_calls == 10


def test_an_added_cap_that_a_429_names_is_lowered(provider):
    full = Reply(
        "Rate limit reached on tokens per min (TPM): Limit 30000, Used 20000, Requested 16384.", status=429
    )
    provider.script, client = (
        lambda request: full if request.cap > 10_000 else "Fine.",
        openai.OpenAI(max_retries=0),
    )
    outcome = Budget(usd=1).run(lambda: ask(client, **GPT5))
    assert (outcome.value, outcome.usage.model_calls) == ("Fine.", 1)


def test_a_timeout_that_is_retried_costs_cents(provider, url):
    provider.script = [Reply("Late.", delay=2, output_tokens=400), Reply("Fine.", output_tokens=400)]
    client = openai.OpenAI(timeout=0.7)
    outcome = Budget(tenant_usd=20, store=url).run(lambda: ask(client, **GPT5), tenant="ann")
    assert (outcome.value, outcome.hard) == ("Fine.", False)
    assert provider.bill.usd <= settled(url) == outcome.usage.usd < Decimal("0.05")


def test_a_blip_does_not_end_a_run_whose_usual_cap_is_most_of_its_budget(provider):
    provider.script = [Reply(status=504, headers={"retry-after-ms": "1"}), "Fine."]
    options = {"model": "claude-opus-5", "max_tokens": 64_000, "timeout": 60, "messages": HI}
    outcome = Budget(usd=0.5).run(lambda: anthropic.Anthropic().messages.create(**options))
    assert (outcome.status, outcome.usage.usd < 0.05) == ("complete", True)


def test_under_the_worst_case_a_retried_timeout_stays_charged_its_hold(provider, client):
    provider.script = [Reply(status=504, headers={"retry-after-ms": "1"}), "Fine."]
    outcome = Budget(usd=20, holds="worst").run(lambda: ask(client, **GPT5))
    assert (outcome.hard, round(outcome.usage.usd, 2)) == (True, Decimal("1.28"))


@pytest.mark.parametrize(("model", "calls"), [("gpt-4.1", 20), ("gpt-5", 7)])
def test_a_reply_with_no_usage_is_charged_its_size_unless_the_model_reasons(provider, client, model, calls):
    hidden = 16_000 * (model == "gpt-5")
    provider.script = lambda request: Reply(f"Answer {request.number}.", reasoning_tokens=hidden, usage=False)
    outcome = Budget(usd=1).run(lambda: [ask(client, **about(f"Q{n}") | {"model": model}) for n in range(20)])
    assert (provider.bill.calls, outcome.hard) == (calls, True)
    assert provider.bill.usd <= outcome.usage.usd <= 1


def test_a_reply_with_no_usage_from_a_thinking_variant_is_charged_its_hold(provider, client):
    provider.script = lambda request: Reply(f"Answer {request.number}.", reasoning_tokens=5000, usage=False)
    outcome = Budget(output_tokens=20_000).run(
        lambda: [ask(client, model="claude-sonnet-4-6-thinking") for _ in range(10)]
    )
    assert (outcome.stop.bound, provider.bill.output_tokens <= 20_000) == ("output_tokens", True)


LONG_STORY = Reply("word " * 200, chunks=10, drip=0.03, reasoning_tokens=12_000)


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_a_stream_that_is_billed_whole_is_read_on_to_its_usage(provider, url, is_async):
    provider.script, client = LONG_STORY, genai.Client()
    budget, request = Budget(tenant_usd=5, store=url), {"model": "gemini-3.5-flash", "contents": "Tell."}

    def leave():
        with contextlib.closing(client.models.generate_content_stream(**request)) as stream:
            next(stream)

    async def aleave():
        async with contextlib.aclosing(await client.aio.models.generate_content_stream(**request)) as stream:
            await anext(stream)

    async def serve():
        await budget.arun(aleave, tenant="ann")
        return await asyncio.to_thread(settled, url)

    charged = asyncio.run(serve()) if is_async else budget.run(leave, tenant="ann") and settled(url)
    assert charged == provider.bill.usd > Decimal("0.1")


def test_where_that_usage_never_comes_the_bill_stays_under_the_cap():
    billed = []

    def groq(request):
        billed.append(min(json.loads(request.content)["max_tokens"], 12_000))
        chunk = b'data: {"choices": [{"index": 0, "delta": {"content": "Once"}}]}\n\n'
        return httpx.Response(200, content=iter([chunk] * 3))

    def agent():
        body = {"model": "openai/gpt-oss-120b", "messages": HI, "stream": True, "max_tokens": 20_000}
        with httpx.Client(transport=httpx.MockTransport(groq)) as client:
            while True:
                with client.stream(
                    "POST", "https://api.groq.com/openai/v1/chat/completions", json=body
                ) as reply:
                    next(reply.raise_for_status().iter_bytes())

    outcome = Budget(output_tokens=100_000, repeats=None).run(agent)
    assert (outcome.stop.bound, outcome.hard) == ("output_tokens", True)
    assert 50_000 < sum(billed) <= 100_000


@pytest.mark.parametrize(("replies", "hard"), [(3, True), (8, False)])
def test_a_default_bound_that_was_passed_clears_hard(provider, aclient, replies, hard):
    provider.script = lambda request: Reply(f"Part {request.number}.", output_tokens=100_000, delay=0.5)
    book = lambda: asyncio.gather(*(aask(aclient, **about(f"Part {n}")) for n in range(replies)))  # noqa: E731
    outcome = run_async(Budget(model_calls=100), book)
    assert (outcome.hard, provider.bill.usd <= 5) == (hard, hard)
