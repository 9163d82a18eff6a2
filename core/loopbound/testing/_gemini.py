"""Gemini generateContent and streamGenerateContent."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ._bill import Usage
from ._framing import EVENTS
from ._output import Output
from ._prompt import Prompt, Turn, check_cap, check_history, role_of, text_of
from ._values import Json

FRAMING = EVENTS


def model_of(path: str) -> str:
    return path.rpartition("/")[2].partition(":")[0]


def _get(source: Json | None, name: str) -> Any:
    """Google's APIs take each field in camelCase or in snake_case."""
    source = source or {}
    return source.get(name, source.get(re.sub("([A-Z])", r"_\1", name).lower()))


def read(path: str, body: Json) -> Prompt:
    config = _get(body, "generationConfig")
    calling = _get(_get(body, "toolConfig"), "functionCallingConfig")
    allowed = _get(calling, "allowedFunctionNames")
    system = _get(body, "systemInstruction")
    turns = [Turn("system", text_of(system["parts"]))] if system else []
    return Prompt(
        model=model_of(path),
        stream=path.endswith(":streamGenerateContent"),
        cap=_get(config, "maxOutputTokens"),
        choices=_get(config, "candidateCount") or 1,
        turns=turns + [turn for content in body["contents"] for turn in _turns(content)],
        schemas={
            function["name"]: function.get("parameters") or _get(function, "parametersJsonSchema") or {}
            for tool in body.get("tools") or ()
            for function in _get(tool, "functionDeclarations") or ()
            if _get(calling, "mode") != "NONE" and (not allowed or function["name"] in allowed)
        },
        definitions=body.get("tools"),
    )


def _turns(content: Json) -> Iterator[Turn]:
    """Calls and results are paired by name, since ids are optional."""
    parts = content["parts"]
    results = [result for part in parts if (result := _get(part, "functionResponse"))]
    for result in results:
        yield Turn("tool", json.dumps(result.get("response")), answers=result["name"])
    if len(results) < len(parts):
        asked = [call for part in parts if (call := _get(part, "functionCall"))]
        calls = [(call["name"], call["name"] + json.dumps(call.get("args"))) for call in asked]
        yield Turn(role_of(content.get("role") or "user"), text_of(parts), calls)


def check(prompt: Prompt, body: Json) -> None:
    check_cap(prompt.cap, "maxOutputTokens")
    check_cap(prompt.choices, "candidateCount")
    check_history(prompt.turns, may_interrupt=("assistant",))


def error(status: int, message: str) -> Json:
    kind = "RESOURCE_EXHAUSTED" if status == 429 else "INTERNAL" if status >= 500 else "INVALID_ARGUMENT"
    return {"error": {"code": status, "message": message, "status": kind}}


def whole(output: Output, body: Json) -> Json:
    return _last(output, output.text)


def events(output: Output, body: Json) -> Iterator[Json | str]:
    so_far = output.reported and output.reported._replace(output=0, reasoning=0)
    *pieces, last = list(output.pieces()) or [""]
    for piece in pieces:
        yield _response(output, [{"text": piece}], {}, so_far)
    yield _last(output, last)


def _last(output: Output, text: str) -> Json:
    parts: list[Json] = [{"text": text}] if text or not output.calls else []
    parts += [
        {"functionCall": {"name": call.name, "args": json.loads(call.arguments)}} for call in output.calls
    ]
    return _response(
        output, parts, {"finishReason": "MAX_TOKENS" if output.truncated else "STOP"}, output.reported
    )


def _response(output: Output, parts: list[Json], ending: Json, usage: Usage | None) -> Json:
    content = {"role": "model", "parts": parts}
    return {
        "candidates": [{"index": index, "content": content} | ending for index in range(output.choices)],
        "modelVersion": output.model,
        "responseId": output.id,
    } | ({"usageMetadata": _usage(usage, output.tier)} if usage else {})


def _usage(usage: Usage, tier: str | None) -> Json:
    fields = {
        "promptTokenCount": usage.input,
        "cachedContentTokenCount": usage.cached,
        "candidatesTokenCount": usage.output - usage.reasoning,
        "thoughtsTokenCount": usage.reasoning,
        "totalTokenCount": usage.input + usage.output,
        "serviceTier": tier,
    }
    return {name: value for name, value in fields.items() if value}  # Google leaves zeros out
