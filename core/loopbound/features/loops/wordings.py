"""Tell when a call or a reply only rewords earlier ones."""

import re
from operator import eq
from typing import NamedTuple

from loopbound.features.loops.progress import remember
from loopbound.values.fingerprints import fingerprint, parsed, words
from loopbound.values.repeats import Repeats

_LEAST_WORDS = 4
_LONGEST_MESSAGE = 2000
_WORD = re.compile(r"\w+")
_EXACT = re.compile(r"\d+|[^\w\s.,;:!?'\"()\u2010-\u2027-]")
"""Numbers and symbols, which no rewording changes."""


class _Message(NamedTuple):
    frame: str
    """A hash of all that has to stay the same: the tool, its other arguments, numbers and symbols."""
    words: tuple[str, ...]
    key: str


class Wordings:
    """Gives each call a key. One that says what an earlier call said gets that call's key."""

    def __init__(self, repeats: Repeats) -> None:
        self._settings = repeats
        self._volatile = frozenset(repeats.volatile)
        self._messages: dict[str, _Message] = {}
        self._similar: dict[str, tuple[str, frozenset[int]]] = {}

    def key(self, name: str, arguments: object) -> str:
        """The key of a call of the tool `name`, or with no name, of a reply."""
        arguments = parsed(arguments)
        exact = fingerprint(name, arguments, self._volatile)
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
        ours = tuple(_WORD.findall(text.casefold()))
        earlier = [message for message in self._messages.values() if message.frame == frame]
        return _Message(frame, ours, _reworded(ours, earlier) or exact)

    def _similar_to(self, name: str, arguments: object, key: str, share: float) -> str:
        if not (ours := words(arguments, self._volatile)):
            return key
        for earlier, (tool, theirs) in self._similar.items():
            if tool == name and len(ours & theirs) / len(ours | theirs) >= share:
                key, ours = earlier, theirs
                break
        remember(self._similar, key, (name, ours), self._settings.window)
        return key


def _reworded(ours: tuple[str, ...], earlier: list[_Message]) -> str | None:
    """The key of the latest message, if this one has no new word and is not a form filled in anew."""
    if not earlier or set(ours).difference(*[message.words for message in earlier]):
        return None
    if any(_is_same_form(ours, message.words) for message in earlier):
        return None
    return earlier[-1].key


def _is_same_form(ours: tuple[str, ...], theirs: tuple[str, ...]) -> bool:
    """Whether most words stand where they stood, with other words in the remaining places."""
    return len(ours) == len(theirs) <= 2 * sum(map(eq, ours, theirs)) and set(ours) != set(theirs)
