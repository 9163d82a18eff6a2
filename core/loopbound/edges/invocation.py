"""An adapter's runs: one for each invocation of the framework."""

import threading
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self, TypeVar

from loopbound.edges.budget import Budget
from loopbound.edges.run import Run
from loopbound.edges.session import GRACE, Session
from loopbound.runtime import report
from loopbound.runtime.actions import store_failed
from loopbound.runtime.effects import Steps, StoreCall, adrive, drive
from loopbound.runtime.escalation import clocks_stopped
from loopbound.runtime.interrupt import abandonable, cancellable, listen, unlisten
from loopbound.runtime.opening import ledger_of
from loopbound.runtime.refusal import Refused, exceeded
from loopbound.runtime.scope import SCOPE, Scope, Within, call_within
from loopbound.runtime.wrap_up import is_top
from loopbound.stores.ledger import StoreError
from loopbound.values.caps import Cap
from loopbound.values.decision import Decision
from loopbound.values.outcome import BudgetExceeded, Outcome, Status, Stop

T = TypeVar("T")
_RESUME = "resume:"


class Adapter:
    """The part of an adapter object that every framework shares.

    `tenant`, `caps`, `run_id`, `task` and `decision` are values, or functions of the invocation.
    """

    def __init__(
        self,
        budget: Budget | None = None,
        *,
        tenant: str | Callable[[Any], str | None] | None = None,
        caps: Iterable[Cap] | Callable[[Any], Iterable[Cap]] = (),
        run_id: str | Callable[[Any], str | None] | None = None,
        task: str | Callable[[Any], str | None] | None = None,
        decision: Decision | bool | Callable[[Any], Decision | bool | None] | None = None,
    ) -> None:
        if budget is not None and not isinstance(budget, Budget):
            raise TypeError(f"budget must be a loopbound.Budget, not {type(budget).__name__}.")
        self.budget = budget
        caps = caps if callable(caps) else (caps,) if isinstance(caps, Cap) else tuple(caps)
        self._options: dict[str, Any] = {"tenant": tenant, "caps": caps, "run_id": run_id, "task": task}
        self._options["decision"] = decision
        self._runs = _Runs()

    @property
    def outcome(self) -> Outcome:
        """The last run's outcome, for scripts."""
        if self._runs.overlapped:
            raise RuntimeError(
                "Runs of this object have overlapped, so it has no one last outcome. "
                "Open `with budget.start() as run:` around each call and read run.outcome."
            )
        if self._runs.last is None:
            raise RuntimeError("No run of this object has ended yet.")
        return self._runs.last


class _Runs:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.open: set[Invocation] = set()
        self.overlapped = False
        self.last: Outcome | None = None

    def __deepcopy__(self, memo: object) -> Self:
        return self  # a framework that copies its settings still reports to the user's object


