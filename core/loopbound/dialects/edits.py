"""Changes that make a request another request, which is then sized and sent like any other."""

from collections.abc import Collection, Sequence
from copy import copy
from typing import Any

from loopbound.dialects.request import DROP, JsonRequest
from loopbound.dialects.shapes import Json, dump, obj, objects, string
from loopbound.dialects.shown import HISTORY_FIELDS

_SIGNED = ("thinking", "redacted_thinking")


def edited(request: JsonRequest, changes: Json, path: str | None = None) -> JsonRequest:
    data = {name: value for name, value in (request.data | changes).items() if value is not DROP}
    return type(request)(dump(data), data, request.prompt.host, path or request.path, False)


def history_field(request: JsonRequest) -> str:
    return next((name for name in HISTORY_FIELDS if name in request.data), "")


def history(request: JsonRequest) -> list[Any]:
    turns = request.data.get(history_field(request))
    if isinstance(turns, str):
        return [{"role": "user", "content": turns}]
    return turns if isinstance(turns, list) else [turns] * bool(turns)


def with_turns(request: JsonRequest, added: Sequence[tuple[int, str]]) -> JsonRequest:
    """Put each text after so many turns of the history, just as `rewrite` would have appended it there."""
    name, turns = history_field(request), history(request)
    shorter, result, start = copy(request), list[Any](), 0
    for place, text in sorted(added, key=lambda pair: pair[0]):
        result, start = result + turns[start:place], place
        shorter.data = request.data | {name: result}
        result = shorter.changes(None, text, False).get(name, result)
    return edited(request, {name: result + turns[start:]})


def with_model(request: JsonRequest, model: str, most_tokens: int) -> JsonRequest:
    """Name another model, in the body or the path, and lower the request's own cap to that model's most."""
    own = request.prompt
    changes = copy(request).changes(most_tokens, None, False) if (own.cap or 0) > most_tokens else {}
    changes.pop("stream_options", None)
    if request.data.get("model"):
        changes["model"] = model
    # Azure goes by the deployment in the path, whatever model the body names.
    before, found, after = request.path.partition("/deployments/")
    if found:
        return edited(request, changes, f"{before}{found}{model}/{after.partition('/')[2]}")
    before, found, after = request.path.rpartition(f"/{own.model}")
    return edited(request, changes, f"{before}/{model}{after}" if found else None)


def _signature(block: object) -> str:
    block = obj(block)
    if block.get("type") in _SIGNED:
        return string(block.get("signature") or block.get("data"))
    return string(obj(obj(block.get("reasoningContent")).get("reasoningText")).get("signature"))


def signatures(request: JsonRequest) -> set[str]:
    """Of Claude's thinking in the history."""
    blocks = [block for turn in objects(history(request)) for block in objects(turn.get("content"))]
    return set(map(_signature, blocks)) - {""}


def without_thinking(request: JsonRequest, unwanted: Collection[str]) -> JsonRequest:
    """Leave out the thinking with these signatures, unless it is all that its turn has."""
    turns = []
    for turn in history(request):
        kept = [block for block in objects(obj(turn).get("content")) if _signature(block) not in unwanted]
        turns.append(turn | {"content": kept} if kept else turn)
    return edited(request, {history_field(request): turns})
