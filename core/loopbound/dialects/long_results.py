"""Find and shorten the long texts among the tool results in a request, in any API's spelling."""

from collections.abc import Callable
from typing import Any

from loopbound.dialects.edits import edited, history, history_field
from loopbound.dialects.request import JsonRequest
from loopbound.dialects.shapes import obj
from loopbound.dialects.shown import is_the_model_s

_NOT_TEXT = frozenset({"data", "bytes", "url", "image_url", "file_data", "images", "encrypted_content"})
_GAP = "\n[Part of this result is left out.]\n"


def longest(request: JsonRequest) -> int:
    lengths = [0]
    _change_results(request, lambda text: lengths.append(len(text)))
    return max(lengths)


def shortened(request: JsonRequest, most: int) -> JsonRequest:
    """Keep the start and the end of each text that has more than `most` characters."""
    turns = _change_results(
        request, lambda text: text[: most * 3 // 4] + _GAP + text[-most // 4 :] if len(text) > most else text
    )
    return edited(request, {history_field(request): turns})


def _change_results(request: JsonRequest, change: Callable[[str], object]) -> list[Any]:
    """All that follows the model's first turn counts, since some agents give results as plain user turns."""

    def walk(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: item if name in _NOT_TEXT else walk(item) for name, item in value.items()}
        if isinstance(value, list):
            return [*map(walk, value)]
        return change(value) if isinstance(value, str) else value

    turns, has_spoken = [], request.prompt.continues
    for turn in history(request):
        is_the_models = is_the_model_s(obj(turn)) or obj(turn).get("type") == "reasoning"
        turns.append(walk(turn) if has_spoken and not is_the_models else turn)
        has_spoken |= is_the_models
    return turns
