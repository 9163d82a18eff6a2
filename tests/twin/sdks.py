"""An agent that is written by hand, on each vendor's own SDK."""

import asyncio
import contextlib
import inspect
import json
from dataclasses import replace

import anthropic
import openai
from google import genai

from loopbound import bounded_tool
from tests.twin.plan import ASIDE
from tests.twin.program import Driver
from tests.twin.world import data_url, in_base64

SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
GLANCE = "I will read only the start."
CLOCKS = ("created", "created_at", "completed_at", "sdk_http_response")


def given(**options):
    return {name: value for name, value in options.items() if value}


def as_url(picture):
    return picture if isinstance(picture, str) else data_url(picture)


class Chat:
    clients = openai.OpenAI, openai.AsyncOpenAI

    def user(self, text, pictures=()):
        parts = [{"type": "image_url", "image_url": {"url": as_url(each)}} for each in pictures]
        return {"role": "user", "content": [{"type": "text", "text": text}, *parts] if parts else text}

    def send(self, client, job, history):
        tools = [{"type": "function", "function": {"name": n, "parameters": SCHEMA}} for n in job.tool_names]
        options = given(tools=tools, max_completion_tokens=job.cap, stream=job.stream)
        if job.stream and job.pick(True, False):
            options["stream_options"] = {"include_usage": True}
        return client.chat.completions.create(model=job.model, messages=history, **options)

    def read(self, pieces):
        """The reply's text, its turns, and its calls as (id, name, arguments)."""
        said = [choice.get("delta") or choice.get("message", {}) for p in pieces for choice in p["choices"]]
        text, calls = "".join(each.get("content", "") for each in said), []
        for part in (part for each in said for part in each.get("tool_calls", ())):
            if "id" in part:
                calls.append({"id": part["id"], "type": "function", "function": dict(part["function"])})
            else:
                calls[-1]["function"]["arguments"] += part["function"]["arguments"]
        asked = [(c["id"], c["function"]["name"], json.loads(c["function"]["arguments"])) for c in calls]
        return text, [{"role": "assistant", "content": text, **given(tool_calls=calls)}], asked

    def results(self, results):
        return [{"role": "tool", "tool_call_id": key, "content": text} for key, _, text in results]


class Responses(Chat):
    def user(self, text, pictures=()):
        parts = [{"type": "input_image", "image_url": as_url(each)} for each in pictures]
        return {"role": "user", "content": [{"type": "input_text", "text": text}, *parts]}

    def send(self, client, job, history):
        tools = [{"type": "function", "name": name, "parameters": SCHEMA} for name in job.tool_names]
        options = given(tools=tools, max_output_tokens=job.cap, stream=job.stream)
        replies = [at for at, turn in enumerate(history) if "reply" in turn]
        if replies and job.pick(True, False):  # the server keeps the history
            options["previous_response_id"], history = history[replies[-1]]["reply"], history[replies[-1] :]
        return client.responses.create(
            model=job.model, input=[turn for turn in history if "reply" not in turn], **options
        )

    def read(self, pieces):
        reply = pieces[-1].get("response", pieces[-1])
        items = reply["output"]
        text = "".join(
            part["text"] for item in items if item["type"] == "message" for part in item["content"]
        )
        asked = [(i["call_id"], i["name"], json.loads(i["arguments"])) for i in items if "call_id" in i]
        return text, [*items, {"reply": reply["id"]}], asked

    def results(self, results):
        return [{"type": "function_call_output", "call_id": key, "output": text} for key, _, text in results]


class Messages:
    clients = anthropic.Anthropic, anthropic.AsyncAnthropic

    def user(self, text, pictures=()):
        sources = [{"type": "base64", "media_type": "image/png", "data": in_base64(p)} for p in pictures]
        parts = [{"type": "image", "source": source} for source in sources]
        return {"role": "user", "content": [*parts, {"type": "text", "text": text}]}

    def send(self, client, job, history):
        tools = [{"name": name, "input_schema": SCHEMA} for name in job.tool_names]
        options = given(tools=tools, stream=job.stream, max_tokens=job.cap or 64_000)
        if job.pick(True, False):
            options["system"] = [
                {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}
            ]
        if any(step.reply.reasoning_tokens >= 3000 for step in job.steps) and not job.cap:
            options["thinking"] = {"type": "enabled", "budget_tokens": 32_000}
        return client.messages.create(model=job.model, messages=history, timeout=60, **options)

    def read(self, pieces):
        blocks, arguments = list(pieces[0].get("content", ())), {}
        for piece in pieces:
            delta = piece.get("delta", {})
            if "content_block" in piece:
                blocks.append(dict(piece["content_block"]))
            elif "text" in delta:
                blocks[-1]["text"] += delta["text"]
            elif "partial_json" in delta:
                arguments[piece["index"]] = arguments.get(piece["index"], "") + delta["partial_json"]
        for at, text in arguments.items():
            blocks[at]["input"] = json.loads(text)
        asked = [(each["id"], each["name"], each["input"]) for each in blocks if each["type"] == "tool_use"]
        text = "".join(each.get("text", "") for each in blocks)
        return text, [{"role": "assistant", "content": blocks}], asked

    def results(self, results):
        parts = [{"type": "tool_result", "tool_use_id": key, "content": text} for key, _, text in results]
        return [{"role": "user", "content": parts}]


def gemini_client():
    return genai.Client(
        http_options={"retry_options": {"attempts": 3, "initial_delay": 0.001, "max_delay": 0.001}}
    )


