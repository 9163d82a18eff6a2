"""A circuit breaker's states: closed, open, then one probe."""

import json
from typing import NamedTuple

from loopbound.values.tools import Breaker

PROBE_SECONDS = 60
"""How long a probe that never reports keeps other callers out, unless the cooldown is longer."""


class Circuit(NamedTuple):
    failures: int = 0
    open_until: float = 0

    @staticmethod
    def load(text: str | None) -> "Circuit":
        return Circuit(*json.loads(text)) if text else Circuit()

    def dump(self) -> str | None:
        return json.dumps(self) if self.failures else None

    def is_closed(self, breaker: Breaker) -> bool:
        return self.failures < breaker.failures

    def probing(self, breaker: Breaker, now: float) -> "Circuit":
        return Circuit(self.failures, now + max(breaker.cooldown, PROBE_SECONDS))

    def after(self, failed: bool | None, breaker: Breaker, now: float) -> "Circuit":
        """The state after a call. `failed` is None for a probe that told nothing."""
        if failed is None:
            return Circuit(self.failures, now)
        return Circuit(self.failures + 1, now + breaker.cooldown) if failed else Circuit()
