"""What this process has open in a database."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple


class Claim(NamedTuple):
    """The locks and the accounts that changing a hold takes."""

    locks: frozenset[int] = frozenset()
    accounts: frozenset[str] = frozenset()

    def plus(self, other: "Claim") -> "Claim":
        return Claim(self.locks | other.locks, self.accounts | other.accounts)

    def dump(self) -> str:
        return json.dumps([list(self.locks), list(self.accounts)])

    @classmethod
    def load(cls, text: str) -> "Claim":
        return cls._make(map(frozenset, json.loads(text)))


@dataclass(slots=True)
class ThisProcess:
    holds: dict[str, Claim] = field(default_factory=dict)
    """Its open holds. Only these are renewed."""
    doubtful: set[str] = field(default_factory=set)
    """Holds whose write failed but may have been committed. No request left, so they get released."""
    lives: dict[str, list[None]] = field(default_factory=dict)
    """An entry for each time that a run is open in it."""
    skew: float = 0
    """How far the store's clock is ahead of its own."""
