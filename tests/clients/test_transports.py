"""The same promise on every client."""

import asyncio
import gc
import socket
import time
from contextlib import aclosing, suppress
from decimal import Decimal

import pytest

import loopbound
from loopbound import Budget, BudgetExceeded
from loopbound.testing import Reply, context_window, drips, fails, hangs, verbose
from tests.clients.kit import CLAUDE, CLIENTS, CONVERSE, PRICES, bedrock

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@pytest.fixture(params=CLIENTS)
def client(request):
    return CLIENTS[request.param]


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr("botocore.retryhandler.delay_exponential", lambda *_, **__: 0)
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    monkeypatch.setattr("cohere.core.http_client._retry_timeout", lambda *_, **__: 0)


@both_ways
def test_a_healthy_call_is_unchanged_and_counted_once(provider, client, stream):
    provider.script = Reply("Grüße aus 東京", output_tokens=40, gzip=not stream and client.unzips)
    bare = client.ask(provider, stream=stream)
    sent = provider.requests[0]
    provider.reset()

    outcome = Budget(model_calls=5, prices=PRICES).run(lambda: client.ask(provider, stream=stream))

    assert outcome.value == bare == "Grüße aus 東京"
    assert (outcome.status, outcome.hard, outcome.warnings) == ("complete", True, ())
    assert (outcome.usage.model_calls, outcome.usage.tokens) == (1, provider.bill.tokens)
    assert outcome.usage.usd == provider.bill.usd > 0
    [request] = provider.requests
    assert sent.body.items() <= request.body.items()


@both_ways
def test_a_stop_is_caught_as_budget_exceeded_inside_the_run(provider, client, stream):
    def work():
        with pytest.raises(BudgetExceeded) as caught:
            client.ask(provider, stream=stream)
        stops.append(caught.value.outcome.stop.bound)

    stops = []
    Budget(model_calls=0, prices=PRICES).run(work)
    assert (stops, provider.bill.calls) == (["model_calls"], 0)


def test_retries_stop_at_ten_calls(provider, client, no_backoff):
    provider.script = fails(500)

    def insist():
        for _ in range(1 if client.retries else 11):
            with suppress(Exception):
                client.ask(provider, retries=30)

    outcome = Budget(model_calls=10).run(insist)

    assert provider.bill.calls == outcome.usage.model_calls == 10
    assert outcome.stop.bound == "model_calls"


@both_ways
def test_a_money_cap_holds_and_is_used(provider, client, stream):
    provider.script = verbose(3000)

    outcome = Budget(usd="0.10", prices=PRICES, repeats=None).run(
        lambda: [client.ask(provider, stream=stream) for _ in range(20)]
    )

    assert Decimal("0.09") < provider.bill.usd <= Decimal("0.10")
    assert (outcome.stop.bound, outcome.hard, outcome.usage.usd) == ("usd", True, provider.bill.usd)
    assert provider.bill.failed == 0  # so each signature was right


@both_ways
def test_a_cap_that_the_server_rejects_is_lowered_unseen(provider, client, stream):
    provider.script = context_window(8192)

    outcome = Budget(output_tokens=8190).run(lambda: client.ask(provider, stream=stream))

    assert (outcome.value, outcome.usage.model_calls, outcome.hard) == ("Done.", 1, True)
    assert provider.bill.calls - provider.bill.failed == 1


@pytest.mark.parametrize("name", ["boto3-converse", "aiobotocore", "litellm-bedrock", "gemini-async"])
class TestLongRepliesAndCounts:
    def test_a_reply_that_the_working_cap_cuts_arrives_whole(self, provider, name):
        provider.script = Reply("word " * 24_000)

        outcome = Budget(usd="0.80").run(lambda: CLIENTS[name].ask(provider))

        assert (outcome.value, provider.bill.calls) == ("word " * 24_000, 2)
        assert (outcome.usage.usd, outcome.hard) == (provider.bill.usd, True)

    def test_the_provider_counts_an_input_that_would_not_fit_as_bytes(self, provider, name, monkeypatch):
        manual = (name * 4000)[:40_000]  # each its own, since counts are remembered
        monkeypatch.setattr("tests.clients.kit.HELLO", [{"role": "user", "content": manual}])
        monkeypatch.setitem(CONVERSE, "messages", [{"role": "user", "content": [{"text": manual}]}])

        outcome = Budget(input_tokens=15_000).run(lambda: CLIENTS[name].ask(provider, stream=True))

        assert (outcome.value, outcome.usage.model_calls) == ("Done.", 1)
        assert [request.api for request in provider.other_requests] == ["count_tokens"]


