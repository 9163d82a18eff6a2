"""Tell whether a text has a line that the run has not seen, in a request or in a reply."""

import re
from collections.abc import Iterable

from loopbound.features.loops.progress import remember
from loopbound.features.loops.volatile import steady_text

_TEXTS_KEPT, _LINES_KEPT = 64, 4096
_VIEWERS_KEPT = 64
_LONGEST_CHANGE = 4000
"""More new characters than this are news, whatever timestamps or ids they hold."""
_LINK = re.compile(r"\w+://\S+")
"""The ids in a picture's or a file's address are all that tells it from the last one."""


class News:
    """It goes by lines, since a router's prompt holds the whole history in one text. It is not saved."""

    def __init__(self) -> None:
        self._texts: dict[int, None] = {}
        self._shown_in: dict[int, tuple[int, ...]] = {}
        """For a text that no model of the run wrote, the conversations that were shown it."""
        self._lines: set[int] = set()

    def is_in(self, texts: Iterable[str]) -> bool:
        """Look, and remember nothing."""
        return any(self._unseen(text)[0] for text in texts)

    def add(self, texts: Iterable[str]) -> bool:
        """Remember these, and return whether they held news."""
        found = False
        for text in texts:
            is_new, lines = self._unseen(text)
            found |= is_new
            remember(self._texts, hash(text), None, _TEXTS_KEPT)
            if lines and len(self._lines) > _LINES_KEPT:
                self._lines = set(map(hash, text.splitlines()))
            self._lines.update(map(hash, lines))
        return found

    def is_new_to(self, conversation: int, texts: Iterable[str]) -> bool:
        """Whether only other conversations were shown one of these, as when two agents visit one page."""
        seen_by = (self._shown_in.get(hash(text)) for text in texts)
        return any(others and conversation not in others for others in seen_by)

    def show(self, conversation: int, texts: Iterable[str]) -> None:
        """Note who is shown these. Call it before `add`, which also takes replies."""
        for key in map(hash, texts):
            if key in self._shown_in or key not in self._texts:
                others = [each for each in self._shown_in.get(key, ()) if each != conversation]
                remember(self._shown_in, key, (*others[-_VIEWERS_KEPT:], conversation), _TEXTS_KEPT)

    def _unseen(self, text: str) -> tuple[bool, list[str]]:
        """Whether the text has news, and its lines to remember."""
        if hash(text) in self._texts:
            return False, []
        lines = [line for line in text.splitlines() if hash(line) not in self._lines]
        if sum(map(len, lines)) > _LONGEST_CHANGE or (lines and _LINK.fullmatch(text)):
            return True, lines
        steadied = [line for line in map(steady_text, lines) if hash(line) not in self._lines]
        return bool(steadied), lines + steadied
