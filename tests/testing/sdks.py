"""One way to ask a question through each vendor's SDK, plain or streamed."""

import json
from typing import NamedTuple

import anthropic
import openai
from google import genai

SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
QUESTION = [{"role": "user", "content": "Hello there"}]
ERRORS = (openai.APIStatusError, anthropic.APIStatusError, genai.errors.APIError)


class Seen(NamedTuple):
    text: str
    calls: list
    truncated: bool
    usage: tuple
    history: list  # the conversation with this reply in it
    results: list  # the messages that answer its calls


def chat(stream, cap=None, tools=False, off=False, history=None):
    history = history or QUESTION
    options = {"model": "gpt-4o", "messages": history, "max_completion_tokens": cap}
    if tools:
        options["tools"] = [{"type": "function", "function": {"name": "search", "parameters": SCHEMA}}]
        options["tool_choice"] = "none" if off else "auto"
    with openai.OpenAI() as client:
        if stream:
            with client.chat.completions.stream(**options, stream_options={"include_usage": True}) as events:
                reply = events.until_done().current_completion_snapshot
        else:
            reply = client.chat.completions.create(**options)
    message = reply.choices[0].message
    calls = message.tool_calls or []
    return Seen(
        message.content or "",
        [(call.function.name, json.loads(call.function.arguments)) for call in calls],
        reply.choices[0].finish_reason == "length",
        (reply.usage.prompt_tokens, reply.usage.completion_tokens),
        [*history, message.model_dump(exclude_none=True)],
        [{"role": "tool", "tool_call_id": call.id, "content": "found"} for call in calls],
    )


def responses(stream, cap=None, tools=False, off=False, history=None):
    history = history or QUESTION
    options = {"model": "gpt-5", "input": history, "max_output_tokens": cap}
    if tools:
        options["tools"] = [{"type": "function", "name": "search", "parameters": SCHEMA, "strict": False}]
        options["tool_choice"] = "none" if off else "auto"
    with openai.OpenAI() as client:
        if stream:
            with client.responses.stream(**options) as streamed:
                events = list(streamed)
            reply = events[-1].response
            assert events[-1].type == f"response.{reply.status}"
            text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
        else:
            reply = client.responses.create(**options)
            text = reply.output_text
    calls = [item for item in reply.output if item.type == "function_call"]
    return Seen(
        text,
        [(call.name, json.loads(call.arguments)) for call in calls],
        reply.status == "incomplete",
        (reply.usage.input_tokens, reply.usage.output_tokens),
        [*history, *(item.model_dump(exclude_none=True, warnings=False) for item in reply.output)],
        [{"type": "function_call_output", "call_id": call.call_id, "output": "found"} for call in calls],
    )


def messages(stream, cap=None, tools=False, off=False, history=None):
    history = history or QUESTION
    options = {"model": "claude-haiku-4-5", "messages": history, "max_tokens": cap or 1000, "timeout": 30}
    if tools:
        options["tools"] = [{"name": "search", "input_schema": SCHEMA}]
        options["tool_choice"] = {"type": "none" if off else "auto"}
    with anthropic.Anthropic() as client:
        if stream:
            with client.messages.stream(**options) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(**options)
    calls = [block for block in reply.content if block.type == "tool_use"]
    usage = reply.usage
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "found"} for call in calls]
    return Seen(
        "".join(block.text for block in reply.content if block.type == "text"),
        [(call.name, call.input) for call in calls],
        reply.stop_reason == "max_tokens",
        (
            usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens,
            usage.output_tokens,
        ),
        [*history, {"role": "assistant", "content": reply.content}],
        [{"role": "user", "content": results}],
    )


def gemini(stream, cap=None, tools=False, off=False, history=None):
    history = history or [{"role": "user", "parts": [{"text": "Hello there"}]}]
    config = {"max_output_tokens": cap, "automatic_function_calling": {"disable": True}}
    if tools:
        config["tools"] = [{"function_declarations": [{"name": "search", "parameters": SCHEMA}]}]
        config["tool_config"] = {"function_calling_config": {"mode": "NONE" if off else "AUTO"}}
    options = {"model": "gemini-2.5-flash", "contents": history, "config": config}
    with genai.Client() as client:
        models = client.models
        chunks = (
            list(models.generate_content_stream(**options))
            if stream
            else [models.generate_content(**options)]
        )
    parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
    calls = [part.function_call for part in parts if part.function_call]
    usage = chunks[-1].usage_metadata
    results = [{"function_response": {"name": call.name, "response": {"result": "found"}}} for call in calls]
    return Seen(
        "".join(part.text or "" for part in parts),
        [(call.name, call.args) for call in calls],
        chunks[-1].candidates[0].finish_reason == "MAX_TOKENS",
        (usage.prompt_token_count, usage.candidates_token_count + (usage.thoughts_token_count or 0)),
        [*history, {"role": "model", "parts": parts}],
        [{"role": "user", "parts": results}],
    )