class Invocation:
    """One run of an adapter: `open`, do the work while `active`, then `close`.

    With no budget it joins the run that is open; with none open, `native()` gives the budget.
    `subject` is what the adapter's functions of the invocation receive. `resumes` is the key that
    an earlier invocation was paused under, and `decision` answers the question that paused it.
    """

    _session: Session

    def __init__(
        self,
        adapter: Adapter,
        subject: object,
        native: Callable[[], Budget] = Budget,
        *,
        resumes: str | None = None,
        decision: Decision | bool | None = None,
    ) -> None:
        self._outer = outer = SCOPE.get()
        self._runs, self._resumes, self._decision = adapter._runs, resumes, decision
        self.budget = adapter.budget or (Budget() if outer else native())
        self._options = {
            name: each(subject) if callable(each) else each for name, each in adapter._options.items()
        }

    @property
    def run(self) -> Run:
        return self._session._run

    @property
    def enforces(self) -> bool:
        """False in shadow mode, where the framework's own limits are all that ends a runaway."""
        bounded = [run for run in self.run._live.chain if run.bounds.base]
        return not bounded or any(run.bounds.action("model_calls") != "warn" for run in bounded)

    def active(self, label: str | None = None) -> Within:
        """A block in which the work belongs to this run, and is attributed to `label`."""
        scope = self._session._scope
        return Within(scope if label is None else scope._replace(label=label))

    def open(self) -> Self:
        return drive(self._open())

    async def aopen(self) -> Self:
        return await adrive(self._open())

    def _open(self) -> Steps[Self]:
        options, failure = self._options, None
        if self._resumes is not None and options["run_id"] is None:
            ledger = ledger_of(self.budget, self._outer and self._outer.run)
            try:
                options["run_id"], _ = yield StoreCall(ledger.durable, ledger.get, (_RESUME + self._resumes,))
            except StoreError as error:
                failure = error
        decision = options.pop("decision")
        decision = decision if self._decision is None else self._decision
        self._session = Session(self.budget, **options, decision=decision if options["run_id"] else None)
        yield from self._session._open(self._outer)
        if failure:
            store_failed(self.run._live, failure)
        with self._runs.lock:
            chain = self.run._live.chain
            self._runs.overlapped |= any(other.run._live not in chain for other in self._runs.open)
            self._runs.open.add(self)
        return self

    def framework_limit(self, detail: str, limit: float | None = None) -> None:
        """Record that the framework's own limit ended the work."""
        self.run._live.latch(Stop(bound="framework_limit", limit=limit, used=limit, detail=detail))

    def on_interrupt(self, callback: Callable[[], None]) -> Callable[[], None]:
        """Call `callback`, on any thread, at the deadline or a stop from outside. Returns its undo."""
        listen(self.run._live, callback)
        return lambda: unlisten(self.run._live, callback)

    async def until_deadline(self, work: Awaitable[T], label: str | None = None) -> T:
        """Await `work` in this run. If it outlasts the run, cancel it and raise `BudgetExceeded`."""
        try:
            with self.active(label):
                return await cancellable(self.run._live, work, GRACE)
        except Refused as refusal:
            raise BudgetExceeded(
                report.outcome(self.run._live, refusal.latch.status, refusal.latch)
            ) from None

    def close(
        self, value: object = None, *, error: BaseException | None = None, paused: str | None = None
    ) -> Outcome:
        """End the run, and return its outcome if the invocation's `value` or `error` should stand.

        A stop raises `BudgetExceeded`. `paused` is the key that the framework's pause will resume by;
        with it, a run that waits for a person is returned too. Set `run.partial` first.
        """
        return drive(self._close(value, error, paused))

    async def aclose(
        self, value: object = None, *, error: BaseException | None = None, paused: str | None = None
    ) -> Outcome:
        return await adrive(self._close(value, error, paused))

    def _close(self, value: object, error: BaseException | None, paused: str | None) -> Steps[Outcome]:
        live, outer = self.run._live, self._outer
        self.run.value = value
        try:
            latch = live.stopped()
            is_paused = paused is not None and (not latch or latch.status is Status.PAUSED)
            if is_paused or self._resumes is not None:
                yield from self._remember(paused if is_paused else None)
            yield from self._session._close(error, paused=is_paused)
        except BudgetExceeded as stop:
            if paused is None or stop.outcome.status is not Status.PAUSED:
                raise
        finally:
            with self._runs.lock:
                self._runs.open.discard(self)
                self._runs.last = outcome = live.outcome
            if outer and outcome and is_top(outer, outer.run):
                has_news = outcome.stop or outcome.status is Status.PAUSED
                outer.run.inherited = outcome if has_news else None
                if outcome.status is Status.COMPLETE and outer.run.public.value is None:
                    outer.run.public.value = value
        return self.run.outcome

    def _remember(self, paused: str | None) -> Steps[None]:
        live = self.run._live
        tree, ledger = live.tree, live.tree.ledger
        try:
            if self._resumes is not None and self._resumes != paused:
                yield tree.store(ledger.compare_and_set, _RESUME + self._resumes, live.id, None)
            if paused is not None:
                old, _ = yield tree.store(ledger.get, _RESUME + paused)
                yield tree.store(ledger.compare_and_set, _RESUME + paused, old, live.id)
        except StoreError as error:
            store_failed(live, error)


def labelled(label: str) -> Within:
    """A block whose calls are attributed to a node, an agent or a task."""
    scope = SCOPE.get()
    return Within(scope and scope._replace(label=label))


def capture() -> Callable[[], Within]:
    """Remember the current run, label and call. The result makes blocks that are back in them."""
    scope: Scope | None = SCOPE.get()
    return lambda: Within(scope)


def waiting_for_a_person() -> AbstractContextManager[None]:
    """A block that the clocks of the current run, and of those above it, leave out."""
    scope = SCOPE.get()
    return clocks_stopped(scope.run) if scope else nullcontext()


def raise_if_stopped() -> None:
    """Raise `BudgetExceeded` if the current run has stopped, so that a framework starts nothing new."""
    if (scope := SCOPE.get()) and (latch := scope.run.stopped()):
        raise exceeded(scope.run, latch)


def interruptible(what: str, fn: Callable[[], T]) -> T:
    """Call sync `fn`. Under a set deadline it gets a thread, and `BudgetExceeded` ends the wait."""
    if (scope := SCOPE.get()) is None:
        return fn()
    try:
        return abandonable(scope.run, what, lambda: call_within(scope, fn), GRACE)
    except Refused as refusal:
        raise exceeded(scope.run, refusal.latch) from None
