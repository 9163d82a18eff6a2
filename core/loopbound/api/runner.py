"""Open a run, do its work inside it, and close it: written once, for blocks, calls and streams."""

from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager, aclosing, closing
from functools import partial
from typing import Any, Self, TypeVar

from loopbound.api.install import install, warn_of_missing
from loopbound.api.run import Run, handle_of
from loopbound.api.steps import aeach_step, each_step
from loopbound.carrying.nesting import scope_to_nest_in
from loopbound.lifecycle import resuming
from loopbound.lifecycle.dropped import Droppable
from loopbound.lifecycle.ending import close_run
from loopbound.lifecycle.opening import new_run, open_run
from loopbound.patching.optional import OptionalPatch
from loopbound.state import report
from loopbound.state.effects import Routine, adrive, drive
from loopbound.state.framework_error import FrameworkError, with_outcome
from loopbound.state.interrupt import cancellable
from loopbound.state.lineage import own_lineage
from loopbound.state.refusal import Refused, count_refusal
from loopbound.state.run import RunState
from loopbound.state.scope import Scope, Within, current
from loopbound.values.budget_fields import BudgetFields
from loopbound.values.caps import Cap, Rate
from loopbound.values.decision import Decision, as_decision
from loopbound.values.outcome import BudgetExceeded, Outcome, Status, Stop

T = TypeVar("T")
GRACE = 0.2
"""How long async code has to end by itself after its calls are interrupted, before its task is cancelled."""
_END: Any = object()