@pytest.mark.parametrize("name", ["boto3-converse", "boto3-invoke", "aiobotocore", "anthropic-bedrock"])
def test_a_cheaper_model_in_a_signed_path(provider, name):
    provider.script = verbose(1000)
    cheaper = "global.anthropic.claude-haiku-4-5-20251001-v1:0"
    budget = Budget(usd="0.20", cheaper_models={CLAUDE: cheaper}, repeats=None)

    outcome = budget.run(lambda: [CLIENTS[name].ask(provider) for _ in range(14)])

    assert [provider.requests[0].model, provider.requests[-1].model] == [CLAUDE, cheaper]
    assert (outcome.status, outcome.usage.usd, provider.bill.failed) == ("complete", provider.bill.usd, 0)


def test_a_stream_arrives_as_it_is_written_and_can_be_left(provider, client):
    provider.script = Reply("word " * 30_000, drip=0.01, chunks=3000, output_tokens=4000)
    began = time.monotonic()

    outcome = Budget(usd=1).run(lambda: client.ask(provider, stream=True, leave=True))

    assert time.monotonic() - began < 15
    assert outcome.value.startswith("word")
    assert (outcome.status, outcome.usage.model_calls, outcome.usage.estimated) == ("complete", 1, True)


@pytest.mark.parametrize("name", ["boto3-converse", "boto3-invoke"])
def test_a_stream_that_is_closed_at_bedrock_is_charged_its_bill(provider, name):
    provider.script = Reply("word " * 50, drip=0.02, chunks=25)

    def leave_and_ask_again():
        CLIENTS[name].ask(provider, stream=True, leave=True)
        return CLIENTS[name].ask(provider, stream=True)

    outcome = Budget(usd="0.10").run(leave_and_ask_again)

    assert (outcome.status, outcome.usage.usd) == ("complete", provider.bill.usd)


def test_so_is_one_that_is_only_dropped(provider):
    provider.script, client = Reply("word " * 50, drip=0.02, chunks=25), bedrock(provider.url)

    def drop_and_ask_again():
        next(iter(client.converse_stream(**CONVERSE)["stream"]))
        gc.collect()
        return client.converse(**CONVERSE)

    outcome = Budget(usd="0.10").run(drop_and_ask_again)

    assert (outcome.status, outcome.usage.usd) == ("complete", provider.bill.usd)


@pytest.mark.parametrize("name", ["aiohttp", "aiobotocore", "dspy-async"])
def test_a_stream_that_nobody_reads_is_disconnected_at_the_deadline(provider, name):
    CLIENTS[name].ask(provider, stream=True)  # a client's first call is slow
    provider.reset()
    provider.script = Reply("word " * 4000, drip=0.01, chunks=4000, output_tokens=4000)
    provider.stop_on_close = True

    async def main():
        async with aclosing(CLIENTS[name].pieces(provider.url, True, 0)) as pieces:
            with suppress(BudgetExceeded):
                async with Budget(seconds=1).start():
                    await anext(pieces)
                    await asyncio.sleep(1.5)
            until = time.monotonic() + 10
            while provider.bill.output_tokens == 4000 and time.monotonic() < until:
                await asyncio.sleep(0.02)
            return provider.bill.output_tokens

    assert 0 < asyncio.run(main()) < 2000


@pytest.mark.parametrize(
    ("script", "stream"), [(hangs(), False), (drips(0.02), True)], ids=["hung", "dripping"]
)
def test_the_deadline_ends_a_call(provider, client, script, stream):
    client.ask(provider, stream=stream)  # a client's first call is slow
    provider.reset()
    provider.script = script
    began = time.monotonic()

    outcome = Budget(seconds=0.4).run(lambda: client.ask(provider, stream=stream, retries=3))

    assert time.monotonic() - began < 10
    assert outcome.stop.bound == "seconds"
    assert provider.bill.calls <= 1


def test_a_request_that_cannot_connect_costs_nothing(provider, client):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        nowhere = type("Nowhere", (), {"url": f"http://127.0.0.1:{unused.getsockname()[1]}"})
        with Budget(usd=1).start() as run, pytest.raises(Exception, match=r"(?i)connect"):
            client.ask(nowhere)

    assert run.outcome.usage.model_calls >= 1
    assert (run.outcome.usage.usd, run.outcome.hard) == (0, True)


def test_strict_mode_refuses_a_call_outside_a_run(provider, client):
    loopbound.set_strict()
    try:
        with pytest.raises(Exception, match=r"\[loopbound\]"):
            client.ask(provider, retries=3)
    finally:
        loopbound.set_strict(False)

    assert provider.bill.calls == 0
