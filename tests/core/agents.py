"""The small programs that users put under a budget."""

import asyncio
import contextlib
import json

import openai

from loopbound import bounded_tool

HI = [{"role": "user", "content": "Hi"}]


def ask(client, **options):
    reply = client.chat.completions.create(**{"model": "gpt-4o", "messages": HI, **options})
    if options.get("stream"):
        return "".join(chunk.choices[0].delta.content or "" for chunk in reply)
    return reply.choices[0].message.content


async def aask(client, **options):
    reply = await client.chat.completions.create(**{"model": "gpt-4o", "messages": HI, **options})
    if options.get("stream"):
        return "".join([chunk.choices[0].delta.content or "" async for chunk in reply])
    return reply.choices[0].message.content


def forever(call):
    """A loop that swallows every error."""

    def loop():
        while True:
            with contextlib.suppress(Exception):
                call()

    return loop


def aforever(call):
    async def loop():
        while True:
            with contextlib.suppress(Exception):
                await call()

    return loop


def run_async(budget, fn, **options):
    return asyncio.run(budget.arun(fn, **options))


def schema(name):
    parameters = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def search(query: str) -> str:
    return f"found {query}"


def tool_loop(tool=search, messages=None, **options):
    """A hand-written agent with one governed tool."""
    client, bounded = openai.OpenAI(), bounded_tool(tool, "search", **options)
    messages = list(HI) if messages is None else messages

    def loop():
        while True:
            reply = client.chat.completions.create(
                model="gpt-4o", messages=messages, tools=[schema("search")]
            )
            message = reply.choices[0].message
            messages.append(message.model_dump(exclude_none=True))
            if not message.tool_calls:
                return message.content
            for call in message.tool_calls:
                result = bounded(**json.loads(call.function.arguments))
                content = result if isinstance(result, str) else json.dumps(result)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": content})

    return loop
