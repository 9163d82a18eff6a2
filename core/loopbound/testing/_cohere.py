"""Cohere's chat, version 2."""

from collections.abc import Iterator

from . import _chat
from ._framing import NAMED_EVENTS
from ._output import Output, split
from ._prompt import Prompt, Rejected, check_cap, check_history
from ._values import Json

FRAMING = NAMED_EVENTS


def read(path: str, body: Json) -> Prompt:
    return _chat.read(path, body | {"tool_choice": body.get("tool_choice", "").lower()})


def check(prompt: Prompt, body: Json) -> None:
    for name in ("max_completion_tokens", "stream_options"):
        if name in body:
            raise Rejected(f"unknown field: parameter '{name}' is not a valid field")
    if body.get("tool_choice") not in (None, "NONE", "REQUIRED"):
        raise Rejected("invalid request: tool_choice must be NONE or REQUIRED")
    check_cap(prompt.cap, "max_tokens")
    check_history(prompt.turns)


def error(status: int, message: str) -> Json:
    return {"message": message}


def whole(output: Output, body: Json) -> Json:
    message: Json = {"role": "assistant", "content": [{"type": "text", "text": output.text}]}
    if output.calls:
        message["tool_calls"] = [_chat.tool_call(call) for call in output.calls]
    return {"id": output.id, "message": message} | _ending(output)


def events(output: Output, body: Json) -> Iterator[Json]:
    yield {"type": "message-start", "id": output.id, "delta": {"message": {"role": "assistant"}}}
    yield _delta("content-start", 0, content={"type": "text", "text": ""})
    for piece in output.pieces():
        yield _delta("content-delta", 0, content={"text": piece})
    yield {"type": "content-end", "index": 0}
    for index, call in enumerate(output.calls):
        yield _delta("tool-call-start", index, tool_calls=_chat.tool_call(call._replace(arguments="")))
        for piece in split(call.arguments, output.chunks or 2):
            yield _delta("tool-call-delta", index, tool_calls={"function": {"arguments": piece}})
        yield {"type": "tool-call-end", "index": index}
    yield {"type": "message-end", "delta": _ending(output)}


def _delta(kind: str, index: int, **message: Json) -> Json:
    return {"type": kind, "index": index, "delta": {"message": message}}


def _ending(output: Output) -> Json:
    ending: Json = {
        "finish_reason": "MAX_TOKENS" if output.truncated else "TOOL_CALL" if output.calls else "COMPLETE"
    }
    if usage := output.reported:
        counts = {"input_tokens": usage.input, "output_tokens": usage.output}
        ending["usage"] = {"billed_units": counts, "tokens": counts}
    return ending
