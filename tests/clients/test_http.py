"""What each HTTP client does for its caller still works with a hook beneath it."""

import asyncio
import gc
import io
import json
import time
from functools import partial, partialmethod

import aiohttp
import botocore.exceptions
import pytest
import requests
import urllib3
from botocore.retries.standard import ExponentialBackoff

import loopbound
from loopbound import Budget, BudgetExceeded
from loopbound.testing import Provider, Reply, fails
from tests.clients.kit import CHAT, CLAUDE, CONVERSE, INVOKE, bedrock, chat_piece

STREAM = CHAT | {"stream": True}


@pytest.fixture
def url(provider):
    return f"{provider.base_url}/chat/completions"


def by_requests(url, body):
    with requests.Session() as session:
        reply = session.post(url, json=body)
        return reply.status_code, reply.headers["x-request-id"], session.cookies["seat"], reply.content


def by_aiohttp(url, body):
    async def post():
        async with aiohttp.ClientSession() as session, session.post(url, json=body) as reply:
            return (
                reply.status,
                reply.headers["x-request-id"],
                reply.cookies["seat"].value,
                await reply.read(),
            )

    return asyncio.run(post())


@pytest.mark.parametrize("post", [by_requests, by_aiohttp])
def test_a_redirected_compressed_stream_is_one_call_with_its_headers(provider, url, post):
    provider.script = Reply("Hello there", gzip=True, headers={"x-request-id": "7", "set-cookie": "seat=3"})

    with Provider(Reply(status=307, headers={"location": url})) as front:
        outcome = Budget(output_tokens=100).run(lambda: post(f"{front.base_url}/chat/completions", STREAM))

    *head, content = outcome.value
    assert (head, "".join(map(chat_piece, content.splitlines()))) == ([200, "7", "3"], "Hello there")
    assert (outcome.usage.model_calls, outcome.usage.tokens) == (1, provider.bill.tokens)
    assert provider.requests[0].cap == 100


@pytest.mark.parametrize("preload", [False, True])
def test_a_pool_of_one_gets_its_connection_back(provider, preload):
    pool = urllib3.connection_from_url(provider.url, maxsize=1, block=True)

    def post(body):
        options = {"body": json.dumps(body), "pool_timeout": 5, "preload_content": preload}
        reply = pool.urlopen("POST", "/v1/chat/completions", **options)
        return reply.status if reply.data else None

    statuses = []
    Budget(model_calls=2).run(lambda: statuses.extend(map(post, (CHAT, STREAM, CHAT))))

    assert statuses == [200, 200, 400]
    assert (post(CHAT), pool.num_connections) == (200, 1)


def test_a_request_through_a_proxy_is_capped(provider):
    def post():
        return requests.post(
            "http://models.invalid/v1/chat/completions", json=CHAT, proxies={"http": provider.url}
        )

    outcome = Budget(output_tokens=100).run(post)

    assert (outcome.value.status_code, provider.requests[0].cap) == (200, 100)


def test_a_body_in_a_file_or_in_pieces_is_capped(provider, url):
    def work():
        bedrock(provider.url).invoke_model(modelId=CLAUDE, body=io.BytesIO(INVOKE.encode()))
        requests.post(url, data=iter([b'{"model": "gpt-4o", ', b'"messages": []}'])).raise_for_status()

    outcome = Budget(reply_tokens=100).run(work)

    assert ([request.cap for request in provider.requests], outcome.status) == ([100, 100], "complete")


def test_each_try_of_an_aiohttp_middleware_is_a_call(provider, url):
    provider.script = fails(500)

    async def insist(request, handler):
        while (reply := await handler(request)).status == 500:
            reply.release()
        return reply

    async def post():
        async with aiohttp.ClientSession(middlewares=[insist]) as session:
            await session.post(url, json=CHAT, raise_for_status=True)

    outcome = asyncio.run(Budget(model_calls=10, output_tokens=100).arun(post))

    assert (outcome.stop.bound, [request.cap for request in provider.requests]) == ("model_calls", [100] * 10)


