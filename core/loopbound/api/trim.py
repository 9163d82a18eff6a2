"""Shorten an OpenAI or Anthropic history without breaking it."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

_GAP = "[Earlier turns were left out to save space.]"


def trim_messages(
    messages: Sequence[Any],
    max_tokens: int,
    *,
    token_counter: Callable[[Any], int] | None = None,
    marker: str = _GAP,
) -> list[Any]:
    """Return a new list that fits in `max_tokens`, by leaving out the oldest turns.

    A tool call is never parted from its result. System messages, the first and the latest thing the user
    said, and the last turn are always kept, even if they alone do not fit.

    Args:
        messages: OpenAI Chat messages, Responses items or Anthropic messages, as dicts or SDK objects.
        max_tokens: The most that the list may count.
        token_counter: Counts one message. The default, its bytes as JSON, is never too low for text.
        marker: The text of the user turn that stands in each gap.
    """
    if isinstance(messages, (str, bytes, Mapping)):
        raise TypeError(f"messages must be a list of messages, not {type(messages).__name__}")
    if max_tokens < 0:
        raise ValueError(f"max_tokens must be 0 or more, not {max_tokens}")
    count = token_counter or _bytes
    turns = _turns(messages)
    sizes = [sum(map(count, turn)) for turn in turns]
    if sum(sizes) <= max_tokens:
        return list(messages)

    gap = {"role": "user", "content": marker}
    gap_size = count(gap)
    kept = _always_kept(turns, marker)
    opens_gap = [not keep and (i == 0 or kept[i - 1]) for i, keep in enumerate(kept)]
    total = sum(size for size, keep in zip(sizes, kept, strict=True) if keep) + gap_size * sum(opens_gap)
    for i in reversed(range(len(turns))):
        if not kept[i]:
            total += sizes[i] - gap_size * opens_gap[i]
            if total > max_tokens:
                break
            kept[i] = True

    trimmed: list[Any] = []
    for turn, keep, opens in zip(turns, kept, opens_gap, strict=True):
        if keep:
            trimmed += turn
        elif opens:
            trimmed.append(dict(gap))
    return trimmed


def _always_kept(turns: list[list[Any]], marker: str) -> list[bool]:
    kept = [any(_get(message, "role") in ("system", "developer") for message in turn) for turn in turns]
    said = [
        i
        for i, (first, *_) in enumerate(turns)
        if _get(first, "role") == "user" and _get(first, "content") != marker
    ]
    for i in (*said[:1], *said[-1:], -1):
        kept[i] = True
    return kept


def _turns(messages: Sequence[Any]) -> list[list[Any]]:
    """Split a history at the places where it can be cut."""
    asked_at: dict[object, int] = {}
    answered_at: dict[int, int] = {}
    for i, message in enumerate(messages):
        if _get(message, "role") is None and _get(message, "type") is None and _get(message, "id") is None:
            raise ValueError(f"messages[{i}] is no OpenAI or Anthropic message: it has no role and no type")
        for call_id, is_result in _call_ids(message):
            if not is_result:
                asked_at[call_id] = i
            elif call_id in asked_at:
                answered_at[asked_at[call_id]] = i

    turns: list[list[Any]] = []
    open_until = -1
    for i, message in enumerate(messages):
        if i and (i <= open_until or _is_result(message) or _one_reply(messages[i - 1], message)):
            turns[-1].append(message)
        else:
            turns.append([message])
        open_until = max(open_until, answered_at.get(i, -1))
    return turns


def _call_ids(message: Any) -> Iterator[tuple[object, bool]]:
    """Yield the id of each call and each result in a message, and whether it is a result."""
    if call_id := _get(message, "call_id") or _get(message, "tool_call_id"):
        yield call_id, _is_result(message)
    for call in _get(message, "tool_calls") or ():
        yield _get(call, "id"), False
    content = _get(message, "content")
    for block in content if isinstance(content, (list, tuple)) else ():
        if call_id := _get(block, "tool_use_id"):
            yield call_id, True
        elif call_id := _get(block, "id"):
            yield call_id, False


def _is_result(message: Any) -> bool:
    kind = _get(message, "type") or ""
    return _get(message, "role") in ("tool", "function") or kind.endswith(("_output", "_response"))


def _one_reply(earlier: Any, later: Any) -> bool:
    """Responses spreads a reply over items, and rejects a reasoning item without the ones after it."""
    roles = _get(earlier, "role"), _get(later, "role")
    return not _is_result(earlier) and roles in ((None, None), (None, "assistant"), ("assistant", None))


def _get(item: Any, name: str) -> Any:
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def _bytes(message: Any) -> int:
    return len(json.dumps(message, ensure_ascii=False, default=_plain).encode("utf-8", "surrogatepass"))


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_unset=True)
    return dict(value) if isinstance(value, Mapping) else str(value)
