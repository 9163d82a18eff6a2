"""A store in SQLite or PostgreSQL. Each method is a function over its `Database`, in the file of that job."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from loopbound.stores.backend import (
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
)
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
    Verdict,
)
from loopbound.stores.sql import charges, history, holds, runs
from loopbound.stores.sql.database import Database


class SqlStore(Ledger, Backend):
    durable = True

    def __init__(self, db: Database) -> None:
        self.db, self.address = db, db.address

    def exists(self) -> bool:
        return self.db.exists()

    def open_run(self, start: RunStart) -> SavedRun:
        return runs.open_run(self.db, start)

    def hold(self, hold: HoldRequest) -> Verdict:
        return holds.take(self.db, hold)

    def settle(self, hold_id: str, step: CallRecord | None, memory: Mapping[str, str] | None = None) -> None:
        holds.settle(self.db, hold_id, step, memory)

    def revise(self, hold_id: str, step: CallRecord) -> bool:
        return charges.revise(self.db, hold_id, step)

    def balances(self, accounts: Sequence[Account]) -> tuple[Balance, ...]:
        return holds.balances(self.db, accounts)

    def adjust(self, run_id: str, grants: Mapping[str, int]) -> Mapping[str, int]:
        return runs.adjust(self.db, run_id, grants)

    def poll(
        self, run_ids: Collection[str], keys: Collection[str], waiting: Mapping[str, str] | None = None
    ) -> list[Kill]:
        return runs.poll(self.db, run_ids, keys, waiting)

    def close_run(self, end: RunEnd) -> SavedRun:
        return runs.close_run(self.db, end)

    def get(self, key: str) -> tuple[str | None, float]:
        return runs.get(self.db, key)

    def update(self, key: str, change: Callable[[str | None, float], str | None]) -> str | None:
        return runs.update(self.db, key, change)

    def kill(self, run_id: str, reason: str) -> bool | None:
        return runs.kill(self.db, run_id, reason)

    def control(self, key: str, **changes: int | str | None) -> None:
        history.control(self.db, key, **changes)

    def shared(self, key: str | None) -> tuple[float, list[SharedBalance], dict[str, Control]]:
        return history.shared(self.db, key)

    def values(self, prefix: str) -> dict[str, str]:
        return history.values(self.db, prefix)

    def unconfirmed(self, query: ChargeQuery, newest: int | None = None) -> Iterable[FoundStep]:
        return charges.unconfirmed(self.db, query, newest)

    def count_unconfirmed(self) -> int:
        return charges.count_unconfirmed(self.db)

    def correct(self, hold_id: str, changes: dict[str, int]) -> bool:
        return charges.correct(self.db, hold_id, changes)

    def runs(self, query: Query) -> list[FoundRun]:
        return history.runs(self.db, query)

    def figures(self, query: Query) -> Iterable[Figures]:
        return history.figures(self.db, query)

    def steps(self, run_id: str) -> list[FoundStep]:
        return history.steps(self.db, run_id)

    def open_calls(self) -> list[FoundStep]:
        return history.open_calls(self.db)

    def spend(self, query: SpendQuery) -> Iterable[DaySpend]:
        return history.spend(self.db, query)

    def prune(self, before: float) -> int:
        return history.prune(self.db, before)
