"""Ollama's own chat and generate."""

import json
from collections.abc import Iterator

from ._framing import LINES
from ._output import Output
from ._prompt import Prompt, Turn
from ._values import Json

FRAMING = LINES


def read(path: str, body: Json) -> Prompt:
    cap = (body.get("options") or {}).get("num_predict")
    messages = body.get("messages") or [{"role": "user", "content": body["prompt"]}]
    functions = [tool["function"] for tool in body.get("tools") or ()]
    return Prompt(
        model=body["model"],
        stream=body.get("stream") is not False,
        cap=cap if cap and cap > 0 else None,
        turns=[_turn(message) for message in messages],
        schemas={function["name"]: function.get("parameters") or {} for function in functions},
        definitions=body.get("tools"),
    )


def _turn(message: Json) -> Turn:
    calls = [("", json.dumps(call["function"])) for call in message.get("tool_calls") or ()]
    return Turn(message["role"], message.get("content") or "", calls)


def check(prompt: Prompt, body: Json) -> None:
    """Ollama takes any history and any cap."""


def error(status: int, message: str) -> Json:
    return {"error": message}


def whole(output: Output, body: Json) -> Json:
    return _last(output, body, output.text)


def events(output: Output, body: Json) -> Iterator[Json]:
    for piece in output.pieces():
        yield _chunk(output, body, piece)
    yield _last(output, body, "")


def _chunk(output: Output, body: Json, text: str) -> Json:
    said: Json = (
        {"message": {"role": "assistant", "content": text}} if "messages" in body else {"response": text}
    )
    return {"model": output.model, "created_at": "2026-01-01T00:00:00Z", "done": False} | said


def _last(output: Output, body: Json, text: str) -> Json:
    last: Json = _chunk(output, body, text) | {
        "done": True,
        "done_reason": "length" if output.truncated else "stop",
    }
    if output.calls:
        last["message"]["tool_calls"] = [
            {"function": {"name": call.name, "arguments": json.loads(call.arguments)}}
            for call in output.calls
        ]
    if usage := output.reported:
        last |= {"prompt_eval_count": usage.input, "eval_count": usage.output}
    return last
