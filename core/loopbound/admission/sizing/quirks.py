"""What each server has turned down, so that this process does not send it again."""

import time
from typing import NamedTuple

from loopbound.rules.newest import Newest

_SECONDS = 3600  # an account's limits grow, and servers are upgraded


class Quirks(NamedTuple):
    without: frozenset[str] = frozenset()
    """Fields that loopbound must not add."""
    most_cap: int | None = None
    from_input: int = 0
    """`most_cap` is what a prompt of this size left of the context window. A smaller one leaves more."""
    cannot_count: bool = False


NONE = Quirks()
known: Newest[tuple[str, str], tuple[Quirks, float]] = Newest(1024)
"""By server and model."""


def of(server: str, model: str) -> Quirks:
    quirks, noted = known.get((server, model), (NONE, 0))
    return quirks if time.monotonic() - noted < _SECONDS else NONE


def remember(server: str, model: str, quirks: Quirks) -> None:
    known.put((server, model), (quirks, time.monotonic()))