class Gemini:
    clients = gemini_client, lambda: gemini_client().aio

    def user(self, text, pictures=()):
        parts = [{"inline_data": {"mime_type": "image/png", "data": each}} for each in pictures]
        return {"role": "user", "parts": [{"text": text}, *parts]}

    def send(self, client, job, history):
        functions = [{"name": name, "parameters": SCHEMA} for name in job.tool_names]
        config = given(max_output_tokens=job.cap, tools=functions and [{"function_declarations": functions}])
        generate = client.models.generate_content_stream if job.stream else client.models.generate_content
        return generate(model=job.model, contents=history, config=config)

    def read(self, pieces):
        parts = [part for piece in pieces for part in piece["candidates"][0]["content"]["parts"]]
        calls = [part["function_call"] for part in parts if "function_call" in part]
        asked = [(None, call["name"], call["args"]) for call in calls]
        return "".join(part.get("text", "") for part in parts), [{"role": "model", "parts": parts}], asked

    def results(self, results):
        parts = [{"function_response": {"name": n, "response": {"result": text}}} for _, n, text in results]
        return [{"role": "user", "parts": parts}]


APIS = {"chat": Chat(), "responses": Responses(), "anthropic": Messages(), "gemini": Gemini()}


def as_data(piece):
    def timeless(value):
        if isinstance(value, dict):
            return {name: timeless(each) for name, each in value.items() if name not in CLOCKS}
        return value

    return timeless(piece.model_dump(exclude_none=True, warnings=False))


def conversation(job, pictures):
    """The agent, with no I/O: it yields a history to send or calls to make, and is sent the results."""
    api, seen = APIS[job.api], []
    if job.api in ("chat", "responses") and job.pick(True, False, False):  # links, which nothing fetches
        pictures = [f"http://127.0.0.1/photo{number}.png" for number in range(len(pictures))]
    history = [api.user(job.prompt, pictures)]
    for follow_up in (*job.follow_ups, None):
        for _ in range(job.limit or 100):
            seen.append(pieces := [as_data(piece) for piece in (yield "send", history)])
            text, turns, asked = api.read(pieces)
            history += turns
            if not asked:
                break
            returned = yield "call", [(name, arguments["query"]) for _, name, arguments in asked]
            texts = [each[0] if isinstance(each, tuple) else each for each in returned]
            history += api.results([(*call[:2], text) for call, text in zip(asked, texts, strict=True)])
            if shown := [each[1] for each in returned if isinstance(each, tuple)]:
                history.append(api.user("The screen:", shown))
        history.append(api.user(follow_up))
    if job.stream and job.reader == "leaves":
        seen.append([as_data(piece) for piece in (yield "glance", [api.user(job.aside(GLANCE))])])
    yield "return", (text, seen)


def check_on(job, history):
    """A small plain request that a stream's reader makes, as a guardrail would."""
    return replace(job, stream=False, steps=()), [APIS[job.api].user(job.aside(f"Turn {len(history)}."))]


class ByHand(Driver):
    def with_picture(self, text, picture, api):
        return text, picture

    def streams_left(self, model):
        return [request for request in model.answered if f"{ASIDE} {GLANCE}" in request.text]

    def tools(self, desk, **options):
        wrap = desk.job.pick(bounded_tool, lambda tool: tool, bounded_tool)
        return {tool.__name__: wrap(tool) for tool in desk.tools(**options)}

    def run(self, desk, adapter):
        job, api, tools = desk.job, APIS[desk.job.api], self.tools(desk, may_be_async=False)

        def use(name, query):
            try:
                return tools[name](query)
            except Exception as error:
                return f"Error: {error}"

        agent, result = conversation(job, desk.pictures), None
        with api.clients[0]() as client:
            while True:
                match agent.send(result):
                    case "send", history:
                        sent = api.send(client, job, history)
                        result = [next(sent) if job.stream else sent]
                        if job.stream and job.reader == "asks":
                            api.send(client, *check_on(job, history))
                        result += sent if job.stream else ()
                    case "glance", history:
                        with contextlib.closing(api.send(client, job, history)) as sent:
                            result = [next(sent)]
                    case "call", calls:
                        result = [use(*call) for call in calls]
                    case "return", value:
                        return value

    async def arun(self, desk, adapter):
        job, api, tools = desk.job, APIS[desk.job.api], self.tools(desk)

        async def use(name, query):
            try:
                tool = tools[name]
                return await (
                    tool(query) if inspect.iscoroutinefunction(tool) else asyncio.to_thread(tool, query)
                )
            except Exception as error:
                return f"Error: {error}"

        agent, result = conversation(job, desk.pictures), None
        async with api.clients[1]() as client:
            while True:
                match agent.send(result):
                    case "send", history:
                        sent = await api.send(client, job, history)
                        result = [await anext(sent) if job.stream else sent]
                        if job.stream and job.reader == "asks":
                            await api.send(client, *check_on(job, history))
                        result += [piece async for piece in sent] if job.stream else ()
                    case "glance", history:
                        sent = await api.send(client, job, history)
                        result = [await anext(sent)]
                        await (sent.aclose() if job.api == "gemini" else sent.close())
                    case "call", calls:
                        result = await asyncio.gather(*(use(*call) for call in calls))
                    case "return", value:
                        return value


class OpenAI(ByHand):
    apis = ("chat", "responses")


class Anthropic(ByHand):
    apis = ("anthropic",)


class Google(ByHand):
    apis = ("gemini",)
