"""One way to ask a question through each client. Each gives the reply's text, or the first piece of it."""

import asyncio
import json
import urllib.request
from collections.abc import Callable
from contextlib import aclosing, closing
from functools import cache
from typing import NamedTuple

import aiobotocore.config
import aiobotocore.session
import aiohttp
import anthropic
import boto3
import botocore.config
import cohere
import dspy
import httpx
import litellm
import ollama
import requests
import urllib3
from azure.ai.inference import ChatCompletionsClient
from azure.ai.inference.aio import ChatCompletionsClient as AsyncChatCompletionsClient
from azure.core.credentials import AzureKeyCredential
from dspy import lm15
from dspy.clients.engines.lm15_engine import AsyncLM15Engine, LM15Engine
from google import genai

from loopbound import Price

CLAUDE = "global.anthropic.claude-sonnet-4-6"
HELLO = [{"role": "user", "content": "Hello"}]
CONVERSE = {"modelId": CLAUDE, "messages": [{"role": "user", "content": [{"text": "Hello"}]}]}
INVOKE = json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 8000, "messages": HELLO})
CHAT = {"model": "gpt-4o", "messages": HELLO}
KEY = "unused"
PRICES = {
    "command-a-03-2025": Price(input="2.5", output=10)
}  # away from Cohere's own host its price is a guess

# One session each, since a new one loads every service's description again.
aws = cache(boto3.Session)
async_aws = cache(aiobotocore.session.get_session)


class Client(NamedTuple):
    """`pieces(url, stream, retries)` yields the reply's text. Only some clients retry on their own."""

    pieces: Callable
    retries: bool = False
    unzips: bool = True

    def ask(self, provider, *, stream=False, retries=0, leave=False):
        pieces = self.pieces(provider.url, stream, retries)
        if hasattr(pieces, "__anext__"):
            return asyncio.run(_join(pieces, leave))
        with closing(pieces):
            return next(filter(None, pieces)) if leave else "".join(pieces)


async def _join(pieces, leave):
    text = ""
    async with aclosing(pieces):
        async for piece in pieces:
            text += piece
            if leave and text:
                break
    return text


def bedrock(url, retries=0):
    config = botocore.config.Config(retries={"total_max_attempts": retries + 1})
    return aws().client("bedrock-runtime", endpoint_url=url, config=config)


def converse_piece(event):
    return event.get("contentBlockDelta", {}).get("delta", {}).get("text", "")


def chat_piece(line):
    """Reads `choices[0]`, as code that has not asked for usage does."""
    is_chunk = line.startswith(b"data: {")
    return (is_chunk and json.loads(line[6:])["choices"][0]["delta"].get("content")) or ""


def boto3_converse(url, stream, retries):
    if not stream:
        yield bedrock(url, retries).converse(**CONVERSE)["output"]["message"]["content"][0]["text"]
        return
    with closing(bedrock(url, retries).converse_stream(**CONVERSE)["stream"]) as events:
        yield from map(converse_piece, events)


def boto3_invoke(url, stream, retries):
    client = bedrock(url, retries)
    if not stream:
        yield json.load(client.invoke_model(modelId=CLAUDE, body=INVOKE)["body"])["content"][0]["text"]
        return
    with closing(client.invoke_model_with_response_stream(modelId=CLAUDE, body=INVOKE)["body"]) as events:
        for event in events:
            yield json.loads(event["chunk"]["bytes"]).get("delta", {}).get("text", "")


async def aiobotocore_converse(url, stream, retries):
    config = aiobotocore.config.AioConfig(retries={"total_max_attempts": retries + 1})
    async with async_aws().create_client("bedrock-runtime", endpoint_url=url, config=config) as client:
        if not stream:
            yield (await client.converse(**CONVERSE))["output"]["message"]["content"][0]["text"]
            return
        with closing((await client.converse_stream(**CONVERSE))["stream"]) as events:
            async for event in events:
                yield converse_piece(event)


def anthropic_bedrock(url, stream, retries):
    options = {"model": CLAUDE, "max_tokens": 8000, "messages": HELLO}
    with anthropic.AnthropicBedrock(base_url=url, max_retries=retries) as client:
        if not stream:
            yield client.messages.create(**options).content[0].text
            return
        with client.messages.stream(**options) as events:
            yield from events.text_stream


def litellm_bedrock(url, stream, retries):
    reply = litellm.completion(f"bedrock/{CLAUDE}", HELLO, stream=stream, aws_bedrock_runtime_endpoint=url)
    yield from (
        (chunk.choices[0].delta.content or "" for chunk in reply)
        if stream
        else [reply.choices[0].message.content]
    )


async def litellm_async(url, stream, retries):
    """LiteLLM's async client is httpx on top of aiohttp, so the request passes both."""
    reply = await litellm.acompletion(
        f"bedrock/{CLAUDE}", HELLO, stream=stream, aws_bedrock_runtime_endpoint=url
    )
    if not stream:
        yield reply.choices[0].message.content
        return
    async for chunk in reply:
        yield chunk.choices[0].delta.content or ""


def plain_requests(url, stream, retries):
    retry = urllib3.Retry(retries, status_forcelist=[500], allowed_methods=None, raise_on_status=False)
    with requests.Session() as session:
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retry))
        with session.post(
            f"{url}/v1/chat/completions", json=CHAT | {"stream": stream}, stream=stream
        ) as reply:
            reply.raise_for_status()
            yield from (
                map(chat_piece, reply.iter_lines())
                if stream
                else [reply.json()["choices"][0]["message"]["content"]]
            )


