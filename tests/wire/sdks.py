"""Ask through each vendor's own SDK: sync or async, plain or streamed."""

import asyncio
import functools
import ssl
from typing import NamedTuple

import anthropic
import openai
import pytest
from google import genai

SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # never used on loopback; the default one is slow to load


class Answer(NamedTuple):
    text: str
    turns: list  # the reply, and the results of the tools that it called
    called: bool


def user(text):
    return {"role": "user", "content": text}


class Chat:
    model = "gpt-4o"
    user = staticmethod(user)

    def client(self, url, is_async):
        make, http = (
            (openai.AsyncOpenAI, openai.DefaultAsyncHttpxClient)
            if is_async
            else (openai.OpenAI, openai.DefaultHttpxClient)
        )
        return make(base_url=url + "/v1", api_key="unused", max_retries=0, http_client=http(verify=TLS))

    def close(self, client):
        return client.close()

    def send(self, client, stream, history, tools, cap, **more):
        if tools:
            more["tools"] = [{"type": "function", "function": {"name": "search", "parameters": SCHEMA}}]
        if cap:
            more["max_completion_tokens"] = cap
        return client.chat.completions.create(messages=history, stream=stream, **more)

    def answer(self, pieces, stream):
        # choices[0], as most code reads it: a usage chunk that nobody asked for would break this.
        deltas = [piece.choices[0].delta if stream else piece.choices[0].message for piece in pieces]
        text = "".join(delta.content or "" for delta in deltas)
        parts = [call for delta in deltas for call in delta.tool_calls or ()]
        if not parts:
            return Answer(text, [{"role": "assistant", "content": text}], False)
        function = {"name": "search", "arguments": "".join(part.function.arguments for part in parts)}
        call = {"id": parts[0].id, "type": "function", "function": function}
        result = {"role": "tool", "tool_call_id": parts[0].id, "content": "found"}
        return Answer(text, [{"role": "assistant", "content": text, "tool_calls": [call]}, result], True)


class Azure(Chat):
    def client(self, url, is_async):
        make, http = (
            (openai.AsyncAzureOpenAI, openai.DefaultAsyncHttpxClient)
            if is_async
            else (openai.AzureOpenAI, openai.DefaultHttpxClient)
        )
        options = {"api_key": "unused", "api_version": "2024-10-21", "max_retries": 0}
        return make(azure_endpoint=url, http_client=http(verify=TLS), **options)


class Responses(Chat):
    model = "gpt-5"

    def send(self, client, stream, history, tools, cap, **more):
        if tools:
            more["tools"] = [{"type": "function", "name": "search", "parameters": SCHEMA}]
        if cap:
            more["max_output_tokens"] = cap
        return client.responses.create(input=history, stream=stream, **more)

    def answer(self, pieces, stream):
        reply = pieces[-1].response if stream else pieces[0]
        calls = [item for item in reply.output if item.type == "function_call"]
        turns = [item.model_dump(exclude_none=True, warnings=False) for item in reply.output]
        turns += [{"type": "function_call_output", "call_id": c.call_id, "output": "found"} for c in calls]
        return Answer(reply.output_text, turns, bool(calls))


class Anthropic(Chat):
    model = "claude-sonnet-4-5"

    def client(self, url, is_async):
        make, http = (
            (anthropic.AsyncAnthropic, anthropic.DefaultAsyncHttpxClient)
            if is_async
            else (anthropic.Anthropic, anthropic.DefaultHttpxClient)
        )
        return make(base_url=url, api_key="unused", max_retries=0, timeout=60, http_client=http(verify=TLS))

    def send(self, client, stream, history, tools, cap, **more):
        if tools:
            more["tools"] = [{"name": "search", "input_schema": SCHEMA}]
        return client.messages.create(messages=history, stream=stream, max_tokens=cap or 8000, **more)

    def answer(self, pieces, stream):
        if stream:
            blocks = [piece.content_block for piece in pieces if piece.type == "content_block_start"]
            deltas = [piece.delta for piece in pieces if piece.type == "content_block_delta"]
        else:
            blocks = deltas = pieces[0].content
        text = "".join(getattr(delta, "text", "") for delta in deltas)
        uses = [block.model_dump(exclude_none=True) for block in blocks if block.type == "tool_use"]
        said = {"role": "assistant", "content": [{"type": "text", "text": text or "."}, *uses]}
        results = [{"type": "tool_result", "tool_use_id": use["id"], "content": "found"} for use in uses]
        return Answer(text, [said, user(results)] if uses else [said], bool(uses))


