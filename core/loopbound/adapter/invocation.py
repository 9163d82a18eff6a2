"""An adapter's runs: one for each invocation of the framework."""

from collections.abc import Callable, Iterable
from typing import Any, Self, TypedDict

from loopbound import carrying
from loopbound.adapter.last_run import LastRuns
from loopbound.api.budget import Budget
from loopbound.api.runner import Runner
from loopbound.calls.actions import store_failed
from loopbound.calls.call import is_top
from loopbound.carrying.nesting import scope_to_nest_in
from loopbound.lifecycle.opening import answer_open_question, ledger_of
from loopbound.patching.optional import OptionalPatch
from loopbound.state.effects import Routine, StoreCall, adrive, in_store
from loopbound.state.framework_error import with_outcome
from loopbound.state.scope import Scope, current, current_if_deeper
from loopbound.stores.ledger import StoreError
from loopbound.stores.stored_run import RESUME
from loopbound.values.caps import Cap, Rate
from loopbound.values.decision import Decision, as_decision
from loopbound.values.outcome import BudgetExceeded, Outcome, Status, Stop

_LIMIT = "framework_limit:"


def decision_from(approvals: Iterable[bool]) -> Decision | None:
    """What a person's answers to a framework's paused tool calls say to the budget's own question.

    Args:
        approvals: For each paused call, whether it was approved.
    """
    if not (answers := list(approvals)):
        return None
    return Decision.grant() if all(answers) else Decision.redirect("A person rejected this tool call.")


def _made_real(native: Budget) -> Budget:
    """Where the framework's limits are the budget, reaching one of them is a stop."""
    return native.model_copy(update={"on_limit": {"framework_limit": "stop"}})


class AdapterOptions(TypedDict, total=False):
    """The keyword arguments of `Adapter`, for a subclass that passes them on."""

    tenant: str | Callable[[Any], str | None] | None
    """Whose run it is, for `tenant_usd` and for reports."""
    caps: Iterable[Cap | Rate] | Callable[[Any], Iterable[Cap | Rate]]
    """Each `Cap` and `Rate` that the run shares with others."""
    run_id: str | Callable[[Any], str | None] | None
    """Your own id for the run. That of a paused, crashed or failed run resumes it."""
    task: str | Callable[[Any], str | None] | None
    """A label for reports. Its first 200 characters are stored."""
    decision: Decision | bool | Callable[[Any], Decision | bool | None] | None
    """The answer to the question that paused the run."""


class Adapter:
    """The part of an adapter object that every framework shares.

    Each option is a value, or a function of the invocation that returns one.

    Args:
        budget: The limits for each run. With None, it joins the run that is open, or else makes the
            framework's own limits real.
        tenant: Whose run it is, for `tenant_usd` and for reports.
        caps: Each `Cap` and `Rate` that the run shares with others.
        run_id: Your own id for the run. That of a paused, crashed or failed run resumes it.
        task: A label for reports. Its first 200 characters are stored.
        decision: The answer to the question that paused the run.
    """

    def __init__(
        self,
        budget: Budget | None = None,
        *,
        tenant: str | Callable[[Any], str | None] | None = None,
        caps: Iterable[Cap | Rate] | Callable[[Any], Iterable[Cap | Rate]] = (),
        run_id: str | Callable[[Any], str | None] | None = None,
        task: str | Callable[[Any], str | None] | None = None,
        decision: Decision | bool | Callable[[Any], Decision | bool | None] | None = None,
    ) -> None:
        if budget is not None and not isinstance(budget, Budget):
            raise TypeError(f"budget must be a loopbound.Budget, not {type(budget).__name__}.")
        self.budget = budget
        """The budget that it was given, if any."""
        caps = caps if callable(caps) else (caps,) if isinstance(caps, Cap | Rate) else tuple(caps)
        self._options: dict[str, Any] = {"tenant": tenant, "caps": caps, "run_id": run_id, "task": task}
        self._options["decision"] = decision
        self._runs = LastRuns()
        carrying.install()  # now, since the task that makes the first run is started before that run

    @property
    def outcome(self) -> Outcome:
        """How the run ended that this thread or task last made, itself or in work that it started."""
        return self._runs.outcome()