def plain_urllib(url, stream, retries):
    body = json.dumps(CHAT | {"stream": stream}).encode()
    with urllib.request.urlopen(f"{url}/v1/chat/completions", body) as reply:
        yield from (
            map(chat_piece, reply) if stream else [json.load(reply)["choices"][0]["message"]["content"]]
        )


def plain_httpx(url, stream, retries):
    with httpx.stream(
        "POST", f"{url}/v1/chat/completions", json=CHAT | {"stream": stream}, verify=False
    ) as reply:
        reply.raise_for_status()
        if stream:
            yield from (chat_piece(line.encode()) for line in reply.iter_lines())
        else:
            yield json.loads(reply.read())["choices"][0]["message"]["content"]


async def plain_aiohttp(url, stream, retries):
    async with (
        aiohttp.ClientSession(raise_for_status=True) as session,
        session.post(f"{url}/v1/chat/completions", json=CHAT | {"stream": stream}) as reply,
    ):
        if not stream:
            yield (await reply.json())["choices"][0]["message"]["content"]
            return
        async for line in reply.content:
            yield chat_piece(line)


def azure_options(url, retries):
    return {
        "endpoint": url,
        "credential": AzureKeyCredential(KEY),
        "retry_total": retries,
        "retry_status": retries,
        "retry_backoff_factor": 0,
    }


def azure_inference(url, stream, retries):
    with ChatCompletionsClient(**azure_options(url, retries)) as client:
        reply = client.complete(**CHAT, stream=stream)
        if not stream:
            yield reply.choices[0].message.content
            return
        with closing(reply):
            yield from (update.choices[0].delta.content or "" for update in reply)


async def azure_inference_async(url, stream, retries):
    async with AsyncChatCompletionsClient(**azure_options(url, retries)) as client:
        reply = await client.complete(**CHAT, stream=stream)
        if not stream:
            yield reply.choices[0].message.content
            return
        async with aclosing(reply):
            async for update in reply:
                yield update.choices[0].delta.content or ""


async def gemini_async(url, stream, retries):
    """google-genai's async client uses aiohttp where that is installed."""
    options = {"model": "gemini-3.5-flash", "contents": HELLO[0]["content"]}
    async with genai.Client(api_key=KEY, http_options={"base_url": url}).aio as client:
        if not stream:
            yield (await client.models.generate_content(**options)).text
            return
        async for chunk in await client.models.generate_content_stream(**options):
            yield chunk.text or ""


def ollama_chat(url, stream, retries):
    reply = ollama.Client(url, verify=False).chat(**CHAT, stream=stream)
    yield from (chunk.message.content for chunk in (reply if stream else [reply]))


def ollama_generate(url, stream, retries):
    reply = ollama.Client(url, verify=False).generate("gpt-4o", "Hello", stream=stream)
    yield from (chunk.response for chunk in (reply if stream else [reply]))


def cohere_chat(url, stream, retries):
    options = {"model": "command-a-03-2025", "messages": HELLO, "request_options": {"max_retries": retries}}
    with cohere.ClientV2(KEY, base_url=url) as client:
        if not stream:
            yield client.chat(**options).message.content[0].text
            return
        for event in client.chat_stream(**options):
            yield event.delta.message.content.text if event.type == "content-delta" else ""


def dspy_model(url):
    return dspy.LM("openai/gpt-4o", api_base=f"{url}/v1", api_key=KEY, cache=False, num_retries=0)


def dspy_request(url):
    config = lm15.RouterConfig(api_keys={"openai-chat": KEY}, base_urls={"openai-chat": f"{url}/v1"})
    return config, lm15.Request(model="openai/gpt-4o", messages=(lm15.Message.user("Hello"),))


def dspy_piece(event):
    return getattr(getattr(event, "delta", None), "text", "")


def dspy_sync(url, stream, retries):
    if not stream:
        yield dspy_model(url)("Hello")[0]
        return
    config, request = dspy_request(url)
    with closing(LM15Engine(config).stream(request)) as events:
        yield from map(dspy_piece, events)


async def dspy_async(url, stream, retries):
    if not stream:
        yield (await dspy_model(url).acall("Hello"))[0]
        return
    config, request = dspy_request(url)
    async with aclosing(AsyncLM15Engine(config).stream(request)) as events:
        async for event in events:
            yield dspy_piece(event)


CLIENTS = {
    "httpx": Client(plain_httpx),
    "requests": Client(plain_requests, retries=True),
    "urllib": Client(plain_urllib, unzips=False),
    "aiohttp": Client(plain_aiohttp),
    "boto3-converse": Client(boto3_converse, retries=True, unzips=False),
    "boto3-invoke": Client(boto3_invoke, retries=True, unzips=False),
    "aiobotocore": Client(aiobotocore_converse, retries=True, unzips=False),
    "anthropic-bedrock": Client(anthropic_bedrock, retries=True),
    "litellm-bedrock": Client(litellm_bedrock),
    "litellm-async": Client(litellm_async),
    "azure": Client(azure_inference, retries=True),
    "azure-async": Client(azure_inference_async, retries=True, unzips=False),
    "gemini-async": Client(gemini_async),
    "dspy": Client(dspy_sync),
    "dspy-async": Client(dspy_async),
    "ollama-chat": Client(ollama_chat),
    "ollama-generate": Client(ollama_generate),
    "cohere": Client(cohere_chat, retries=True),
}
