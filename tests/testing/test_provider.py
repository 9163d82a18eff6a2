"""The provider's bill, its faults of delivery and its own limits."""

import asyncio
import json
import threading
import time
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

import anthropic
import httpx2
import openai
import pydantic
import pytest

from loopbound import testing
from loopbound.testing import Bill, Provider, Reply
from tests.conftest import guarded, refused_hosts
from tests.testing import sdks
from tests.testing.sdks import QUESTION


def chat(provider, model="gpt-4o", max_retries=0, **options):
    client = openai.OpenAI(base_url=provider.base_url, api_key="k", max_retries=max_retries)
    return client.chat.completions.create(model=model, messages=QUESTION, **options)


def post(provider, **options):
    return httpx2.post(
        f"{provider.base_url}/chat/completions", json={"model": "gpt-4o", "messages": QUESTION} | options
    )


@pytest.mark.parametrize(
    ("model", "details", "usd"),
    [
        ("gpt-4o", {}, "0.0035"),
        ("openai/gpt-4o-mini-2024-07-18", {}, "0.00021"),
        ("gpt-4o", {"cached_tokens": 800}, "0.0025"),
        ("gpt-5", {"service_tier": "priority"}, "0.0045"),
        ("o3", {"service_tier": "flex", "reasoning_tokens": 90}, "0.0014"),
        ("claude-sonnet-4-5-20250929", {"cached_tokens": 500, "cache_write_tokens": 400}, "0.00345"),
        ("claude-sonnet-4-5", {"input_tokens": 300_000}, "1.80225"),
        ("gemini-2.5-flash", {}, "0.00055"),
    ],
)
def test_the_bill_follows_the_list_price(provider, model, details, usd):
    provider.script = [Reply("Hi", **{"input_tokens": 1000, "output_tokens": 100} | details)]
    chat(provider, model)
    assert provider.bill.usd == Decimal(usd)


def test_a_model_of_my_own_is_billed_at_my_price_and_an_unknown_one_is_named():
    prices = {"mine": {"input": 0.1, "output": 2, "max_output": 50}}
    with Provider(testing.verbose(), prices=prices) as provider:
        chat(provider, "mine")
        chat(provider, "unknown", max_tokens=10)
    assert provider.bill == Bill(2, 12, 60, Decimal("0.0001006"), frozenset({"unknown"}))


def test_a_list_of_replies_repeats_its_last_and_starts_again_after_reset(provider):
    provider.script = ["one", "two"]
    assert [chat(provider).choices[0].message.content for _ in range(3)] == ["one", "two", "two"]
    provider.reset()
    assert chat(provider).choices[0].message.content == "one"
    assert provider.bill.calls == len(provider.requests) == 1


def test_a_runaway_is_cut_off_with_an_answer_and_then_refused():
    with Provider(testing.never_parses(), cutoff=3) as provider:
        texts = {chat(provider).choices[0].message.content for _ in range(3)}
        assert len(texts) == 3 and not provider.cut_off
        assert "cut this run off" in chat(provider).choices[0].message.content
        with pytest.raises(openai.BadRequestError, match="after 3 calls"):
            chat(provider, max_retries=2)
    assert provider.cut_off and provider.bill.calls == 5


@pytest.mark.parametrize(
    ("script", "error"),
    [(testing.fails(), openai.InternalServerError), (testing.rate_limited(), openai.RateLimitError)],
)
def test_each_retry_of_a_failure_is_a_call_that_costs_nothing(provider, script, error):
    provider.script = script
    with pytest.raises(error):
        chat(provider, max_retries=2)
    assert provider.bill == Bill(calls=3)


def test_a_rate_limit_says_how_long_to_wait(provider):
    provider.script = testing.rate_limited(retry_after=30)
    assert post(provider).headers["retry-after"] == "30"


def test_a_hung_call_is_billed_and_a_client_may_leave_in_silence(provider, capfd):
    provider.script = testing.hangs()
    with pytest.raises(openai.APITimeoutError):
        chat(provider, timeout=1)
    assert (provider.bill.calls, provider.bill.tokens) == (1, 9)
    assert capfd.readouterr().err == ""


def test_closing_the_provider_frees_a_client_that_hangs():
    errors = []

    def wait_for_ever():
        with pytest.raises(openai.APIConnectionError) as caught:
            chat(provider)
        errors.append(caught.value)

    with Provider(testing.hangs()) as provider:
        caller = threading.Thread(target=wait_for_ever, daemon=True)
        caller.start()
        while not provider.bill.tokens:
            time.sleep(0.01)
    caller.join(20)
    assert len(errors) == 1


@pytest.mark.parametrize("stream", [False, True])
def test_a_drip_outlasts_the_read_timeout(provider, stream):
    provider.script = testing.drips(every=0.02, chunks=80)
    started = time.monotonic()
    reply = chat(provider, stream=stream, timeout=1.5)
    text = (
        "".join(c.choices[0].delta.content or "" for c in reply)
        if stream
        else reply.choices[0].message.content
    )
    assert text == "." * 80
    assert time.monotonic() - started > 1.5


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("drop", ["before", "mid"])
def test_a_dropped_connection_is_billed(provider, drop, stream):
    provider.script = [Reply("Lost words", drop=drop)]
    with pytest.raises(httpx2.RemoteProtocolError, match="disconnected" if drop == "before" else "complete"):
        post(provider, stream=stream)
    assert provider.bill.tokens == 9


