"""An upper bound on a request's input tokens, tightened by what the provider reported for earlier ones."""

import re
from itertools import count
from threading import Lock
from typing import NamedTuple
from unicodedata import normalize

from loopbound.values.prompt import Prompt

_MOST_PROMPTS = 8
_MOST_BYTES = 8 * 2**20
_LEAST_TURN = 16
SEAM = 8  # tokens gained where changed text meets unchanged text and a word is split anew
_WINDOW = 256
_ASCII = bytes(range(128))
_NEVER_NORMALISES = re.compile(r"gpt-|o\d\b|text-embedding-|gemini")
_ESCAPED = re.compile(rb"\\u([23fF][0-9a-fA-F]{3})")  # the only ones that can outgrow their six bytes


class Estimate(NamedTuple):
    tokens: int
    loose: bool
    """No report helped, so this is the size in bytes: several times too high for ordinary text."""
    conversation: int
    """Shared by a prompt and those that repeat it or add to it."""
    known: int = 0
    """The part of `tokens` that a provider has counted. The rest is a token a byte."""


class _Seen(NamedTuple):
    """What is kept of a prompt."""

    text: bytes
    model: str
    setup: object
    server: tuple[str, str]
    """Its host and API."""
    extra_input: int
    hidden: str | None
    conversation: int
    reported: int | None


class PromptMemory:
    """The latest prompt of each of the last few conversations."""

    def __init__(self) -> None:
        self._kept: dict[tuple[int, bool], _Seen] = {}  # by conversation, and by whether it has a report
        self._bytes = 0
        self._seen: tuple[_Seen, ...] = ()  # newest first; replaced whole, so reading needs no lock
        self._conversations = count(1)
        self._lock = Lock()

    def estimate(self, prompt: Prompt) -> Estimate:
        text, conversation, best, known = prompt.text, 0, None, 0
        size, continues = len(text), prompt.continues
        ending = text[-_WINDOW:]  # where prompts that begin alike soonest differ
        for old in () if prompt.embedding else self._seen:
            if continues and old.model == prompt.model and old.setup == prompt.setup:
                return _after(prompt.history_tokens or old.reported, prompt, old.conversation)
            grown, reported = size - len(old.text), old.reported
            if (
                best is not None
                and grown < _LEAST_TURN
                and not (old.text.endswith(ending) and text == old.text)
            ):
                continue  # not this conversation, and a newer report has served already
            start, end = _changed(old.text, text)
            only_adds = end - start == grown
            if reported is not None and _counts_alike(old, prompt):
                bound = (
                    reported + most_tokens(text, start, end, prompt.model) + _unseen(old, prompt, only_adds)
                )
                if best is None or bound < best:
                    best, known = bound, reported
            if only_adds and (end == start or end - start >= _LEAST_TURN):
                conversation = conversation or old.conversation
                if reported is not None:
                    break
        conversation = conversation or next(self._conversations)
        if continues:
            return _after(prompt.history_tokens, prompt, conversation)
        if best is not None and best <= size + prompt.extra_input:
            return Estimate(best, False, conversation, known)
        by_bytes = _by_bytes(prompt)
        if best is not None and best <= by_bytes:
            return Estimate(best, False, conversation, known)
        return Estimate(by_bytes, True, conversation)

    def learn(self, prompt: Prompt, estimate: Estimate, input_tokens: int | None) -> None:
        if prompt.embedding or prompt.unknown_api:  # an order has no text, so any prompt would add to it
            return
        kept, conversation, has_report = self._kept, estimate.conversation, input_tokens is not None
        seen = _Seen(
            prompt.text,
            prompt.model,
            prompt.setup,
            (prompt.host, prompt.api),
            prompt.extra_input,
            prompt.hidden,
            conversation,
            input_tokens,
        )
        with self._lock:
            # A lost reply does not wipe out its conversation's last report.
            for key in (conversation, False), (conversation, has_report):
                if key in kept:
                    self._bytes -= len(kept.pop(key).text)
            while len(kept) == _MOST_PROMPTS or self._bytes > _MOST_BYTES:
                self._bytes -= len(kept.pop(next(iter(kept))).text)
            kept[conversation, has_report] = seen
            self._bytes += len(seen.text)
            self._seen = tuple(reversed(kept.values()))


def _after(history: int | None, prompt: Prompt, conversation: int) -> Estimate:
    """For a request that adds to a history on the server."""
    return Estimate((history or 0) + _by_bytes(prompt), history is None, conversation, history or 0)


def _counts_alike(old: _Seen, new: Prompt) -> bool:
    return (old.model, old.server, old.setup) == (new.model, (new.host, new.api), new.setup)


def _unseen(old: _Seen, new: Prompt, only_adds: bool) -> int:
    """What the changed bytes do not show. After a pure addition, the report covers the old extras."""
    if not only_adds or new.hidden or old.hidden:
        return new.extra_input + SEAM
    return max(new.extra_input - old.extra_input, 0) + SEAM * (len(new.text) > len(old.text))


def _by_bytes(prompt: Prompt) -> int:
    return most_tokens(prompt.text, 0, len(prompt.text), prompt.model) + prompt.extra_input


def most_tokens(text: bytes, start: int, end: int, model: str) -> int:
    """A token is at least a byte, but of text that the tokenizer may first have lengthened with NFKC."""
    if start == end or _NEVER_NORMALISES.match(model):
        return end - start
    part = text[max(start - 5, 0) : end + 5]  # a change can begin or end inside a character
    growth = sum(max(_normal_size(chr(int(code, 16))) - 6, 0) for code in _ESCAPED.findall(part))
    if not part.isascii():
        wide = part.translate(None, _ASCII)
        growth += max(_normal_size(wide.decode(errors="replace")) - len(wide), 0)
    return end - start + growth


def _normal_size(text: str) -> int:
    return len(normalize("NFKC", text).encode())


def _changed(old: bytes, new: bytes) -> tuple[int, int]:
    """The span of `new` between the start and the end that it shares with `old`."""
    view, shortest = memoryview(old), min(len(old), len(new))
    # Halve with memcmp down to a small window, then let XOR find the byte.
    low, high = 0, shortest
    while high - low > _WINDOW:
        middle = (low + high) // 2
        low, high = (middle, high) if new.startswith(view[low:middle], low) else (low, middle)
    differ = int.from_bytes(old[low:high]) ^ int.from_bytes(new[low:high])
    start = high - (differ.bit_length() + 7) // 8

    o, n = len(old), len(new)
    low, high = 0, shortest - start
    while high - low > _WINDOW:
        middle = (low + high) // 2
        same = new.startswith(view[o - middle : o - low], n - middle)
        low, high = (middle, high) if same else (low, middle)
    differ = int.from_bytes(old[o - high : o - low], "little") ^ int.from_bytes(
        new[n - high : n - low], "little"
    )
    return start, n - high + (differ.bit_length() + 7) // 8
