"""The ledger of a run whose store is not that of every run above it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache

from loopbound.stores.ledger import (
    Account,
    Balance,
    CallRecord,
    HoldRequest,
    Kill,
    Ledger,
    RunEnd,
    RunStart,
    SavedRun,
    StoreError,
    Verdict,
)
from loopbound.values.amounts import Amounts

OUTER = "^"
"""In an outer store, a hold's id ends with this and a number. Two URLs may name one database."""


@cache
def spanning(own: Ledger, *outer: Ledger) -> Ledger:
    return Spanning(own, *outer) if outer else own


class Spanning(Ledger):
    """A call is held and charged in every store, on the accounts that each keeps. All else is the first's.

    Each store sees the call as one of the innermost run that it has.
    """

    def __init__(self, own: Ledger, *outer: Ledger) -> None:
        self._own = own
        self._suffixes = {own: ""} | {store: f"{OUTER}{number}" for number, store in enumerate(outer, 1)}
        self._open: dict[str, HoldRequest] = {}
        self.durable = any(store.durable for store in self._suffixes)

    def hold(self, hold: HoldRequest) -> Verdict:
        """Look at the outer stores, decide in the first, then take the same in the others."""
        (_, own), *outer = self._parts(hold)
        looks = {store: store.hold(part._replace(late=False, choose=lambda _: None)) for store, part in outer}
        while True:
            verdict, taken = self._decide(hold, own, looks)
            if not taken:
                return verdict
            try:
                looks = {store: store.hold(part) for store, part in self._parts(taken)[1:]}
            except StoreError:
                with suppress(StoreError):
                    self._undo(hold.id)
                raise
            if all(look.granted for look in looks.values()):
                self._open[hold.id] = taken
                return verdict
            self._undo(hold.id)  # the room in an outer store has gone meanwhile

    def _decide(
        self, hold: HoldRequest, own: HoldRequest, looks: Mapping[Ledger, Verdict]
    ) -> tuple[Verdict, HoldRequest | None]:
        """Take the hold in the first store, if it also fits the others. Returns it with its amounts."""
        found = {store: look.balances for store, look in looks.items()}
        killed = next((look.killed for look in looks.values() if look.killed and not hold.late), None)
        amounts: Amounts | None = hold.amounts

        def choose(balances: tuple[Balance, ...]) -> Amounts | None:
            nonlocal amounts
            amounts = None if killed else hold.judge(_in_order(hold.accounts, found | {self._own: balances}))
            return amounts

        verdict = self._own.hold(own._replace(choose=choose))
        balances = _in_order(hold.accounts, found | {self._own: verdict.balances})
        taken = hold._replace(amounts=amounts, choose=None) if verdict.granted and amounts else None
        return Verdict(verdict.granted, balances, verdict.killed or killed), taken

    def _parts(self, hold: HoldRequest) -> list[tuple[Ledger, HoldRequest]]:
        parts = []
        for store, suffix in self._suffixes.items():
            accounts = tuple(each for each in hold.accounts if each.store is store)
            runs = [each.run_id for each in accounts if each.run_id and not each.key]
            parts.append((store, HoldRequest(hold.id + suffix, runs[0], runs[-1], accounts, *hold[4:])))
        return parts

    def _undo(self, hold_id: str) -> None:
        """Go back to what was held before."""
        if before := self._open.get(hold_id):
            for store, part in self._parts(before._replace(late=True)):
                store.hold(part)
        else:
            self.settle(hold_id, None)

    def settle(self, hold_id: str, step: CallRecord | None, memory: Mapping[str, str] | None = None) -> None:
        self._open.pop(hold_id, None)
        self._in_each(hold_id, lambda store, its_id: store.settle(its_id, step, memory))

    def revise(self, hold_id: str, step: CallRecord) -> bool:
        return any(self._in_each(hold_id, lambda store, its_id: store.revise(its_id, step)))

    def _in_each(self, hold_id: str, write: Callable[[Ledger, str], object]) -> list[object]:
        """One store's failure does not keep the write from the others. It is safe to repeat."""
        results, failure = [], None
        for store, suffix in self._suffixes.items():
            try:
                results.append(write(store, hold_id + suffix))
            except StoreError as error:
                failure = error
        if failure:
            raise failure
        return results

    def balances(self, accounts: Sequence[Account]) -> tuple[Balance, ...]:
        stores = {each.store for each in accounts if each.store}
        found = {
            store: store.balances([each for each in accounts if each.store is store]) for store in stores
        }
        return _in_order(accounts, found)

    def open_run(self, start: RunStart) -> SavedRun:
        return self._own.open_run(start)

    def adjust(self, run_id: str, grants: Mapping[str, int]) -> Mapping[str, int]:
        return self._own.adjust(run_id, grants)

    def poll(
        self, run_ids: Collection[str], keys: Collection[str], waiting: Mapping[str, str] | None = None
    ) -> list[Kill]:
        return self._own.poll(run_ids, keys, waiting)

    def close_run(self, end: RunEnd) -> SavedRun:
        return self._own.close_run(end)

    def get(self, key: str) -> tuple[str | None, float]:
        return self._own.get(key)

    def update(self, key: str, change: Callable[[str | None, float], str | None]) -> str | None:
        return self._own.update(key, change)


def _in_order(accounts: Sequence[Account], found: Mapping[Ledger, Sequence[Balance]]) -> tuple[Balance, ...]:
    rest: dict[Ledger | None, Iterator[Balance]] = {store: iter(each) for store, each in found.items()}
    return tuple(next(rest[account.store]) for account in accounts)
