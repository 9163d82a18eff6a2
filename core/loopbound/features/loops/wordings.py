"""Tell when a call or a reply only rewords earlier ones."""

import re
from itertools import takewhile
from operator import eq
from typing import NamedTuple

from loopbound.features.loops.progress import remember
from loopbound.values.fingerprints import fingerprint, parsed, words
from loopbound.values.repeats import Repeats

_LEAST_WORDS = 4
_LONGEST_MESSAGE = 2000
_WORD = re.compile(r"\w+")
_NAME = re.compile(r"(?<=[\w,] )[A-Z]\w+")
"""A word with a capital that opens no sentence."""
_FILLERS = frozenset(
    _WORD.findall(
        "a again also an and another be but first i just ll let m me more must need next now ok okay once "
        "please s should so still the then time to try us we will"
    )
)
"""Words that come and go in a rewording, and tell nothing."""
_EXACT = re.compile(r"\d+|[^\w\s.,;:!?'\"()\u2010-\u2027-]")
"""Numbers and symbols, which no rewording changes."""


class _Message(NamedTuple):
    frame: str
    """A hash of all that has to stay the same: the tool, its other arguments, numbers and symbols."""
    words: tuple[str, ...]
    names: list[str]
    key: str


class Wordings:
    """Gives each call a key. One that says what an earlier call said gets that call's key."""

    def __init__(self, repeats: Repeats, key: bytes) -> None:
        self._settings, self._hash_key = repeats, key
        self._volatile = frozenset(repeats.volatile)
        self._messages: dict[str, _Message] = {}
        self._similar: dict[str, tuple[str, frozenset[int]]] = {}

    def key(self, name: str, arguments: object) -> str:
        """The key of a call of the tool `name`, or with no name, of a reply."""
        arguments = parsed(arguments)
        exact = fingerprint(name, arguments, self._volatile, self._hash_key)
        if name and (share := self._settings.similarity):
            return self._similar_to(name, arguments, exact, share)
        if self._settings.ignore_results:
            return exact
        if message := self._messages.get(exact) or self._read(name, arguments, exact):
            remember(self._messages, exact, message, self._settings.window)
            return message.key
        return exact

    def _read(self, name: str, arguments: object, exact: str) -> _Message | None:
        fields = arguments if type(arguments) is dict else {"": arguments}
        texts = {
            field: text
            for field, text in fields.items()
            if type(text) is str and len(text) <= _LONGEST_MESSAGE and text.count(" ") >= _LEAST_WORDS - 1
        }
        if self._volatile.issuperset(texts):
            return None
        text = " ".join(text for field, text in texts.items() if field not in self._volatile)
        unchanging = (fields | dict.fromkeys(texts), " ".join(_EXACT.findall(text)))
        frame = fingerprint(name, unchanging, self._volatile)
        ours = _Message(frame, tuple(_WORD.findall(text.casefold())), _NAME.findall(text), exact)
        earlier = [message for message in self._messages.values() if message.frame == frame]
        return ours._replace(key=earlier[-1].key) if earlier and _rewords(ours, earlier) else ours

    def _similar_to(self, name: str, arguments: object, key: str, share: float) -> str:
        if not (ours := words(arguments, self._volatile)):
            return key
        for earlier, (tool, theirs) in self._similar.items():
            if tool == name and len(ours & theirs) / len(ours | theirs) >= share:
                key, ours = earlier, theirs
                break
        remember(self._similar, key, (name, ours), self._settings.window)
        return key


def _rewords(ours: _Message, earlier: list[_Message]) -> bool:
    """Whether a message has no new word, and is not the one before it with a blank filled in anew."""
    if set(ours.words).difference(_FILLERS, *[message.words for message in earlier]):
        return False
    return ours.names == earlier[-1].names and not _differs_in_one_place(ours.words, earlier[-1].words)


def _differs_in_one_place(ours: tuple[str, ...], theirs: tuple[str, ...]) -> bool:
    """Whether one stretch of words was swapped for other words, and most of the message stayed."""
    start = sum(takewhile(bool, map(eq, ours, theirs)))
    end = sum(takewhile(bool, map(eq, reversed(ours[start:]), reversed(theirs[start:]))))
    put, taken = (set(each[start : len(each) - end]) - _FILLERS for each in (ours, theirs))
    return bool(put and taken) and put.isdisjoint(taken) and 2 * (start + end) >= len(ours)