class Runner:
    """`open`, do the work while `active`, then `close`. `call` and `stream` do all three."""

    _scope: Scope
    _outer: Scope | None = None
    _hooks: tuple[OptionalPatch, ...] = ()
    _resumes_itself = False
    """A framework's resume finds this run again, although it has no `run_id`."""
    _resumed_above: Sequence[RunState] = ()
    _cut_short: Stop | None = None

    def __init__(
        self,
        budget: BudgetFields,
        *,
        tenant: str | None = None,
        caps: Iterable[Cap | Rate] = (),
        run_id: str | None = None,
        task: str | None = None,
        decision: Decision | bool | None = None,
    ) -> None:
        if decision is not None and run_id is None:
            raise ValueError("decision= answers a paused run, so it needs that run's run_id=.")
        self._fields, self._decision = budget, None if decision is None else as_decision(decision)
        caps = (caps,) if isinstance(caps, Cap | Rate) else tuple(caps)
        self._options: dict[str, Any] = {"tenant": tenant, "caps": caps, "run_id": run_id, "task": task}

    @property
    def run(self) -> Run:
        """The run, once it is open."""
        return handle_of(self._scope.run)

    def active(self, label: str | None = None) -> AbstractContextManager[None]:
        """A block in which the work belongs to this run.

        Args:
            label: The node, agent or task that its calls are attributed to.
        """
        return Within(self._scope if label is None else self._scope._replace(label=label))

    def open(self) -> Self:
        """Start the run and its clock, or resume it."""
        return drive(self._open())

    async def aopen(self) -> Self:
        """Like `open`, on an event loop."""
        return await adrive(self._open())

    def close(
        self, value: object = None, *, error: BaseException | None = None, paused: str | None = None
    ) -> Outcome:
        """End the run, and return its outcome if the work's `value` or `error` should stand.

        A stop raises `BudgetExceeded`. Set `run.partial` first.

        Args:
            value: What the work returned.
            error: What the work raised.
            paused: The key that a framework's pause will resume by. With it, a run that waits for a person is
                returned too.
        """
        return drive(self._close(value, *self._judge(value, error, paused)))

    async def aclose(
        self, value: object = None, *, error: BaseException | None = None, paused: str | None = None
    ) -> Outcome:
        """Like `close`, on an event loop.

        Args:
            value: What the work returned.
            error: What the work raised.
            paused: The key that a framework's pause will resume by.
        """
        return await adrive(self._close(value, *self._judge(value, error, paused)))

    def _around(self) -> Scope | None:
        return current()

    def _open(self) -> Routine[Self]:
        if hasattr(self, "_scope"):
            raise RuntimeError("This run has been started already. Call budget.start() again for another.")
        hooks, options = install(), self._options
        has_own_name = options["tenant"] is not None or options["run_id"] is not None
        outer = self._outer = scope_to_nest_in(self._around(), has_own_name=has_own_name)
        run = new_run(self._fields, outer and outer.run, **options)
        self._scope = (outer or Scope(run))._replace(
            run=run, model_call=None, block=None, opener=own_lineage()
        )
        warn_of_missing(run, (*hooks, *self._hooks))
        try:
            if options["run_id"] is None and not self._resumes_itself:
                resuming.unnamed.add(run)
            elif options["run_id"] and (outer or self._resumes_itself):
                self._resumed_above = yield from resuming.resume_those_above(run, self._decision)
            yield from self._start(run)
        except (Exception, GeneratorExit):
            raise
        except BaseException as cancellation:
            yield from close_run(run, cancellation)
            raise
        return self

    def _start(self, run: RunState) -> Routine[None]:
        return open_run(run, self._decision)

    def _close(self, value: object, error: BaseException | None, paused: str | None) -> Routine[Outcome]:
        run = self._scope.run
        run.work.set_value(value)
        onward = yield from close_run(run, error, paused=paused is not None, cut_short=self._cut_short)
        if run.parent and self.run.outcome.status is Status.PAUSED:
            yield from resuming.note_those_above(run)
        if onward is not None and onward is not error:
            raise onward
        if onward is None and (stopped := run.stopped()):
            if stopped.run is not run:  # a loop that starts run after run must end too
                count_refusal(stopped)
            if isinstance(error, FrameworkError):
                raise with_outcome(error, self.run.outcome) from error.__cause__
            raise BudgetExceeded(self.run.outcome) from None
        return self.run.outcome

    def ending(self, value: Any, error: BaseException | None) -> str | None:
        """Override this to look at how the work ended. Return a pause's key if the framework has paused.

        Args:
            value: What the work returned.
            error: What the work raised.
        """
        return None

    def follows_from_stop(self, error: BaseException) -> bool:
        """Override this if the framework has errors of its own for a stop. Asked only once there is one.

        Args:
            error: What the work raised. Return True if the stop caused it.
        """
        return False

    def _judge(
        self, value: object, error: BaseException | None, paused: str | None
    ) -> tuple[BaseException | None, str | None]:
        """The error that the run fails with, and the key that it pauses under."""
        if (key := self.ending(value, error)) is not None:
            return None, key
        return None if error and self.run.stop and self.follows_from_stop(error) else error, paused

    def call(self, work: Callable[[], T]) -> T:
        """Open the run, do the work in it, and close it. Returns its value; a stop raises `BudgetExceeded`.

        Args:
            work: The framework's entry point.
        """
        self.open()
        try:
            with self.active():
                value = work()
        except BaseException as error:
            self.close(error=error)
            raise
        self.close(value)
        return value

    async def acall(self, work: Callable[[], Awaitable[T]]) -> T:
        """Like `call`. If the run has been opened already, the work is the rest of it.

        Args:
            work: The framework's async entry point. The deadline cancels it.
        """
        if not hasattr(self, "_scope"):
            await self.aopen()
        try:
            with self.active():
                value = await self._unless_aborted(work())
        except BaseException as error:
            await self.aclose(error=error)
            raise
        await self.aclose(value)
        return value

    async def until_deadline(self, work: Awaitable[T], label: str | None = None) -> T:
        """Await `work` in this run. If it outlasts the run, cancel it and raise `BudgetExceeded`.

        Args:
            work: A part of the run's work.
            label: The node, agent or task that its calls are attributed to.
        """
        with self.active(label):
            return await self._unless_aborted(work)

    async def _unless_aborted(self, work: Awaitable[T]) -> T:
        run = self._scope.run
        try:
            return await cancellable(run, work, GRACE)
        except Refused as refusal:
            raise BudgetExceeded(report.stopped_outcome(run, refusal.stopped)) from None

    def stream(self, items: Iterable[T] | Callable[[], Iterable[T]]) -> Generator[T, None, None]:
        """The run opens at the first step. The reader's own code, between steps, is outside it.

        Args:
            items: The framework's stream, or a function that makes it inside the run.
        """
        run, generator = self.open()._scope.run, Droppable()
        try:
            with closing(each_step(items, self.active)) as steps:
                while not run.is_aborted() and (item := next(steps, _END)) is not _END:
                    yield item
        except BaseException as error:
            generator.end(partial(self.close, error=error))
            raise
        self.close(run.work.value)

    async def astream(
        self, items: AsyncIterable[T] | Callable[[], AsyncIterable[T]]
    ) -> AsyncGenerator[T, None]:
        """Like `stream`. If `aopen` has been called already, the items are the rest of that run.

        Args:
            items: The framework's async stream, or a function that makes it inside the run.
        """
        run = (self if hasattr(self, "_scope") else await self.aopen())._scope.run
        try:
            async with aclosing(aeach_step(items, self.active)) as steps:
                while not run.is_aborted():
                    if (item := await self._unless_aborted(anext(steps, _END))) is _END:
                        break
                    yield item
        except BaseException as error:
            await self.aclose(error=error)
            raise
        await self.aclose(run.work.value)