class Invocation(Runner):
    """One run of an adapter. Use `call` or `stream`; or `open`, do the work while `active`, and `close`.

    Args:
        adapter: Gives the budget and the options. If it has no budget, this joins the run that is open.
        subject: What the adapter's functions of the invocation receive.
        native: Gives the budget if the adapter has none and no run is open.
        resumes: The key that an earlier invocation was paused under.
        decision: The answer to the question that paused it.
        hooks: The `optional` patches that the run should have.
    """

    _resumes_itself = True

    def __init__(
        self,
        adapter: Adapter,
        subject: object,
        native: Callable[[], Budget] = Budget,
        *,
        resumes: str | None = None,
        decision: Decision | bool | None = None,
        hooks: Iterable[OptionalPatch] = (),
    ) -> None:
        self._maker = adapter._runs.begin()
        options = {name: each(subject) if callable(each) else each for name, each in adapter._options.items()}
        given = options.pop("decision")
        has_own_name = options["tenant"] is not None or options["run_id"] is not None
        self._outer = scope_to_nest_in(current(), has_own_name=has_own_name)
        self.budget = adapter.budget or (Budget() if self._outer else _made_real(native()))
        """The budget of this run: the adapter's, or the one that stands in for it."""
        super().__init__(self.budget, **options)
        self._runs, self._resumes, self._hooks = adapter._runs, resumes, tuple(hooks)
        self._limit_error: BaseException | None = None
        self._answer = given if decision is None else decision

    @property
    def enforces(self) -> bool:
        """False in shadow mode, where the framework's own limits are all that ends a runaway."""
        bounded = [run for run in self._scope.run.chain if run.bounds.base]
        return not bounded or any(run.bounds.action("model_calls") != "warn" for run in bounded)

    @property
    def stops_at_framework_limit(self) -> bool:
        """Whether a limit of the framework's own is a stop, in place of the framework's own ending."""
        return any(run.bounds.is_chosen("framework_limit") for run in self._scope.run.chain)

    @property
    def has_set_deadline(self) -> bool:
        """Whether this run or one above it has a `seconds` that is not a default."""
        return self._scope.run.has_set_deadline()

    def is_polling(self, tool: str) -> bool:
        """Whether this run or one above it has `ToolRule(polling=True)` for a tool.

        Args:
            tool: The tool's name, as in `Budget(tools=...)`.
        """
        return self._scope.run.is_polling(tool)

    async def aanswer(self, decision: Decision | None) -> None:
        """Like `decision=`, for a framework that shows a person's answer only once the run is open.

        Args:
            decision: The person's answer, or None if there is none yet.
        """
        for run in (self._scope.run, *self._resumed_above):
            await adrive(answer_open_question(run, decision))

    def resume(self, key: str, decision: Decision | bool | None = None) -> None:
        """Give `resumes` and `decision` just before opening, where they must first be read from a store.

        Args:
            key: The key that an earlier invocation was paused under.
            decision: The answer to the question that paused it.
        """
        self._resumes, self._answer = key, self._answer if decision is None else decision

    def framework_limit(
        self, detail: str, limit: float | None = None, *, error: BaseException | None = None
    ) -> None:
        """Record that one of the framework's own limits was reached. `error` is what it raises for that.

        The work goes on and returns as it would alone, and its outcome is `incomplete`. If it ends in
        `error`, that is raised as a `BudgetExceeded` too. The run stops at once only where `on_limit`
        names `framework_limit`, or where the framework's limits are the budget.

        Args:
            detail: A sentence that says which limit it was.
            limit: The limit's value.
            error: The framework's exception, if it raises one.
        """
        run = self._scope.run
        if error or not self._cut_short:
            self._cut_short = Stop(bound="framework_limit", limit=limit, used=limit, detail=detail)
            self._limit_error = error
        if self.stops_at_framework_limit:
            (run.abort if error else run.stop)(self._cut_short)

    def on_interrupt(self, callback: Callable[[], None]) -> Callable[[], None]:
        """Call `callback`, on any thread, at the deadline or a stop from outside. Returns its undo.

        Args:
            callback: Ends the framework's work. It must not block.
        """
        self._scope.run.on_abort(callback)
        return lambda: self._scope.run.on_abort(callback, wanted=False)

    def _open(self) -> Routine[Self]:
        options, failure = self._options, None
        for install in self._hooks:
            install()
        if self._resumes is not None and options["run_id"] is None:
            ledger = ledger_of(self.budget, self._outer and self._outer.run, options["caps"])
            try:
                options["run_id"], _ = yield StoreCall(ledger.durable, ledger.get, (RESUME + self._resumes,))
            except StoreError as error:
                failure = error
        if options["run_id"] and self._answer is not None:
            self._decision = as_decision(self._answer)
        yield from super()._open()
        if failure:
            store_failed(self._scope.run, failure)
        return self

    def _around(self) -> Scope | None:
        return current_if_deeper(self._outer)  # a stream opens where it is first read

    def _close(self, value: object, error: BaseException | None, paused: str | None) -> Routine[Outcome]:
        run, outer = self._scope.run, self._outer
        if self._cut_short and error is not None and error is self._limit_error:
            error = None
            if self.enforces:  # a timeout can leave work spending. In shadow mode the error stands as it is.
                run.abort(self._cut_short)
        try:
            stopped = run.stopped()
            key = paused if not stopped or stopped.status is Status.PAUSED else None
            if key is not None or self._resumes is not None:
                yield from self._remember(key)
            yield from super()._close(value, error, key)
        except BudgetExceeded as stop:
            if self._limit_error and stop.outcome.stop == self._cut_short:
                raise with_outcome(self._limit_error, stop.outcome) from self._limit_error.__cause__
            if paused is None or stop.outcome.status is not Status.PAUSED:
                raise
        finally:
            self._runs.end(self._maker, run)
            if outer and (outcome := run.outcome) and is_top(outer, outer.run):
                outer.run.work.inner_run_ended(outcome, value)
        return self.run.outcome

    def _remember(self, paused: str | None) -> Routine[None]:
        run = self._scope.run
        ledger = run.ledger
        try:
            if self._resumes is not None and self._resumes != paused:
                yield in_store(run, ledger.compare_and_set, RESUME + self._resumes, run.id, None)
            if paused is not None:
                old, _ = yield in_store(run, ledger.get, RESUME + paused)
                yield in_store(run, ledger.compare_and_set, RESUME + paused, old, run.id)
            # A limit that was reached before a pause keeps the resumed run from being complete too.
            kept, _ = yield in_store(run, ledger.get, _LIMIT + run.id)
            self._cut_short = self._cut_short or (Stop.model_validate_json(kept) if kept else None)
            to_keep = self._cut_short.model_dump_json() if paused and self._cut_short else None
            if to_keep != kept:
                yield in_store(run, ledger.compare_and_set, _LIMIT + run.id, kept, to_keep)
        except StoreError as error:
            store_failed(run, error)
