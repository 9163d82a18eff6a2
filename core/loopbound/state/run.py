"""The state of one run: who it is, its bounds and clock, and the parts that change as it goes."""

import math
import os
import time
from collections.abc import Callable, Generator, Mapping
from typing import Any, Literal, NamedTuple

from loopbound.state.bounds import Bounds
from loopbound.state.clock import Clock
from loopbound.state.stopping import StopState
from loopbound.state.tally import Tally
from loopbound.state.threads import caller, running_loop
from loopbound.state.tree import Tree
from loopbound.state.work import Work
from loopbound.stores.ledger import Ledger
from loopbound.stores.spanning import spanning
from loopbound.values.budget_fields import BudgetFields
from loopbound.values.caps import Cap, Rate
from loopbound.values.events import Event
from loopbound.values.fingerprints import key_from
from loopbound.values.outcome import ApprovalRequest, Outcome, Status, Stop

Listener = Callable[[Event], Any]


class Stopped(NamedTuple):
    """A stop, and the run whose stop it is."""

    run: "RunState"
    stop: Stop
    status: Status
    request: ApprovalRequest | None = None


class LatestOutcome:
    """A run's outcome as late work amends it, for a reader that must not keep the whole run in memory."""

    outcome: Outcome | None = None


class RunState:
    def __init__(
        self,
        budget: BudgetFields,
        run_id: str,
        parent: "RunState | None",
        store: Ledger,
        *,
        tenant: str | None,
        caps: tuple[tuple[str, Cap], ...],
        rates: tuple[Rate, ...],
        task: str | None,
    ) -> None:
        self.budget, self.id, self.parent, self.task = budget, run_id, parent, task
        tree = parent.tree if parent else Tree()
        self.tree: Tree = tree
        self.tenant: str | None = tenant or (parent.tenant if parent else None)
        self.caps = caps
        """Its shared accounts, each with the bound that a stop on it names."""
        self.rates = rates
        self.chain: tuple[RunState, ...] = (self, *parent.chain) if parent else (self,)
        """This run and those above it, innermost first."""
        self.store = store
        """Where it is recorded, and its caps are kept."""
        self.ledger = spanning(*dict.fromkeys(run.store for run in self.chain)) if parent else store
        """What its calls draw on: its store, and any others that the runs above it have."""
        self.stored_chain = [run for run in self.chain if run.store is store]
        """The part of `chain` that its store knows of."""
        self.start_record: Literal["written", "queued"] | None = None
        """Whether its store has its start, or will get it once it is back."""
        self.pid, self.opener, self.loop = os.getpid(), caller(), running_loop()
        self.listeners: tuple[Listener, ...] = parent.listeners if parent else ()
        if budget.on_event and budget.on_event not in self.listeners:
            self.listeners += (budget.on_event,)

        self.bounds: Bounds = Bounds(budget, parent.bounds if parent else None)
        self.clock = Clock()
        self.seed = os.urandom(16).hex()
        self.key = key_from(self.seed)
        """For the fingerprints that it stores. A resumed run gets back the key of its first life."""
        self.stopping: StopState[Stopped] = StopState(tree)
        self.tally, self.work = Tally(tree), Work()
        self.plugins: tuple[Any, ...] = ()
        """Each `Plugin` that sees its calls: its own, and those of the runs above it."""
        self.accounts: Any = None
        """Its `RunAccounts`, which `accounts_of` keeps up to date."""
        self.handle: object = None
        """The `Run` that users get, which `handle_of` makes."""
        self.outcome: Outcome | None = None
        self.latest = LatestOutcome()
        self.ended_at = math.inf
        """By `time.monotonic`. Its own clock cannot tell, since that may be paused."""
        self.postponed: Callable[[], Generator[Any, Any, None]] | None = None
        """If the run has yet to start, the routine that starts it. Its first call or inner run does that."""
        self._on_late_change: Callable[[], None] | None = None
        self._seen: set[str] = set()

    def once(self, key: str) -> bool:
        """True once for each key."""
        with self.tree.lock:
            is_new = key not in self._seen
            self._seen.add(key)
        return is_new

    def postpone(self, start: Callable[[], Generator[Any, Any, None]] | None) -> None:
        self.postponed = start

    def grant(self, totals: Mapping[str, int]) -> None:
        """Put in force all that has been granted on top of the budget."""
        self.bounds.regrant(dict(totals))
        self.tree.grants += 1
        self.tree.limits_version += 1

    def seconds_left(self) -> float:
        """Until this run's own deadline, which a shadow bound does not have."""
        return self.bounds.deadline - self.clock.elapsed()

    def least_seconds_left(self) -> float:
        """Until the first deadline of this run and those above it."""
        left = self.bounds.deadline - self.clock.elapsed()
        return min(left, self.parent.least_seconds_left()) if self.parent else left

    def is_polling(self, tool: str) -> bool:
        return any(run.bounds.tool_rule(tool).polling for run in self.chain)

    def has_set_deadline(self) -> bool:
        return any(
            not run.bounds.is_default("seconds") and run.bounds.deadline < math.inf for run in self.chain
        )

    def stop(self, stop: Stop, status: Status | None = None, request: ApprovalRequest | None = None) -> bool:
        """Stop the run. Returns whether this was its first stop. It calls no listener."""
        if status is None:
            status = Status.FAILED if self.bounds.action(stop.bound) == "fail" else Status.INCOMPLETE
        if status is Status.INCOMPLETE and self.stopping.due:
            stop = self.stopping.due  # that bound was reached first
        return self.stopping.set(Stopped(self, stop, status, request))

    def abort(self, stop: Stop, status: Status | None = None) -> None:
        """Stop the run and interrupt its work."""
        self.stop(stop, status)
        self.stopping.abort()

    def due_stop(self) -> Stopped | None:
        """The stop that follows the run's last call. Until then, it refuses other calls."""
        return Stopped(self, due, Status.INCOMPLETE) if (due := self.stopping.due) else None

    def stopped(self) -> Stopped | None:
        """The stop of this run, or else of the nearest run above it."""
        return next((run.stopping.reason for run in self.chain if run.stopping.reason), None)

    def is_aborted(self) -> bool:
        return self.stopping.aborted or (self.parent is not None and self.parent.is_aborted())

    def on_abort(self, interrupt: Callable[[], None], *, wanted: bool = True) -> None:
        """Begin or cease to call `interrupt`, on any thread, when this run or one above it is aborted."""
        for run in self.chain:
            run.stopping.watch(interrupt, wanted=wanted)
            if wanted and run.stopping.aborted:
                interrupt()

    def end(self, outcome: Outcome, on_late_change: Callable[[], None]) -> None:
        self.ended_at = min(self.ended_at, time.monotonic())
        self.outcome = self.latest.outcome = outcome
        self._on_late_change = on_late_change

    def note_late_change(self) -> None:
        """Work that outlives a run has taken or settled a hold, has stopped it, or has cleared `hard`."""
        for run in self.chain:
            if run._on_late_change:
                run._on_late_change()
