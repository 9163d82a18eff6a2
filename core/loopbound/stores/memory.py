"""The ledger of one process."""

import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import inf
from operator import add, sub
from typing import NamedTuple

from loopbound.stores import approvals
from loopbound.stores.backend import (
    Control,
    FoundStep,
    revised,
)
from loopbound.stores.cells import Cell, Reserve, post, shared_balance
from loopbound.stores.ledger import (
    RESERVE,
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
from loopbound.stores.stored_run import RESUME, StoredRun, gone
from loopbound.values.forks import ForkAware
from loopbound.values.newest import Newest
from loopbound.values.periods import span_at

KEPT_FINISHED = 1_000
KEPT_PAUSED = 10_000
KEPT_STEPS = 2_000
KEPT_ESTIMATES = 10_000

_new = tuple.__new__  # skips a NamedTuple's Python-level constructor on the hot path


@dataclass(slots=True, eq=False)
class _Cell(Cell):
    holds: int = 0


@dataclass(slots=True, eq=False)
class MemoryRun(StoredRun):
    cells: dict[str, _Cell] = field(default_factory=lambda: {"": _Cell()})
    lives: int = 0
    children: int = 0
    """Live runs directly below it."""

    @property
    def busy(self) -> bool:
        return bool(self.lives or self.children or any(cell.holds for cell in self.cells.values()))


class _Estimate(NamedTuple):
    found: FoundStep
    cells: list[_Cell]


class MemoryLedger(Ledger, ForkAware):
    durable = False

    def __init__(self) -> None:
        self.clock = time.time
        self._lock = threading.RLock()  # a finalizer may settle while its thread is in here
        self._runs: dict[str, MemoryRun] = {}
        self._finished: OrderedDict[str, None] = OrderedDict()
        self._paused: OrderedDict[str, None] = OrderedDict()
        self._shared: dict[tuple[str, str], _Cell] = {}
        self._controls: dict[str, Control] = {}
        self._reserves: dict[str, list[Reserve]] = {}
        self._holds: dict[str, tuple[HoldRequest, list[_Cell], float]] = {}
        self._steps: deque[tuple[str, MemoryRun, float, str, str, str, CallRecord]] = deque(maxlen=KEPT_STEPS)
        self._estimates: Newest[str, _Estimate] = Newest(KEPT_ESTIMATES)
        self._values: dict[str, str] = {}
        self._resume_keys: dict[str, set[str]] = {}
        self.watch_forks()

    def before_fork(self) -> None:
        self._lock.acquire()

    def after_fork(self, child: bool) -> None:
        if child:
            self._lock = threading.RLock()
        else:
            self._lock.release()

    def open_run(self, start: RunStart) -> SavedRun:
        with self._lock:
            now = self.clock()
            run = self._runs.get(start.run_id)
            resumed = run is not None
            if run is None:
                run = self._runs[start.run_id] = MemoryRun(start, now, now)
            else:
                if run.lives:
                    start = start._replace(root_id=run.start.root_id, parent_id=run.start.parent_id)
                run.reopen(start, now)
                self._paused.pop(start.run_id, None)
                self._finished.pop(start.run_id, None)
            run.lives += 1
            run.lease = inf
            if run.lives == 1 and (parent := self._runs.get(start.parent_id or "")):
                parent.children += 1
            return _state(run, resumed)

    def hold(self, hold: HoldRequest) -> Verdict:
        with self._lock:
            now, runs, killed = self.clock(), self._runs, None
            for name in (hold.run_id, hold.root_id):
                if name not in runs or runs[name].killed is not None:
                    killed = killed or self._kill_of(name)
            cells, found = [], []
            if old := self._holds.get(hold.id):  # it does not count against the hold that would replace it
                post(old[1], sub, old[0].amounts, old[0].prepaid)
            try:
                for account in hold.accounts:
                    run_id, key, limits = account[:3]
                    if run_id is not None:
                        run = runs.get(run_id) or self._run(run_id)
                        if run.killed is not None:
                            killed = killed or self._kill_of(run_id)
                        cell = run.cells.get(key) or run.cells.setdefault(key, _Cell())
                        found.append(_new(Balance, (cell.spent, cell.held, limits, None, 0)))
                    else:
                        slot = key, span_at(account.period, now).name
                        cell = self._shared.get(slot) or self._shared.setdefault(slot, _Cell())
                        cell.usd_limit = limits.usd
                        if (control := self._controls.get(key)) and control.frozen is not None:
                            killed = killed or Kill(None, key, control.frozen)
                        found.append(self._shared_balance(account, cell, now, hold.accounts))
                    if cell not in cells:
                        cells.append(cell)
            finally:
                if old:
                    post(old[1], add, old[0].amounts, old[0].prepaid)
            balances = tuple(found)
            if (killed and not hold.late) or (amounts := hold.judge(balances)) is None:
                return Verdict(False, balances, killed)
            if hold.kind == RESERVE:
                self._set_aside(hold, amounts.usd)
                return Verdict(True, balances)
            if old:
                self.settle(hold.id, None)
            post(cells, add, amounts, hold.prepaid)
            for cell in cells:
                cell.holds += 1
            self._holds[hold.id] = _new(HoldRequest, (*hold[:4], amounts, *hold[5:-1], None)), cells, now
            return _new(Verdict, (True, balances, None))

    def _set_aside(self, hold: HoldRequest, usd: int) -> None:
        total = self._runs[hold.run_id].cells[""]
        for key in {account.key for account in hold.accounts if account.run_id is None}:
            others = [each for each in self._live_reserves(key) if each.run_id != hold.run_id]
            self._reserves[key] = [*others, Reserve(hold.run_id, total.spent.usd + usd, total)]

    def _live_reserves(self, key: str) -> list[Reserve]:
        found = self._reserves.get(key, ())
        return [each for each in found if (run := self._runs.get(each.run_id)) and run.lives]

    def _shared_balance(self, account: Account, cell: Cell, now: float, beside: Sequence[Account]) -> Balance:
        control, reserves = self._controls.get(account.key), self._live_reserves(account.key)
        return shared_balance(account, cell, now, control, reserves, beside)

    def balances(self, accounts: Sequence[Account]) -> tuple[Balance, ...]:
        found = []
        with self._lock:
            now = self.clock()
            for account in accounts:
                if account.run_id is None:
                    cell = self._shared.get((account.key, span_at(account.period, now).name), _Cell())
                    found.append(self._shared_balance(account, cell, now, accounts))
                else:
                    run = self._runs.get(account.run_id)
                    cell = run.cells.get(account.key, _Cell()) if run else _Cell()
                    found.append(Balance(cell.spent, cell.held, account.limits))
        return tuple(found)

    def _kill_of(self, run_id: str) -> Kill | None:
        run = self._run(run_id)
        return None if run.killed is None else Kill(run_id, None, run.killed)

    def settle(self, hold_id: str, step: CallRecord | None, memory: Mapping[str, str] | None = None) -> None:
        with self._lock:
            if (found := self._holds.pop(hold_id, None)) is None:
                return
            hold, cells, started = found
            for cell in cells:
                cell.holds -= 1
            post(cells, sub, hold.amounts, hold.prepaid)
            if step:
                post(cells, add, step.amounts, True, step.estimated)
            if step and (run := self._runs.get(hold.run_id)):
                about = started, hold.kind, hold.name, hold.label
                self._steps.append((hold_id, run, *about, step))
                if step.estimated:
                    charge = FoundStep(hold_id, hold.run_id, run.start.tenant, *about, "unconfirmed", step)
                    self._estimates.put(hold_id, _Estimate(charge, cells))
            if memory:
                for run_id, text in memory.items():
                    if run := self._runs.get(run_id):
                        run.memory = text

    def revise(self, hold_id: str, step: CallRecord) -> bool:
        return self._replace(
            hold_id, partial(revised, late=step), "unconfirmed" if step.estimated else "settled"
        )

    def _replace(self, hold_id: str, change: Callable[[CallRecord], CallRecord], state: str) -> bool:
        with self._lock:
            if (estimate := self._estimates.get(hold_id)) is None or estimate.found.state == "settled":
                return False
            old = estimate.found.step
            new = change(old)
            post(estimate.cells, sub, old.amounts, True, old.estimated)
            post(estimate.cells, add, new.amounts, True, new.estimated)
            self._estimates[hold_id] = _Estimate(
                estimate.found._replace(state=state, step=new), estimate.cells
            )
            return True

    def adjust(self, run_id: str, grants: Mapping[str, int]) -> Mapping[str, int]:
        with self._lock:
            return self._run(run_id).grant(dict(grants))

    def poll(
        self, run_ids: Collection[str], keys: Collection[str], waiting: Mapping[str, str] | None = None
    ) -> list[Kill]:
        with self._lock:
            for run_id in self._runs.keys() & run_ids:
                self._runs[run_id].waiting = (waiting or {}).get(run_id)
            kills = [kill for run_id in run_ids if run_id in self._runs and (kill := self._kill_of(run_id))]
            for key in keys:
                if (reason := self._controls.get(key, Control()).frozen) is not None:
                    kills.append(Kill(None, key, reason))
            return kills

    def close_run(self, end: RunEnd) -> SavedRun:
        with self._lock:
            run = self._run(end.run_id)
            run.close(end, self.clock())
            if not end.amends:
                if run.lives == 1 and (parent := self._runs.get(run.start.parent_id or "")):
                    parent.children = max(0, parent.children - 1)
                run.lives = max(0, run.lives - 1)
                run.lease = inf if run.lives else 0
            self._shelve(run)
            return _state(run, False)

    def _run(self, run_id: str) -> MemoryRun:
        if (run := self._runs.get(run_id)) is None:
            raise gone(run_id)
        return run

    def _shelve(self, run: MemoryRun) -> None:
        """Queue a closed run for eviction, and evict the oldest that nothing is using."""
        run_id = run.start.run_id
        self._paused.pop(run_id, None)
        if run.finished:
            self._values.pop(approvals.PREFIX + run_id, None)
        shelf, size = (self._finished, KEPT_FINISHED) if run.finished else (self._paused, KEPT_PAUSED)
        shelf[run_id] = None
        for _ in range(len(shelf) - size):
            oldest = next(iter(shelf))
            if self._runs[oldest].busy:
                shelf.move_to_end(oldest)
            else:
                self._forget(oldest)

    def _forget(self, run_id: str) -> None:
        del self._runs[run_id]
        self._finished.pop(run_id, None)
        self._paused.pop(run_id, None)
        for key in (approvals.PREFIX + run_id, *self._resume_keys.pop(run_id, ())):
            self._values.pop(key, None)

    def get(self, key: str) -> tuple[str | None, float]:
        return self._values.get(key), self.clock()

    def update(self, key: str, change: Callable[[str | None, float], str | None]) -> str | None:
        with self._lock:
            old = self._values.get(key)
            new = change(old, self.clock())
            if old is not None:
                del self._values[key]
                self._resume_keys.get(old, set()).discard(key)
            if new is not None:
                self._values[key] = new
                if key.startswith(RESUME):
                    self._resume_keys.setdefault(new, set()).add(key)
            return old


def _state(run: MemoryRun, resumed: bool) -> SavedRun:
    total = run.cells[""]
    return run.state(resumed, total.spent.plus(total.held), bool(total.estimates))
