"""What a store offers beside the ledger: history, and an operator's controls."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from loopbound.stores.ledger import CallRecord
from loopbound.stores.stored_run import StoredRun
from loopbound.values.amounts import Amounts

DAY = 86_400


class Query(NamedTuple):
    """Which runs to read, newest first. `since` <= the start < `until`."""

    run_id: str | None = None
    name: str | None = None
    tenant: str | None = None
    status: str | None = None
    since: float | None = None
    until: float | None = None
    limit: int | None = None
    nested: bool = False


class ChargeQuery(NamedTuple):
    """Which calls to read. `since` <= the start < `until`."""

    tenant: str | None = None
    since: float | None = None
    until: float | None = None


class SpendQuery(NamedTuple):
    """Days count from 1970, and `first_day` <= the day < `end_day`."""

    by: tuple[str, ...]
    first_day: int
    end_day: int
    tenant: str | None
    name: str | None


class FoundRun(NamedTuple):
    run: StoredRun
    status: str
    spent: Amounts
    estimated: bool


class FoundStep(NamedTuple):
    id: str
    run_id: str
    tenant: str | None
    started: float
    kind: str
    name: str
    label: str
    state: str
    step: CallRecord

    def so_far(self, now: float) -> "FoundStep":
        return self._replace(step=self.step._replace(seconds=max(0, now - self.started)))


START = attrgetter("started", "id")
"""The order of steps."""


def last(steps: list[FoundStep], count: int | None) -> list[FoundStep]:
    return steps if count is None else steps[max(0, len(steps) - count) :]


def corrected(step: CallRecord, changes: dict[str, int]) -> CallRecord:
    """An estimate with an operator's figures in it."""
    amounts = step.amounts._replace(**changes)
    amounts = amounts._replace(tokens=amounts.input_tokens + amounts.output_tokens)
    return revised(step, CallRecord(amounts, cached=min(step.cached, amounts.input_tokens)))


def revised(step: CallRecord, late: CallRecord) -> CallRecord:
    """An estimate with the figures of usage that turned up later. Its times and notes stay."""
    return step._replace(amounts=late.amounts, cached=late.cached, estimated=late.estimated)


class SharedBalance(NamedTuple):
    key: str
    period: str
    spent: Amounts
    held: Amounts
    estimated: bool
    usd: int | None
    """The limit that the last granted hold came with."""


class Control(NamedTuple):
    """What an operator has set for a shared key."""

    usd: int | None = None
    frozen: str | None = None


class DaySpend(NamedTuple):
    """A part of one UTC day's spend. `name` is the outermost run's."""

    day: int
    tenant: str
    name: str
    model: str
    calls: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    usd: int
    estimated_calls: int
    estimated_usd: int


Figures = tuple[str, str, str | None, str | None, str, str | None, str, float, float, str]
"""Id, name, tenant, task, status, stop bound, limits (JSON), start, seconds and spend (JSON)."""


class Backend(ABC):
    """Of these methods only `control` creates a store that does not exist."""

    def exists(self) -> bool:
        """False if it is known, without asking a server, that nothing has created the store yet."""
        return True

    @abstractmethod
    def kill(self, run_id: str, reason: str) -> bool | None:
        """Stop a run. False if it has finished; None if there is none."""

    @abstractmethod
    def control(self, key: str, **changes: int | str | None) -> None:
        """Change fields of a key's `Control`."""

    @abstractmethod
    def shared(self, key: str | None) -> tuple[float, list[SharedBalance], dict[str, Control]]:
        """The store's clock, and the balances and controls of one shared key or all."""

    @abstractmethod
    def values(self, prefix: str) -> dict[str, str]:
        """The shared values whose keys start with `prefix`."""

    @abstractmethod
    def compare_and_set(self, key: str, old: str | None, new: str | None) -> bool: ...

    @abstractmethod
    def unconfirmed(self, query: ChargeQuery, newest: int | None = None) -> Iterable[FoundStep]:
        """The estimated charges, oldest first: those that were settled so, and dead processes' holds."""

    @abstractmethod
    def count_unconfirmed(self) -> int: ...

    @abstractmethod
    def correct(self, hold_id: str, changes: dict[str, int]) -> bool:
        """Replace fields of an unconfirmed charge. False if there is none."""

    @abstractmethod
    def runs(self, query: Query) -> list[FoundRun]: ...

    @abstractmethod
    def figures(self, query: Query) -> Iterable[Figures]:
        """The same runs as `runs`, cheaply."""

    @abstractmethod
    def steps(self, run_id: str) -> list[FoundStep]:
        """Those of a run and of the runs below it, in any order."""

    @abstractmethod
    def open_calls(self) -> list[FoundStep]:
        """The calls that are in flight, in any order, each with its time so far."""

    @abstractmethod
    def spend(self, query: SpendQuery) -> Iterable[DaySpend]:
        """An entry for each day and group. What it is not grouped by is empty."""

    @abstractmethod
    def prune(self, before: float) -> int:
        """Forget runs last seen before this time, and return how many."""
