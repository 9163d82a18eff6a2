"""A background reply is charged its hold, until any client fetches its usage."""

import asyncio
import json
import urllib.request
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import aiohttp
import httpx
import pytest
import requests
import urllib3
from dspy._vendor.lm15 import transports

from loopbound import Budget

QUEUED = {"id": "resp_1", "object": "response", "model": "gpt-4o", "status": "queued", "background": True}
DONE = QUEUED | {"status": "completed", "usage": {"input_tokens": 1000, "output_tokens": 2000}}
EVENT = f"data: {json.dumps({'type': 'response.completed', 'response': DONE})}\n\n"


class Background(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.say(200, json.dumps(QUEUED))

    def do_GET(self):
        self.say(404 if "gone" in self.path else 200, EVENT if "stream" in self.path else json.dumps(DONE))

    def say(self, status, text):
        self.wfile.write(f"HTTP/1.1 {status} Fine\r\ncontent-length: {len(text)}\r\n\r\n{text}".encode())


@pytest.fixture(scope="module")
def responses():
    with ThreadingHTTPServer(("127.0.0.1", 0), Background) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1/responses"
        server.shutdown()


def by_httpx_stream(url):
    with httpx.stream("GET", url, verify=False) as reply:
        return reply.read()


async def by_httpx_async(url):
    async with httpx.AsyncClient(verify=False) as client, client.stream("GET", url) as reply:
        return await reply.aread()


async def by_aiohttp(url):
    async with aiohttp.ClientSession() as session, session.get(url) as reply:
        return await reply.read()


def by_urllib(url):
    with urllib.request.urlopen(url) as reply:
        return reply.read()


def by_dspy(url):
    with transports.StdlibTransport() as client:
        return client.stream(transports.TransportRequest("GET", url)).read()


GETS = {
    "httpx": lambda url: httpx.get(url, verify=False).content,
    "httpx-stream": by_httpx_stream,
    "httpx-async": lambda url: asyncio.run(by_httpx_async(url)),
    "requests": lambda url: requests.get(url).content,
    "urllib3": lambda url: urllib3.request("GET", url).data,
    "urllib": by_urllib,
    "aiohttp": lambda url: asyncio.run(by_aiohttp(url)),
    "dspy": by_dspy,
}


def order(responses):
    requests.post(responses, json={"model": "gpt-4o", "input": "Think.", "background": True})


@pytest.mark.parametrize(
    ("query", "body"), [("", json.dumps(DONE)), ("?stream=true", EVENT)], ids=["", "sse"]
)
@pytest.mark.parametrize("client", GETS)
def test_every_client_settles_a_fetched_reply(responses, client, query, body):
    def work():
        order(responses)
        return GETS[client](f"{responses}/resp_1{query}")

    outcome = Budget(usd=1).run(work)

    assert outcome.value == body.encode()
    assert (outcome.usage.usd, outcome.usage.estimated) == (Decimal("0.0225"), False)


def test_a_fetch_that_fails_settles_nothing(responses):
    def work():
        order(responses)
        return requests.get(f"{responses}/resp_1?gone")

    outcome = Budget(usd=1).run(work)

    assert (outcome.value.status_code, outcome.value.json(), outcome.usage.estimated) == (404, DONE, True)
