"""Requests that no dialect reads: an application's own, and paid ones."""

import asyncio
import io
import json

import aiohttp
import httpx
import openai
import pytest
import requests

import loopbound
from loopbound import Budget, bounded_model
from tests.clients.kit import CHAT, KEY, aws, bedrock


def by_httpx(url, body):
    return httpx.post(url, json=body, verify=False).json()


def by_requests(url, body):
    return requests.post(url, json=body).json()


def by_aiohttp(url, body):
    async def post():
        async with aiohttp.ClientSession() as session, session.post(url, json=body) as reply:
            return await reply.json()

    return asyncio.run(post())


@pytest.fixture(params=[by_httpx, by_requests, by_aiohttp])
def post(request):
    return request.param


@pytest.fixture
def strict():
    loopbound.set_strict()
    yield
    loopbound.set_strict(False)


OWN = {
    "/cars": {"model": "Corolla", "query": "hybrid"},
    "/dealers": {"model": "Renault Austral", "query": "hybrid"},
    "/tickets": {"model": "Heater, 2000 watts", "message": "It is cold"},
    "/v1/models/fraud:predict": {"instances": [[1, 2]]},
    "/evaluation/completions": {"model": "gpt-4o", "prompt": "Hello", "completion": "Hi"},
    "/chat/messages": {"text": "Hello"},
    "/workflows/runs": {"ref": "main"},
    "/v1/batches": {"orders": [1, 2]},
    "/api/show": {"model": "llama3.2"},
    "/v1/moderations": {"model": "omni-moderation-latest", "input": "Hello"},
    "/tokenize": {"model": "llama", "prompt": "Hello"},
}


def test_other_traffic_is_untouched_even_in_strict_mode(provider, post, strict):
    outcome = Budget(model_calls=1).run(
        lambda: [post(provider.url + path, body) for path, body in OWN.items()]
    )

    assert outcome.value == [{"ok": True}] * len(OWN)
    assert {request.path: request.body for request in provider.other_requests} == OWN
    assert (outcome.usage.model_calls, outcome.hard, outcome.warnings) == (0, True, ())


def test_another_aws_service_is_untouched(provider):
    client = aws().client("lambda", endpoint_url=provider.url)

    outcome = Budget(model_calls=1).run(
        lambda: [
            json.load(client.invoke(FunctionName="f", Payload=io.BytesIO(b"{}"))["Payload"]) for _ in range(3)
        ]
    )

    assert (outcome.value, outcome.usage.model_calls) == ([{"ok": True}] * 3, 0)


PAID = {
    "/v1/images/generations": ({"prompt": "A cat"}, "image"),
    "/v2/rerank": ({"model": "house-ranker", "query": "cat", "documents": ["dog"]}, "house-ranker"),
    "/v1/text-to-speech/voice7": ({"text": "Hello", "model_id": "house-voice"}, "house-voice"),
    "/v1/publishers/google/models/imagen-9:predict": ({"instances": [{"prompt": "A cat"}]}, "imagen-9"),
}


@pytest.mark.parametrize("path", PAID)
def test_unpriced_media_at_an_unknown_host_is_counted_and_named(provider, post, path):
    body, name = PAID[path]

    outcome = Budget(model_calls=10, usd=1).run(lambda: [post(provider.url + path, body) for _ in range(11)])

    assert len(provider.other_requests) == outcome.usage.model_calls == 10
    assert {request.body == body for request in provider.other_requests} == {True}
    assert (outcome.stop.bound, outcome.hard) == ("model_calls", False)
    assert [f'"{name}" has no known price' in warning for warning in outcome.warnings] == [True]


@pytest.mark.parametrize("body", [CHAT, {"model": "house", "prompt": "Hello", "usage": {"include": True}}])
def test_one_endpoint_gets_one_warning_with_no_id_or_key_in_it(body):
    client = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, json={"text": "Hi"})))
    url = "http://127.0.0.1/4f9a77c01be2d6385a0f9e1c7b24d863/chats/{}/ask"

    outcome = Budget().run(lambda: [client.post(url.format(n), json=body) for n in range(3)])

    assert outcome.usage.model_calls == 3
    assert ["127.0.0.1/***/chats/*/ask" in warning for warning in outcome.warnings] == [True]


def test_a_server_that_has_only_the_path_of_an_api_is_not_trusted_with_its_cap():
    client = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, json={"reply": "Hi"})))

    outcome = Budget(usd=1).run(lambda: client.post("http://127.0.0.1/v2/chat", json=CHAT).json())

    assert (outcome.value, outcome.usage.model_calls, outcome.hard) == ({"reply": "Hi"}, 1, False)
    assert "not in the form of the cohere API" in outcome.warnings[0]


def test_speech_an_upload_and_bedrocks_images_are_counted(provider):
    client = openai.OpenAI(api_key=KEY)

    def work():
        client.audio.transcriptions.create(model="whisper-1", file=("a.wav", io.BytesIO(b"RIFF")))
        bedrock(provider.url).invoke_model(modelId="stability.sd3-5-large-v1:0", body='{"prompt": "A cat"}')
        return client.audio.speech.create(model="tts-1", voice="alloy", input="Hello").content

    outcome = Budget(usd=1).run(work)

    assert outcome.value.startswith(b"ID3")
    assert (outcome.usage.model_calls, outcome.hard, len(outcome.warnings)) == (3, False, 1)
    assert b"RIFF" in provider.other_requests[0].raw


def test_usage_that_such_a_reply_reports_is_charged():
    usage = {"input_tokens": 1000, "output_tokens": 2000}
    reply = httpx.Response(200, json={"data": "x" * 100_000, "usage": usage})
    client = httpx.Client(transport=httpx.MockTransport(lambda request: reply))

    outcome = Budget().run(lambda: client.post("http://127.0.0.1/gateway/generate", json=CHAT))

    assert (outcome.usage.tokens, float(outcome.usage.usd), outcome.hard) == (3000, 0.0225, False)


def test_a_wrapped_call_with_no_dialect_is_charged_what_it_returns(provider):
    @bounded_model(model="gpt-4o")
    def ask():
        by_requests(f"{provider.url}/gateway/generate", CHAT)
        return {"usage": {"input_tokens": 1000, "output_tokens": 2000}}

    outcome = Budget().run(ask)

    assert (outcome.usage.model_calls, outcome.usage.tokens, outcome.hard) == (1, 3000, False)


@pytest.mark.parametrize("in_a_run", [False, True])
def test_strict_mode_refuses_it(provider, post, strict, in_a_run):
    def draw():
        return post(f"{provider.url}/v1/images/generations", {"prompt": "A cat"})

    reply = Budget().run(draw).value if in_a_run else draw()

    assert "Strict mode refused" in reply["error"]["message"]
    assert provider.other_requests == []
