"""The state of a run, and of the tree of runs that it belongs to."""

import math
import threading
from collections import Counter, deque
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from loopbound.rules.bounds import Bounds
from loopbound.rules.estimates import PromptMemory
from loopbound.rules.repeats import Detector
from loopbound.runtime import events
from loopbound.runtime.clock import Clock
from loopbound.runtime.effects import Signal, StoreCall, Wait
from loopbound.runtime.scope import caller, running_loop
from loopbound.stores.ledger import Ledger
from loopbound.values.amounts import ZERO, Amounts
from loopbound.values.caps import Cap
from loopbound.values.events import Event, EventKind
from loopbound.values.outcome import ApprovalRequest, Outcome, Status, Stop
from loopbound.values.terms import Terms
from loopbound.values.text import plain

if TYPE_CHECKING:
    from loopbound.runtime.accounts import Draw
    from loopbound.runtime.call import Call
    from loopbound.runtime.model_call import ModelCall

JOURNAL_STEPS = 1000
UNSET: Any = object()


class Latch(NamedTuple):
    """A stop that has taken effect. The first one stays."""

    run: "Live"
    stop: Stop
    status: Status
    request: ApprovalRequest | None = None


class Tree:
    """What an outermost run shares with all the runs inside it."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.lock = threading.RLock()
        self.changed = Signal()
        self.calls: set[Call] = set()
        """Calls that have a hold."""
        self.deciding = False
        """A person is being asked, so admission waits."""
        self.missed_store = False
        """A call went ahead while the store was down, so the store may not have counted it yet."""
        self.decisions = 0
        self.regrants = 0
        self.prompts = PromptMemory()
        self.shown: deque[object] = deque(maxlen=16)
        """Objects whose ids stand for them in recent prompts off the wire."""
        self.tiers: dict[str, str] = {}
        """The service tier of each model's last reply."""
        self.allowances: dict[str, Amounts] = {}
        """The most that a call off the wire has cost, by model."""
        self.longest_reply = 0
        self.unanswered = 0
        """Tool calls that a model asked for and that have not reached a governed tool."""
        self.active: dict[int, set[ModelCall]] = {}
        """Model calls that are waiting or in flight, by conversation."""

    def store(self, method: Callable[..., Any], *args: Any) -> StoreCall:
        return StoreCall(self.ledger.durable, method, args)

    def wait(self, version: int, seconds: float = 0.25) -> Wait:
        return Wait(self.changed, version, seconds)