def test_a_stream_that_breaks_raises_the_clients_own_error(provider, url):
    provider.script = Reply("word " * 100, drop="mid")

    with Budget().start() as run, pytest.raises(requests.exceptions.ChunkedEncodingError):
        list(requests.post(url, json=STREAM, stream=True).iter_lines())

    assert (run.outcome.usage.model_calls, run.outcome.usage.estimated) == (1, True)


def test_a_stream_that_is_dropped_unread_frees_its_hold(provider, url):
    def work():
        cycle = [requests.post(url, json=STREAM, stream=True)]
        cycle.append(cycle)
        del cycle
        gc.collect()
        return requests.post(url, json=CHAT).status_code

    outcome = Budget(usd=1).run(work)

    assert (outcome.value, outcome.usage.model_calls, outcome.usage.estimated) == (200, 2, True)


@pytest.mark.parametrize("mode", ["legacy", "standard"])
def test_boto3s_sleep_before_a_retry_ends_at_the_deadline(provider, monkeypatch, mode):
    monkeypatch.setenv("AWS_RETRY_MODE", mode)
    monkeypatch.setattr("botocore.retryhandler.delay_exponential", lambda *_, **__: 30)
    long_jitter = partialmethod(ExponentialBackoff.__init__, random=lambda: 600)
    monkeypatch.setattr(ExponentialBackoff, "__init__", long_jitter)
    provider.script = fails(500)
    client, began = bedrock(provider.url, retries=5), time.monotonic()

    outcome = Budget(seconds=0.5).run(lambda: client.converse(**CONVERSE))

    assert (outcome.stop.bound, provider.bill.calls) == ("seconds", 1)
    assert time.monotonic() - began < 15


def test_a_refusal_is_a_client_error_that_boto3_does_not_retry(provider):
    with (
        pytest.raises(BudgetExceeded),
        Budget(model_calls=0).start(),
        pytest.raises(botocore.exceptions.ClientError) as refusal,
    ):
        bedrock(provider.url, retries=5).converse(**CONVERSE)

    assert refusal.value.response["Error"]["Code"] == "BudgetExceeded"
    assert refusal.value.response["ResponseMetadata"]["RetryAttempts"] == 0


@pytest.mark.parametrize(
    "limits, status, hard",
    [({"output_tokens": 100}, 400, True), ({"usd": 5}, 200, True), ({"reply_tokens": 100}, 200, False)],
)
def test_a_body_signed_outside_the_run_is_sent_only_if_its_worst_case_fits(provider, limits, status, hard):
    signed = []
    client = bedrock(provider.url)
    client.meta.events.register("before-send.*.*", lambda request, **_: signed.append(request))
    client.converse(**CONVERSE)
    [request] = signed

    replies = []
    outcome = Budget(**limits).run(
        lambda: replies.append(requests.post(request.url, request.body, headers=dict(request.headers)))
    )

    assert (replies[0].status_code, outcome.hard, provider.bill.calls) == (status, hard, 1 + (status == 200))
    assert hard or "its body is signed" in outcome.warnings[0]


def test_an_old_aiohttp_clears_hard_only_for_a_model_call(provider, url, monkeypatch):
    provider.script = Reply("Hi", headers={"x-request-id": "7", "set-cookie": "seat=3"})
    loopbound.unpatch()
    monkeypatch.delattr(aiohttp.ClientRequest, "update_body")
    try:
        assert [Budget().run(partial(post, url, CHAT)).hard for post in (by_requests, by_aiohttp)] == [
            True,
            False,
        ]
    finally:
        loopbound.unpatch()


def test_unpatch_takes_the_hooks_out():
    Budget().run(str)
    loopbound.unpatch()

    assert not hasattr(urllib3.HTTPConnectionPool._make_request, "__wrapped__")
    assert not hasattr(aiohttp.ClientSession._request, "__wrapped__")
