"""Input counts that providers have reported to this process, kept with hashes in place of the prompts.

A run's first request is often another run's but for a few bytes, and is then bounded by that one's count.
"""

from itertools import takewhile
from operator import eq
from struct import iter_unpack
from typing import NamedTuple

from loopbound.state.prompt_memory import SEAM, Estimate, most_tokens
from loopbound.values.newest import Newest
from loopbound.values.prompt import Prompt

LEAST_BYTES = 4096
"""A shorter prompt is not worth remembering."""
_LEAST_BLOCK, _MOST_BLOCKS = 256, 512


class Digest(NamedTuple):
    setup: int
    """Of all that must be equal for two prompts' counts to be compared."""
    size: int
    block: int
    from_start: tuple[int, ...]
    """The hash of each whole block."""
    from_end: tuple[int, ...]


_known: Newest[tuple[int, int], tuple[Digest, int]] = Newest(512)
"""The last prompt that began, and the last that ended, with certain blocks."""


def digest(prompt: Prompt) -> Digest:
    text, size = memoryview(prompt.text), len(prompt.text)
    block = max(_LEAST_BLOCK, 1 << (size // _MOST_BLOCKS).bit_length())
    spare = size % block
    return Digest(
        hash((prompt.host, prompt.api, prompt.model, repr(prompt.setup), block)),
        size,
        block,
        _hashes(text[: size - spare], block),
        _hashes(text[spare:], block)[::-1],
    )


def _hashes(text: memoryview, block: int) -> tuple[int, ...]:
    return tuple(map(hash, iter_unpack(f"{block}s", text)))


def _keys(new: Digest) -> list[tuple[int, int]]:
    """Longer and longer beginnings and endings, so that a conversation finds its own last turn."""
    lengths = [4**power for power in range(5) if 4**power <= len(new.from_start)]
    return [(new.setup, hash(blocks[:n])) for blocks in (new.from_start, new.from_end) for n in lengths]


def learn(new: Digest, input_tokens: int) -> None:
    for key in _keys(new):
        _known.put(key, (new, input_tokens))


def tighten(estimate: Estimate, prompt: Prompt, new: Digest) -> Estimate:
    for old, reported in filter(None, map(_known.get, _keys(new))):
        first = _alike(old.from_start, new.from_start)
        last = min(_alike(old.from_end, new.from_end), min(old.size, new.size) // new.block - first)
        changed = most_tokens(prompt.text, first * new.block, new.size - last * new.block, prompt.model)
        if (bound := reported + changed + prompt.extra_input + SEAM) < estimate.tokens:
            estimate = Estimate(bound, False, estimate.conversation, reported)
    return estimate


def _alike(old: tuple[int, ...], new: tuple[int, ...]) -> int:
    return sum(takewhile(bool, map(eq, old, new)))
