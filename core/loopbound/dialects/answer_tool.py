"""The tool through which an agent gives a structured answer, and how each API is made to call it."""

import re
from collections.abc import Callable
from typing import NamedTuple

from loopbound.dialects.edits import edited
from loopbound.dialects.gemini import field, spelling
from loopbound.dialects.request import JsonRequest
from loopbound.dialects.shapes import Json, obj, objects, string

_SURELY = re.compile(r"structured_?output|final_(result|answer|output)|set_model_response", re.IGNORECASE)
_LIKELY = re.compile(r"^(final|submit|finish|done|respond|answer)", re.IGNORECASE)


class _Offer(NamedTuple):
    names: list[str]
    """The tools that the model may call."""
    must_call: bool
    only: Callable[[str], Json]
    """The changes that make it call one of them."""


def keeping_answer_tool(request: JsonRequest) -> tuple[JsonRequest, str] | None:
    """The request made to call its answer tool, and that tool's name. None if the answer is text.

    An agent that must call a tool can end only through one, and frameworks list that one last.
    """
    if not ((read := _READERS.get(request.api)) and (offer := read(request.data)).names):
        return None
    name = next(filter(_SURELY.match, offer.names), None)
    if offer.must_call:
        name = name or next(filter(_LIKELY.match, reversed(offer.names)), offer.names[-1])
    elif _is_thinking(request):  # Claude cannot be made to call a tool then
        return None
    if not name:
        return None
    return (request if offer.must_call and len(offer.names) == 1 else edited(request, offer.only(name))), name


def _is_thinking(request: JsonRequest) -> bool:
    fields = obj(request.data.get("additionalModelRequestFields")) or request.data
    return obj(fields.get("thinking")).get("type") not in (None, "disabled")


def _names(tools: object, inside: str = "") -> list[str]:
    named = [obj(tool.get(inside)) if inside else tool for tool in objects(tools)]
    return [name for tool in named if (name := string(tool.get("name")))]


def _openai(data: Json, inside: str = "") -> _Offer:
    def only(name: str) -> Json:
        return {
            "tool_choice": {"type": "function"} | ({inside: {"name": name}} if inside else {"name": name})
        }

    choice = data.get("tool_choice")
    chosen = _names([choice], inside)
    names = [] if choice == "none" else chosen or _names(data.get("tools"), inside)
    return _Offer(names, bool(chosen) or choice in ("required", "any"), only)


def _anthropic(data: Json) -> _Offer:
    choice = obj(data.get("tool_choice"))
    names = [] if choice.get("type") == "none" else _names([choice]) or _names(data.get("tools"))
    must_call = choice.get("type") in ("any", "tool")
    return _Offer(names, must_call, lambda name: {"tool_choice": choice | {"type": "tool", "name": name}})


def _converse(data: Json) -> _Offer:
    config = obj(data.get("toolConfig"))
    choice = obj(config.get("toolChoice"))
    names = _names([choice], "tool") or _names(config.get("tools"), "toolSpec")
    must_call = "any" in choice or "tool" in choice
    return _Offer(
        names, must_call, lambda name: {"toolConfig": config | {"toolChoice": {"tool": {"name": name}}}}
    )


def _gemini(data: Json) -> _Offer:
    def only(name: str) -> Json:
        calling = {"mode": "ANY", "allowedFunctionNames": [name]}
        return {spelling(data, "toolConfig"): config | {spelling(config, "functionCallingConfig"): calling}}

    config = obj(field(data, "toolConfig"))
    calling = obj(field(config, "functionCallingConfig"))
    allowed, mode = field(calling, "allowedFunctionNames"), string(calling.get("mode")).upper()
    names = [
        name for tool in objects(data.get("tools")) for name in _names(field(tool, "functionDeclarations"))
    ]
    if isinstance(allowed, list) and allowed:
        names = [name for name in names if name in allowed]
    return _Offer([] if mode == "NONE" else names, mode == "ANY", only)


_READERS: dict[str, Callable[[Json], _Offer]] = {
    "chat": lambda data: _openai(data, "function"),
    "responses": _openai,
    "anthropic": _anthropic,
    "converse": _converse,
    "gemini": _gemini,
}