class Live:
    def __init__(
        self,
        terms: Terms,
        run_id: str,
        parent: "Live | None",
        tree: Tree,
        *,
        tenant: str | None,
        caps: tuple[tuple[str, Cap], ...],
        task: str | None,
    ) -> None:
        self.terms, self.id, self.parent, self.tree = terms, run_id, parent, tree
        self.tenant: str | None = tenant or (parent.tenant if parent else None)
        self.task = task
        self.caps = caps
        """Its shared accounts, each with the bound that a stop on it names."""
        self.chain: tuple[Live, ...] = (self, *parent.chain) if parent else (self,)
        self.bounds: Bounds = Bounds(terms, parent.bounds if parent else None)
        self.clock = Clock()
        self.host, self.loop = caller(), running_loop()
        self.listeners: list[events.Listener] = list(parent.listeners) if parent else []
        if terms.on_event and terms.on_event not in self.listeners:
            self.listeners.append(terms.on_event)
        repeats = self.bounds.repeats
        self.detector = Detector(repeats, self._is_polling) if repeats else None
        self.public: Any = None
        self.draws: tuple[int, list[Draw]] = (-1, [])
        """Its accounts, as they were at that count of the tree's regrants."""
        self.stored = False
        self.queued = False
        """Its start is waiting for the store to come back."""

        self.spent = ZERO
        self.likely = ZERO
        """Like `spent`, with a fair guess in place of each worst-case estimate. Soft bounds look at this."""
        self.spent_by: dict[str, Amounts] = {}
        self.tools: Counter[str] = Counter()
        self.estimated = False
        self.hard = True
        self.warnings: dict[str, str] = {}
        self.noted: set[str] = set()
        self.journal: deque[dict[str, Any]] = deque(maxlen=JOURNAL_STEPS)
        self.partial: Any = UNSET
        self.undo: list[Callable[[], Any]] = []

        self.latched: Latch | None = None
        self.aborted = False
        """Work in flight is being interrupted."""
        self.interrupts: set[Callable[[], None]] = set()
        self.refusals: Counter[tuple[int, int]] = Counter()
        self.first_refusal = math.inf
        self.closing: Stop | None = None
        """The stop that a wrap-up is due for."""
        self.passes = 0
        """Requests without tools that went by while the wrap-up was due."""
        self.wrapped_up = False
        """A request has been made its last."""
        self.answer: str | None = None
        self.offered_tools = False
        self.has_agent = False
        """It has made a model call that was not inside a tool."""
        self.notice: str | None = None
        """Text for the model, to go out with the next request."""
        self.denials: dict[str, str] = {}
        self.inherited: Outcome | None = None
        """How an adapter's run directly inside this one ended, if nothing has been sent since."""
        self.outcome: Outcome | None = None

    def _is_polling(self, tool: str) -> bool:
        return any(run.bounds.tool_rule(tool).polling for run in self.chain)

    def stopped(self) -> Latch | None:
        """The stop of this run, or else of the nearest run above it."""
        return next((run.latched for run in self.chain if run.latched), None)

    def is_aborted(self) -> bool:
        return self.aborted or (self.parent is not None and self.parent.is_aborted())

    def seconds_left(self) -> float:
        """Until this run's own deadline, which a shadow bound does not have."""
        return self.bounds.deadline - self.clock.elapsed()

    def least_seconds_left(self) -> float:
        """Until the first deadline of this run and those above it."""
        left = self.bounds.deadline - self.clock.elapsed()
        return min(left, self.parent.least_seconds_left()) if self.parent else left

    def regrant(self, grants: Mapping[str, int]) -> None:
        self.bounds.regrant(dict(grants))
        self.tree.regrants += 1

    def has_set_deadline(self) -> bool:
        return any(
            not run.bounds.is_default("seconds") and run.seconds_left() < math.inf for run in self.chain
        )

    def latch(self, stop: Stop, status: Status | None = None, request: ApprovalRequest | None = None) -> bool:
        """Stop the run. Returns whether this was its first stop. It calls no listener."""
        if status is None:
            status = Status.FAILED if self.bounds.action(stop.bound) == "fail" else Status.INCOMPLETE
        with self.tree.lock:
            if self.latched:
                return False
            self.latched = Latch(
                self, (status is Status.INCOMPLETE and self.closing) or stop, status, request
            )
        self.tree.changed.fire()
        return True

    def abort(self, stop: Stop, status: Status | None = None) -> None:
        """Stop the run and interrupt its work."""
        self.latch(stop, status)
        self.aborted = True
        self.tree.changed.fire()
        for interrupt in self.interrupts.copy():
            interrupt()

    def first(self, key: str) -> bool:
        """True once for each key."""
        with self.tree.lock:
            new = key not in self.noted
            self.noted.add(key)
        return new

    def warn(self, key: str, text: str) -> None:
        """Add a warning, once for each key, to this run and those above it."""
        with self.tree.lock:
            if key in self.warnings:
                return
            for run in self.chain:
                run.warnings.setdefault(key, text)
        events.log.warning("%s", plain(text), extra={"run_id": self.id})
        self.emit("warning", subject=key.partition(":")[0], detail=text)

    def soften(self, key: str, text: str) -> None:
        """Record that a call had no true upper bound."""
        for run in self.chain:
            run.hard = False
        self.warn(key, text)

    @property
    def is_heard(self) -> bool:
        return bool(self.listeners or events.everywhere)

    def emit(self, kind: EventKind, **fields: Any) -> None:
        if self.is_heard:
            parent_id = self.parent.id if self.parent else None
            event = Event(
                kind=kind,
                run_id=self.id,
                name=self.terms.name,
                parent_id=parent_id,
                tenant=self.tenant,
                **fields,
            )
            events.deliver([*self.listeners, *events.everywhere], event)
