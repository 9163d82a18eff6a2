"""Find the stretch of a sequence that repeats itself for longest."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

MAX_LENGTH = 32
MIN_TIMES = 3


class Cycle(NamedTuple):
    start: int
    length: int
    times: int


def longest_cycle(items: Sequence[Hashable]) -> Cycle | None:
    """Of the cycles that cover the most items, the shortest."""
    best, most = None, 0
    for length in range(1, min(MAX_LENGTH, len(items) // MIN_TIMES) + 1):
        covered = length
        for at in range(length, len(items)):
            covered = covered + 1 if items[at] == items[at - length] else length
            if covered > most and covered >= MIN_TIMES * length:
                best, most = Cycle(at + 1 - covered, length, covered // length), covered
    return best
