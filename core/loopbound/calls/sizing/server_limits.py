"""What each server has turned down, so that this process does not send it again."""

import time
from typing import NamedTuple

from loopbound.values.newest import Newest

_SECONDS = 3600  # an account's limits grow, and servers are upgraded


class ServerLimits(NamedTuple):
    without: frozenset[str] = frozenset()
    """Fields that loopbound must not add."""
    most_cap: int | None = None
    prompt_bytes: int = 0
    """If set, `most_cap` is what a prompt of this size left of the context window."""
    cannot_count: bool = False

    def cap_for(self, prompt_bytes: int) -> int | None:
        """A cap that the server should accept with this prompt. None for a smaller one, which leaves more."""
        if not (self.most_cap and self.prompt_bytes):
            return self.most_cap
        if prompt_bytes * 10 < self.prompt_bytes * 9:
            return None
        return max(self.most_cap - max(prompt_bytes - self.prompt_bytes, 0), self.most_cap // 2)


NONE = ServerLimits()
known: Newest[tuple[str, str], tuple[ServerLimits, float]] = Newest(1024)
"""By server and model."""


def of(server: str, model: str) -> ServerLimits:
    limits, noted = known.get((server, model), (NONE, 0))
    return limits if time.monotonic() - noted < _SECONDS else NONE


def remember(server: str, model: str, limits: ServerLimits) -> None:
    known.put((server, model), (limits, time.monotonic()))
