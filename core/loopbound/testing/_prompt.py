"""A request in neutral terms: its token count, and the checks that every API makes."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ._values import Json

BYTES_PER_TOKEN = 4
TOKENS_PER_MESSAGE = 3


class Rejected(Exception):
    """A request that a real provider would answer with 400."""


@dataclass
class Turn:
    """A message. `calls` holds (id, name and arguments); `answers` is the id that a tool result is for."""

    role: str
    text: str
    calls: list[tuple[str, str]] = field(default_factory=list)
    answers: str = ""


class Block(NamedTuple):
    """A piece of a prompt. `keep` is how long to cache up to its end. A new `setting` misses the cache."""

    text: str
    keep: str | None = None
    setting: object = None


@dataclass
class Prompt:
    """`blocks` is for an API that caches only where it is told to."""

    model: str = ""
    stream: bool = False
    cap: int | None = None
    choices: int = 1
    turns: list[Turn] = field(default_factory=list)
    schemas: dict[str, Json] = field(default_factory=dict)
    definitions: Any = None
    blocks: list[Block] | None = None

    @property
    def tokens(self) -> int:
        """Definitions of tools are paid for even when tools are off."""
        total = count_tokens(json.dumps(self.definitions, separators=(",", ":"))) if self.definitions else 0
        for turn in self.turns:
            total += TOKENS_PER_MESSAGE + count_tokens(turn.text + "".join(text for _, text in turn.calls))
        return total


def count_tokens(text: str) -> int:
    return -(-len(text.encode(errors="replace")) // BYTES_PER_TOKEN)


def text_of(content: Any) -> str:
    """The text of a string or of a list of parts. Images and files have none."""
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or "" for part in content or ())


def role_of(role: str) -> str:
    return {"developer": "system", "model": "assistant"}.get(role, role)


def usable(schemas: dict[str, Json], *, off: bool, only: str | None) -> dict[str, Json]:
    return {name: schema for name, schema in schemas.items() if not off and only in (None, name)}


def check_cap(cap: object, name: str, *, least: int = 1) -> None:
    if cap is not None and (type(cap) is not int or cap < least):
        raise Rejected(f"Invalid '{name}': expected an integer of at least {least}, got {cap!r}.")


def check_history(turns: list[Turn], *, may_interrupt: tuple[str, ...] = ()) -> None:
    """Each tool call needs one result, before any turn whose role is not in `may_interrupt`."""
    waiting: Counter[str] = Counter()
    for turn in turns:
        if turn.role == "tool":
            if not waiting[turn.answers]:
                raise Rejected(f"The tool result for {turn.answers!r} answers no preceding tool call.")
            waiting[turn.answers] -= 1
        elif turn.role not in may_interrupt:
            if waiting.total():
                break
            waiting.clear()
        waiting.update(call_id for call_id, _ in turn.calls)
    if waiting.total():
        raise Rejected(
            f"Each tool call must be followed by its result. No result for: {', '.join(+waiting)}."
        )