def test_usage_that_is_not_reported_is_still_billed(provider):
    provider.script = testing.no_usage()
    assert chat(provider).usage is None
    assert not any(
        chunk.usage for chunk in chat(provider, stream=True, stream_options={"include_usage": True})
    )
    assert provider.bill.input_tokens == 12


def test_a_malformed_body_and_unknown_events_arrive_as_scripted(provider):
    provider.script = [Reply(raw="{not json"), Reply("Hi", extra=[{"type": "novelty"}])]
    assert post(provider).text == "{not json"
    create = anthropic.Anthropic().messages.with_raw_response.create
    reply = create(model="claude-haiku-4-5", messages=QUESTION, max_tokens=9, stream=True)
    assert b'event: novelty\ndata: {"type":"novelty"}\n\n' in reply.http_response.read()


def test_two_hundred_calls_are_served_side_by_side(provider):
    together = threading.Barrier(200, timeout=60)
    provider.script = lambda request: str(together.wait())

    async def fan_out():
        async with openai.AsyncOpenAI(max_retries=0) as client:
            create = client.chat.completions.create
            await asyncio.gather(*(create(model="gpt-4o", messages=QUESTION) for _ in range(200)))

    asyncio.run(fan_out())
    assert (provider.peak_concurrency, provider.bill.calls, provider.bill.tokens) == (200, 200, 1400)


def test_calls_one_after_another_never_look_concurrent(provider):
    with httpx2.Client(headers={"connection": "close"}) as client:
        for _ in range(30):
            client.post(
                f"{provider.base_url}/chat/completions", json={"model": "gpt-4o", "messages": QUESTION}
            )
    assert provider.peak_concurrency == 1


class Tree(pydantic.BaseModel):
    children: list["Tree"]
    parent: "Tree | None"


class Arguments(pydantic.BaseModel):
    code: Annotated[str, pydantic.Field(min_length=12, max_length=12)]
    page: Annotated[int, pydantic.Field(gt=10, le=12)]
    debt: Annotated[int, pydantic.Field(lt=0, multiple_of=5)]
    share: Annotated[float, pydantic.Field(gt=0, lt=1)]
    kind: Literal["a", "b"]
    day: date
    pair: tuple[int, bool]
    tree: Tree


def test_a_runaway_calls_the_tool_with_new_and_valid_arguments(provider):
    provider.script = testing.never_finishes(calls=5)
    tools = [{"type": "function", "function": {"name": "f", "parameters": Arguments.model_json_schema()}}]
    seen = {
        c.function.arguments
        for _ in range(4)
        for c in chat(provider, tools=tools).choices[0].message.tool_calls
    }
    assert len({Arguments.model_validate_json(arguments).code for arguments in seen}) == 20


def test_a_repeating_model_repeats(provider):
    provider.script = testing.repeats()
    assert sdks.chat(False, tools=True).calls == sdks.chat(False, tools=True).calls != []


def test_a_verbose_runaway_keeps_calling_its_tool(provider):
    provider.script = testing.verbose()
    whole, cut = sdks.chat(False, tools=True), sdks.chat(False, tools=True, cap=50)
    assert (len(whole.calls), whole.truncated, whole.usage[1]) == (1, False, 16_384)
    assert (len(cut.calls), cut.truncated, cut.usage[1]) == (1, True, 50)


def test_a_fault_in_my_script_is_not_lost():
    with pytest.raises(json.JSONDecodeError), Provider(lambda request: json.loads("")) as provider:
        response = post(provider)
    assert response.status_code == 400 and "script raised" in response.text


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        (lambda: Provider(cutoff=-1), "cutoff"),
        (lambda: Provider([]), "script"),
        (lambda: Provider().url, "with Provider"),
        (lambda: Provider(prices={"m": {"input": 1, "ouptut": 2}}), "output"),
        (lambda: Provider(prices={"m": {"input": float("nan"), "output": 2}}), "input"),
        (lambda: Reply(delay=float("nan")), "delay"),
        (lambda: Reply(drop="later"), "drop"),
        (lambda: Reply(input_tokens=1, cached_tokens=2), "cached_tokens"),
    ],
)
def test_a_mistake_is_named(mistake, named):
    with pytest.raises((ValueError, TypeError, RuntimeError), match=named):
        mistake()


def test_the_suites_guard_lets_only_loopback_through():
    reached = []
    connect = guarded(reached.append, lambda host: host)  # a stand-in: no socket is opened
    connect("127.0.0.1")
    with pytest.raises(ConnectionRefusedError):
        connect("example.invalid")
    assert (reached, refused_hosts.pop()) == (["127.0.0.1"], "example.invalid")
