"""Set loopbound and another library that patches httpx up in a given order, in a fresh process.

    python -m tests.core.neighbours NEIGHBOUR STEP...

The steps `start` and `stop` are the neighbour's, and `patch` and `unpatch` are loopbound's. `bounded` and
`unbounded` run an agent on each kind of client, and print a line of JSON about them.
"""

import asyncio
import json
import os
import ssl
import sys
from contextlib import ExitStack
from unittest import mock

import httpx
import httpx2

import loopbound

TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # never used on loopback; the default one is slow to load
BODY = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Carry on."}]}
LIMIT, TRIES = 3, 5


def url():
    return os.environ["OPENAI_BASE_URL"] + "/chat/completions"


class OpenTelemetry:
    libraries = (httpx, httpx2)

    def __init__(self):
        del os.environ["OTEL_SDK_DISABLED"]
        from opentelemetry.instrumentation.httpx import HTTPX2ClientInstrumentor, HTTPXClientInstrumentor
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        self.spans, self.tracing = InMemorySpanExporter(), TracerProvider()
        self.tracing.add_span_processor(SimpleSpanProcessor(self.spans))
        self.instrumentors = HTTPXClientInstrumentor(), HTTPX2ClientInstrumentor()

    def start(self):
        for instrumentor in self.instrumentors:
            instrumentor.instrument(tracer_provider=self.tracing)

    def stop(self):
        for instrumentor in self.instrumentors:
            instrumentor.uninstrument()

    def seen(self):
        return len(self.spans.get_finished_spans())


class Respx:
    libraries = (httpx,)

    def __init__(self):
        import respx

        self.calls = 0
        self.router = respx.mock(assert_all_called=False)
        self.router.post(url()).mock(side_effect=self.answer)
        self.start, self.stop = self.router.start, self.router.stop

    def answer(self, request):
        self.calls += 1
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Mocked."}}
        usage = {"prompt_tokens": 7, "completion_tokens": 3}
        return httpx.Response(200, json={"model": "gpt-4o", "choices": [choice], "usage": usage})

    def seen(self):
        return self.calls


class Spy:
    """What `mock.patch` and `monkeypatch` do: save `send`, replace it, and put the saved one back."""

    libraries = (httpx,)

    def __init__(self):
        self.calls = 0

    def start(self):
        send, asend = httpx.Client.send, httpx.AsyncClient.send

        def spy(client, request, **options):
            return self.note(send(client, request, **options))

        async def aspy(client, request, **options):
            return self.note(await asend(client, request, **options))

        self.patches = ExitStack()
        self.patches.enter_context(mock.patch.object(httpx.Client, "send", spy))
        self.patches.enter_context(mock.patch.object(httpx.AsyncClient, "send", aspy))

    def note(self, response):
        self.calls += response.is_success
        return response

    def stop(self):
        self.patches.close()

    def seen(self):
        return self.calls


def ask(library):
    with library.Client(verify=TLS) as client:
        return client.post(url(), json=BODY)


def ask_async(library):
    async def post():
        async with library.AsyncClient(verify=TLS) as client:
            return await client.post(url(), json=BODY)

    return asyncio.run(post())


def agent(send, library):
    """Keep asking until refused, and return the replies."""
    replies = []
    while len(replies) < TRIES and (response := send(library)).is_success:
        replies.append(response.json())
    return replies


def observe(neighbour, send, library, *, bounded):
    before, replies, usage = neighbour.seen(), [], None
    if bounded:
        budget = loopbound.Budget(model_calls=LIMIT, tokens=100_000, seconds=60, usd=1, repeats=None)
        usage = budget.run(lambda: replies.extend(agent(send, library))).usage
    else:
        replies = agent(send, library)
    tokens = sum(reply["usage"]["prompt_tokens"] + reply["usage"]["completion_tokens"] for reply in replies)
    return {
        "replies": len(replies),
        "seen": neighbour.seen() - before,
        "counted": usage.model_calls if usage and usage.tokens == tokens else None,
    }


def main(name, *steps):
    neighbour = {"opentelemetry": OpenTelemetry, "respx": Respx, "spy": Spy}[name]()
    changes = {
        "start": neighbour.start,
        "stop": neighbour.stop,
        "patch": lambda: loopbound.Budget().run(lambda: None),
        "unpatch": loopbound.unpatch,
    }
    for step in steps:
        if step in changes:
            changes[step]()
            continue
        bounded = {"bounded": True, "unbounded": False}[step]
        ways = [(send, library) for library in neighbour.libraries for send in (ask, ask_async)]
        print(json.dumps([observe(neighbour, *way, bounded=bounded) for way in ways]))


if __name__ == "__main__":
    main(*sys.argv[1:])
