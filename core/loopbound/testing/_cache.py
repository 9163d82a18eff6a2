"""Prompt caching: which part of a prompt the provider has seen before."""

import hashlib
from typing import NamedTuple

from ._prompt import BYTES_PER_TOKEN, Block, Prompt, count_tokens

SHORTEST_PREFIX = 1024
STEP = 128


class Cached(NamedTuple):
    """Tokens of a prompt. `for_an_hour` is a part of `written`."""

    read: int = 0
    written: int = 0
    for_an_hour: int = 0


class Cache:
    def __init__(self) -> None:
        self._prefixes: set[bytes] = set()

    def use(self, prompt: Prompt) -> Cached:
        """Read the longest prefix that is stored, and store the marked ones. Unmarked writes are free."""
        digest = hashlib.sha256(prompt.model.encode(errors="replace"))
        blocks = _steps(prompt) if prompt.blocks is None else prompt.blocks
        tokens = found = read = stored = hour = 0
        for block in blocks:
            digest.update(repr((block.text, block.setting)).encode(errors="replace"))
            tokens = min(tokens + count_tokens(block.text), prompt.tokens)
            if digest.digest() in self._prefixes:
                found = tokens
            if block.keep and tokens >= SHORTEST_PREFIX:
                self._prefixes.add(digest.digest())
                read, stored = found, tokens
                hour = tokens if block.keep == "1h" else hour
        return Cached(read) if prompt.blocks is None else Cached(read, stored - read, max(hour - read, 0))


def _steps(prompt: Prompt) -> list[Block]:
    """OpenAI and Gemini cache every prompt, in whole steps."""
    parts = [str(prompt.definitions or "")]
    parts += [turn.role + turn.text + "".join(text for _, text in turn.calls) for turn in prompt.turns]
    text, size = "".join(parts), STEP * BYTES_PER_TOKEN
    return [Block(text[end - size : end], "5m") for end in range(size, len(text) + 1, size)]
