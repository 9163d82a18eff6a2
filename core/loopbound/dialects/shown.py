"""What a request shows its model that may not have been there before, in any API's spelling."""

from loopbound.dialects.shapes import Json, obj, string

HISTORY_FIELDS = ("messages", "input", "contents")
_SYSTEM_FIELDS = ("system", "instructions", "systemInstruction", "system_instruction")
_OTHER_FIELDS = ("prompt", "images", "message", "inputText")
_NOT_SHOWN = frozenset({"id", "type", "role", "name", "cache_control", "cachePoint"})
_RESULTS = frozenset({"toolResult", "response"})
"""Bedrock's and Gemini's. Media that Gemini is given beside a `response` is kept."""


def shown_texts(data: Json) -> list[str]:
    """The text and inline media of the instructions, and of the turns since the model last spoke.

    Tool results are left out, since `ModelRequest.results` pairs those with their calls.
    """
    parts = [data[name] for name in _SYSTEM_FIELDS + _OTHER_FIELDS if name in data]
    history: object = next((data[name] for name in HISTORY_FIELDS if name in data), [])
    turns = history if isinstance(history, list) else [history]
    for turn in reversed(turns):
        if is_the_model_s(obj(turn)):
            parts += [first for first in turns[:1] if obj(first).get("role") in ("system", "developer")]
            break
        parts.append(turn)
    texts = []
    while parts:
        part = parts.pop()
        if isinstance(part, str):
            texts.append(part)
        elif isinstance(part, list):
            parts += part
        elif isinstance(part, dict) and not _is_result(part):
            parts += [
                value for name, value in part.items() if name not in _NOT_SHOWN and name not in _RESULTS
            ]
    return texts


def is_the_model_s(turn: Json) -> bool:
    kind = string(turn.get("type"))
    return turn.get("role") in ("assistant", "model") or kind.endswith(("_call", "model_output"))


def _is_result(part: Json) -> bool:
    kind = string(part.get("type"))
    return part.get("role") in ("tool", "function") or kind.endswith(("_result", "_call_output"))
