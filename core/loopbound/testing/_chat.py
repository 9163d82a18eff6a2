"""OpenAI Chat Completions, also as Azure serves it."""

import re
import time
from collections.abc import Iterator

from ._bill import Usage
from ._framing import EVENTS
from ._output import Call, Output, split
from ._prompt import Prompt, Rejected, Turn, check_cap, check_history, role_of, text_of, usable
from ._values import Json

FRAMING = EVENTS


def model_of(path: str, body: Json) -> str:
    deployment = re.search(r"/deployments/([^/]+)/", path)
    return str(body.get("model") or (deployment[1] if deployment else ""))


def read(path: str, body: Json) -> Prompt:
    functions = [tool["function"] for tool in body.get("tools") or () if "function" in tool]
    choice = body.get("tool_choice")
    return Prompt(
        model=model_of(path, body),
        stream=bool(body.get("stream")),
        cap=body.get("max_tokens")
        if body.get("max_completion_tokens") is None
        else body["max_completion_tokens"],
        choices=body.get("n") or 1,
        turns=[_turn(message) for message in body["messages"]],
        schemas=usable(
            {function["name"]: function.get("parameters") or {} for function in functions},
            off=choice == "none",
            only=choice.get("function", {}).get("name") if isinstance(choice, dict) else None,
        ),
        definitions=body.get("tools"),
    )


def _turn(message: Json) -> Turn:
    calls = [
        (call["id"], call["function"]["name"] + call["function"]["arguments"])
        for call in message.get("tool_calls") or ()
    ]
    return Turn(
        role_of(message["role"]), text_of(message.get("content")), calls, message.get("tool_call_id", "")
    )


def check(prompt: Prompt, body: Json) -> None:
    for name in ("max_tokens", "max_completion_tokens", "n"):
        check_cap(body.get(name), name)
    if body.get("max_tokens") is not None:
        if body.get("max_completion_tokens") is not None:
            raise Rejected("'max_tokens' and 'max_completion_tokens' cannot both be set.")
        if re.match(r"o\d|gpt-5", prompt.model.rpartition("/")[2]):
            raise Rejected("'max_tokens' is not supported with this model. Use 'max_completion_tokens'.")
    if body.get("stream_options") and not prompt.stream:
        raise Rejected("'stream_options' is only allowed when 'stream' is true.")
    if body.get("tool_choice") and not body.get("tools"):
        raise Rejected("'tool_choice' is only allowed when 'tools' are specified.")
    check_history(prompt.turns)


def error(status: int, message: str) -> Json:
    kind = (
        "rate_limit_error" if status == 429 else "server_error" if status >= 500 else "invalid_request_error"
    )
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def whole(output: Output, body: Json) -> Json:
    message: Json = {
        "role": "assistant",
        "content": output.text or (None if output.calls else ""),
        "refusal": None,
    }
    if output.calls:
        message["tool_calls"] = [tool_call(call) for call in output.calls]
    choices = [
        {"index": index, "message": message, "logprobs": None, "finish_reason": _finish(output)}
        for index in range(output.choices)
    ]
    usage = {"usage": _usage(output.reported)} if output.reported else {}
    return _head(output, "chat.completion") | {"choices": choices} | usage


def events(output: Output, body: Json) -> Iterator[Json | str]:
    asked = (body.get("stream_options") or {}).get("include_usage")
    head = _head(output, "chat.completion.chunk")
    for delta in _deltas(output):
        for index in range(output.choices):
            choice = {"index": index, "delta": delta, "finish_reason": None if delta else _finish(output)}
            yield head | {"choices": [choice]} | ({"usage": None} if asked else {})
    if asked and output.reported:
        yield head | {"choices": [], "usage": _usage(output.reported)}
    yield "[DONE]"


def _deltas(output: Output) -> Iterator[Json]:
    yield {"role": "assistant", "content": None if output.calls and not output.text else ""}
    for piece in output.pieces():
        yield {"content": piece}
    for index, call in enumerate(output.calls):
        yield {"tool_calls": [{"index": index} | tool_call(call._replace(arguments=""))]}
        for piece in split(call.arguments, output.chunks or 2):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
    yield {}


def _head(output: Output, kind: str) -> Json:
    return {
        "id": f"chatcmpl-{output.id}",
        "object": kind,
        "created": int(time.time()),
        "model": output.model,
        "service_tier": output.tier or "default",
    }


def tool_call(call: Call) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def _finish(output: Output) -> str:
    return "length" if output.truncated else "tool_calls" if output.calls else "stop"


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
        "prompt_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": usage.written},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
    }
