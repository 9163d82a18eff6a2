"""In a child process: a store of the process that opened the run."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol

from loopbound.state.refusal import refused
from loopbound.state.run import RunState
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


class Link(Protocol):
    run: RunState

    def ask(self, action: str, *args: Any) -> Any: ...
    def sync(self) -> None: ...


class ParentStore(Ledger):
    durable = True

    def __init__(self, mirror: Link, place: int, address: str) -> None:
        """`place` is that of a run in the chain whose store this is."""
        self.mirror, self._place, self.address = mirror, place, address

    def _ask(self, method: str, *args: Any) -> Any:
        return self.mirror.ask("store", self._place, method, *args)

    def hold(self, hold: HoldRequest) -> Verdict:
        """`choose` cannot run over there. So ask for the balances, and then for what it makes of them."""
        run, asked = self.mirror.run, hold._replace(accounts=_plain(hold.accounts), choose=None)
        was_stopped = run.stopped()
        verdict: Verdict = self._ask("hold", asked, None)
        while not (verdict.granted or verdict.killed):
            if run.stopped() and not was_stopped:
                raise refused(run)
            if (amounts := hold.judge(verdict.balances)) is None:
                break
            verdict = self._ask("hold", asked, amounts)
        return verdict

    def update(self, key: str, change: Callable[[str | None, float], str | None]) -> str | None:
        while True:
            old, now = self.get(key)
            if self._ask("compare_and_set", key, old, change(old, now)):
                return old

    def get(self, key: str) -> tuple[str | None, float]:
        value, now = self._ask("get", key)
        return value, now

    def settle(self, hold_id: str, step: CallRecord | None, memory: Mapping[str, str] | None = None) -> None:
        self._ask("settle", hold_id, step, memory)

    def revise(self, hold_id: str, step: CallRecord) -> bool:
        return bool(self._ask("revise", hold_id, step))

    def balances(self, accounts: Sequence[Account]) -> tuple[Balance, ...]:
        return tuple(self._ask("balances", _plain(accounts)))

    def adjust(self, run_id: str, grants: Mapping[str, int]) -> Mapping[str, int]:
        return dict(self._ask("adjust", run_id, grants))

    def poll(
        self, run_ids: Collection[str], keys: Collection[str], waiting: Mapping[str, str] | None = None
    ) -> list[Kill]:
        return list(self._ask("poll", run_ids, keys, waiting))

    def open_run(self, start: RunStart) -> SavedRun:
        return SavedRun(*self._ask("open_run", start))

    def close_run(self, end: RunEnd) -> SavedRun:
        return SavedRun(*self._ask("close_run", end))


def _plain(accounts: Sequence[Account]) -> tuple[Account, ...]:
    return tuple(each._replace(store=None) for each in accounts)
