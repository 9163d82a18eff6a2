"""Find a streamed reply that says one passage over and over, or has collapsed into punctuation."""

import re

from loopbound.features.loops.progress import Loop

_LONGEST = 2000
"""Of a passage, in characters."""
_CHARACTERS = 1000
"""How much of the reply the copies must fill, for each repeat that `limit` allows."""
_PROBE = 64
_FENCE = "```"
_WORD = re.compile(r"[^\W\d_]+")
_LETTER_OR_DIGIT = re.compile(r"[^\W_]")
_BETWEEN_CELLS = re.compile(r"""[|\t]|</t[dh]>|["}\]],\s*["{\[]|\}\n\{|,[\w"][^,\n]{0,40}\n""", re.ASCII)
"""In a table of Markdown, tabs or HTML, a JSON list, JSON Lines or CSV."""
_BETWEEN_LABELS = re.compile(r"[\n,;]|\\n")
_LABEL_WORDS, _LABEL_CHARACTERS = 3, 40
_ADVICE = "Try another model or temperature. If the text was meant, change Budget(repeats=...)."
_DATA_WORDS = frozenset({"null", "none", "nan", "true", "false"})


class Passages:
    """Watches the end of one reply. A batch costs the same however long the reply has grown."""

    def __init__(self, limit: int) -> None:
        self._copies, self._characters = 2 * limit, _CHARACTERS * limit
        self._tail = ""
        self._in_code = False

    def add(self, text: str) -> Loop | None:
        """Take the next text. Returns a loop if the reply now ends in too many copies of one passage."""
        # A batch may split a fence.
        begun = "`" * ((len(self._tail) - len(self._tail.rstrip("`"))) % len(_FENCE))
        self._in_code ^= (begun + text).count(_FENCE) % 2 == 1
        tail = self._tail = (self._tail + text)[-self._copies * _LONGEST :]
        if self._in_code or len(tail) < self._characters:
            return None
        is_full = len(tail) == self._copies * _LONGEST
        if is_full and not _LETTER_OR_DIGIT.search(tail):
            detail = f"A streamed reply went on for {len(tail):,} characters with no letter or digit."
            return Loop(detail, self._copies, _ADVICE)
        if not (passage := self._repeated()):
            return None
        characters = self._characters
        if _is_labels(passage):  # an answer for each of many rows, unless it goes on for far longer
            characters = len(tail)
            if not (is_full and tail.endswith(tail[: -len(passage)])):
                return None
        copies = max(self._copies, characters // len(passage))
        detail = f"A streamed reply said the same {len(passage):,} characters {copies:,} times or more."
        return Loop(detail, copies, _ADVICE) if _is_prose(passage) else None

    def _repeated(self) -> str:
        """The shortest passage whose copies fill the end. Each place where the last words recur is tried."""
        tail = self._tail
        probe, start, end = tail[-_PROBE:], max(len(tail) - _LONGEST - _PROBE, 0), len(tail) - 1
        while (at := tail.rfind(probe, start, end)) >= 0:
            length, end = len(tail) - _PROBE - at, at + _PROBE - 1
            filled = max(self._characters, self._copies * length)
            if filled <= len(tail) and tail.endswith(tail[-filled:-length]):
                return tail[-length:]
        return ""


def _is_labels(passage: str) -> bool:
    """Whether it is a list of short items, on lines of their own or between commas."""
    items = _BETWEEN_LABELS.split(passage * 3)[1:-1]  # it may begin inside an item
    return bool(items) and all(
        len(item) <= _LABEL_CHARACTERS and len(_WORD.findall(item)) <= _LABEL_WORDS for item in items
    )


def _is_prose(passage: str) -> bool:
    """Whether it is mostly words. Rows of a table, numbers, padding and rules may rightly repeat."""
    if "\\" in passage:  # a tool's arguments are JSON, and the passage may begin inside an escape
        passage = (passage * 2).replace("\\n", "\n").replace("\\t", "\t").replace('\\"', '"')
    start = next((at for at, character in enumerate(passage) if not character.isalpha()), 0)
    words = _WORD.findall((passage[start:] + passage[:start]).casefold())  # it may begin inside a word
    letters = "".join([word for word in words if word not in _DATA_WORDS])
    is_padding = len(set(letters)) < 2 and letters.isascii() and " " not in passage
    if is_padding or _BETWEEN_CELLS.search(passage * 2):
        return False
    return 2 * len(letters) > len("".join(passage.split()))
