"""What an operator sees of a program that names no store."""

from collections.abc import Iterable
from heapq import merge
from itertools import islice
from operator import itemgetter

from loopbound.stores import DEFAULT_URL, backend_for
from loopbound.stores.backend import (
    START,
    Backend,
    ChargeQuery,
    Control,
    DaySpend,
    Figures,
    FoundRun,
    FoundStep,
    Query,
    SharedBalance,
    SpendQuery,
    last,
)
from loopbound.stores.spanning import OUTER


class Unnamed(Backend):
    """Runs with a shared cap are in the default file, and the others in memory. This is both as one."""

    @property
    def _stores(self) -> list[Backend]:
        return [store for store in (backend_for("memory"), backend_for(DEFAULT_URL)) if store.exists()]

    def kill(self, run_id: str, reason: str) -> bool | None:
        return max({store.kill(run_id, reason) for store in self._stores} - {None}, key=bool, default=None)

    def control(self, key: str, **changes: int | str | None) -> None:
        if any(
            value is not None for value in changes.values()
        ):  # also before the first run has made the file
            backend_for(DEFAULT_URL).control(key, **changes)
        for store in self._stores:
            store.control(key, **changes)

    def shared(self, key: str | None) -> tuple[float, list[SharedBalance], dict[str, Control]]:
        clocks, balances, controls = zip(*(store.shared(key) for store in self._stores), strict=True)
        by_period = {each[:2]: each for some in balances for each in some}  # the file's stands
        return clocks[-1], list(by_period.values()), controls[0] | controls[-1]

    def values(self, prefix: str) -> dict[str, str]:
        return {key: value for store in self._stores for key, value in store.values(prefix).items()}

    def compare_and_set(self, key: str, old: str | None, new: str | None) -> bool:
        return any(store.compare_and_set(key, old, new) for store in self._stores)

    def unconfirmed(self, query: ChargeQuery, newest: int | None = None) -> Iterable[FoundStep]:
        # A call that spans both stores is in each, under one id.
        charges = {
            each.id.partition(OUTER)[0]: each for s in self._stores for each in s.unconfirmed(query, newest)
        }
        return last(sorted(charges.values(), key=START), newest)

    def count_unconfirmed(self) -> int:
        return sum(store.count_unconfirmed() for store in self._stores)

    def correct(self, hold_id: str, changes: dict[str, int]) -> bool:
        return any(store.correct(hold_id, changes) for store in self._stores)

    def runs(self, query: Query) -> list[FoundRun]:
        found = (store.runs(query) for store in self._stores)
        return list(islice(merge(*found, key=lambda each: each.run.started, reverse=True), query.limit))

    def figures(self, query: Query) -> Iterable[Figures]:
        found = (store.figures(query) for store in self._stores)
        return islice(merge(*found, key=itemgetter(7), reverse=True), query.limit)

    def steps(self, run_id: str) -> list[FoundStep]:
        return [step for store in self._stores for step in store.steps(run_id)]

    def open_calls(self) -> list[FoundStep]:
        return [step for store in self._stores for step in store.open_calls()]

    def spend(self, query: SpendQuery) -> Iterable[DaySpend]:
        return self._stores[-1].spend(query)

    def prune(self, before: float) -> int:
        return sum(store.prune(before) for store in self._stores)
