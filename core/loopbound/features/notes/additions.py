"""The turns that loopbound has added to conversations, and where each belongs in a later request."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from loopbound.values.fingerprints import fingerprint

_MOST_KEPT = 1024
_MOVING = frozenset({"cache_control", "prompt_cache_breakpoint"})


class Addition(NamedTuple):
    place: int
    """How many turns came before it when it was last sent."""
    follows: str
    """A hash of the two turns before it."""
    text: str
    topic: str = ""
    """The same for notes that say the same thing."""


class Additions:
    """The caller serialises its calls."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self.kept: list[Addition] = []

    def add(self, history: Sequence[Any], text: str, topic: str = "") -> Addition:
        """Note a turn that is appended to this history."""
        new = Addition(len(history), _Marks(history, self._key).before(len(history)), text, topic)
        self.kept = [*(each for each in self.kept[1 - _MOST_KEPT :] if each != new), new]
        return new

    def withdraw(self, addition: Addition) -> None:
        self.kept = [each for each in self.kept if each[1:] != addition[1:]]

    def found_in(self, history: Sequence[Any]) -> list[Addition]:
        """Those that belong in this history, oldest first. Trimming moves one to an earlier place."""
        marks, found = _Marks(history, self._key), []
        for at, addition in enumerate(self.kept):
            if place := marks.place_of(addition):
                self.kept[at] = addition._replace(place=place)
                found.append(self.kept[at])
        return found


class _Marks:
    """Hashes each turn at most once, and only if it is looked at."""

    def __init__(self, history: Sequence[Any], key: bytes) -> None:
        self._history, self._key = history, key
        self._hashes = {-1: ""}

    def place_of(self, addition: Addition) -> int:
        """Zero if it has none."""
        if addition.place <= len(self._history) and self.before(addition.place) == addition.follows:
            return addition.place
        return max(
            (each for each in self._places.get(addition.follows, ()) if each < addition.place), default=0
        )

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place in range(1, len(self._history) + 1):
            places.setdefault(self.before(place), []).append(place)
        return places

    def before(self, place: int) -> str:
        for at in (place - 2, place - 1):
            if at not in self._hashes:
                self._hashes[at] = (
                    fingerprint("", _settled(self._history[at]), key=self._key) if at >= 0 else ""
                )
        return self._hashes[place - 2] + self._hashes[place - 1]


def _settled(value: Any) -> Any:
    """A turn less its cache marks, which move on with each request, and may turn its text into a block."""
    if isinstance(value, dict):
        return {name: _settled(item) for name, item in value.items() if name not in _MOVING}
    if not isinstance(value, list):
        return value
    blocks = [_settled(item) for item in value if not (isinstance(item, dict) and "cachePoint" in item)]
    is_text = len(blocks) == 1 and isinstance(blocks[0], dict) and blocks[0].keys() == {"type", "text"}
    return blocks[0]["text"] if is_text else blocks