class Gemini:
    model = "gemini-2.5-flash"

    def user(self, text):
        return {"role": "user", "parts": [{"text": text}]}

    def client(self, url, is_async):
        quick = {"verify": TLS}
        options = {"base_url": url, "client_args": quick, "async_client_args": quick | {"ssl": TLS}}
        self.owner = genai.Client(api_key="unused", http_options=options)
        return self.owner.aio if is_async else self.owner

    def close(self, client):
        return client.close() if client is self.owner else client.aclose()

    def send(self, client, stream, history, tools, cap, model, **more):
        config = {"max_output_tokens": cap, "automatic_function_calling": {"disable": True}, **more}
        if tools:
            config["tools"] = [{"function_declarations": [{"name": "search", "parameters": SCHEMA}]}]
        generate = client.models.generate_content_stream if stream else client.models.generate_content
        return generate(model=model, contents=history, config=config)

    def answer(self, pieces, stream):
        parts = [part for piece in pieces for c in (piece.candidates or [])[:1] for part in c.content.parts]
        result = {"function_response": {"name": "search", "response": {"result": "found"}}}
        results = [result for part in parts if part.function_call]
        turns = [{"role": "model", "parts": parts}] + [{"role": "user", "parts": results}] * bool(results)
        return Answer("".join(part.text or "" for part in parts), turns, bool(results))


APIS = {"chat": Chat, "azure": Azure, "responses": Responses, "anthropic": Anthropic, "gemini": Gemini}


class Caller:
    """An agent that takes up to `turns` turns, and stops early at an answer if it has tools."""

    def __init__(self, api, mode="sync"):
        self.name, self.api = api, APIS[api]()
        self.is_async, self.stream = "async" in mode, "stream" in mode

    def run(self, budget, url, *, turns=1, tools=False, cap=None, question="Hello there", **more):
        """The outcome under `budget`; with None for a budget, the bare answer."""
        api, stream = self.api, self.stream
        history = [api.user(question)]
        client = api.client(url, self.is_async)
        more.setdefault("model", api.model)
        send = functools.partial(api.send, client, stream, history, tools, cap, **more)

        def goes_on(answer):
            history.extend(answer.turns if answer.called else [*answer.turns, api.user("Go on.")])
            return answer.called or not tools

        def agent():
            for _ in range(turns):
                answer = api.answer(list(send()) if stream else [send()], stream)
                if not goes_on(answer):
                    break
            return answer.text

        async def async_agent():
            for _ in range(turns):
                sent = await send()
                answer = api.answer([piece async for piece in sent] if stream else [sent], stream)
                if not goes_on(answer):
                    break
            return answer.text

        async def main():
            try:
                return await (budget.arun(async_agent) if budget else async_agent())
            finally:
                await api.close(client)

        if self.is_async:
            return asyncio.run(main())
        try:
            return budget.run(agent) if budget else agent()
        finally:
            api.close(client)


def callers(apis=tuple(APIS), modes=("sync", "stream", "async", "async-stream")):
    return pytest.mark.parametrize(
        "caller", [pytest.param(Caller(api, mode), id=f"{api}-{mode}") for api in apis for mode in modes]
    )


def assert_equals_bill(outcome, provider):
    usage, bill = outcome.usage, provider.bill
    assert not usage.estimated
    assert bill.tokens > 0
    assert (usage.model_calls, usage.input_tokens, usage.output_tokens, usage.usd) == (
        bill.calls,
        bill.input_tokens,
        bill.output_tokens,
        bill.usd,
    )
