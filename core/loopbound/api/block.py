"""A run for a `with` or `async with` block."""

import sys
import warnings
from functools import partial
from types import FrameType

from loopbound.api.dependency import request_of
from loopbound.api.install import follow_into_other_loops
from loopbound.api.run import Run
from loopbound.api.runner import GRACE, Runner
from loopbound.lifecycle.dropped import Droppable
from loopbound.state import events
from loopbound.state.frame_walk import Block, owner_of
from loopbound.state.interrupt import Cancellable
from loopbound.state.refusal import Refused
from loopbound.state.scope import current

_LOST = (
    "The run's `with` block was left in another context than it was entered in, so the calls in between "
    "may have been outside the run. Use budget.stream(...), or run.bind(fn) around the work."
)
_NEVER_ENTERED = "This budget.start() was never entered, so it bounded nothing. Write `with budget.start():`."
_STEPS_IN_TASKS = (
    "The steps of this run's async generator were taken in different tasks, so tasks and threads that they "
    "started may have been outside the run. Use budget.astream(generator) in place of the `with` block."
)


class RunBlock:
    """What `budget.start()` returns."""

    _is_for_a_request = False

    def __init__(self, lifetime: Runner, made_in: FrameType) -> None:
        self._lifetime, self._droppable = lifetime, Droppable()
        self._unentered_at: tuple[str, int] | None = made_in.f_code.co_filename, made_in.f_lineno

    def __del__(self) -> None:
        if self._unentered_at:
            warnings.warn_explicit(_NEVER_ENTERED, RuntimeWarning, *self._unentered_at)

    def _enter(self, frame: FrameType | None) -> Run:
        self._block, scope = Block(frame), self._lifetime._scope
        self._run = scope.run
        if self._block.in_generator:
            follow_into_other_loops()
        self._entered = scope._replace(block=self._block)
        self._block.enter(self._entered)
        return self._lifetime.run

    def _leave(self, error: BaseException | None) -> None:
        if self._block.in_generator and not isinstance(error, GeneratorExit):
            current()  # this last step may be the first to look for the run
            if self._block.may_have_missed_tasks:
                events.warn(self._run, "hard:context", _STEPS_IN_TASKS, hard=False, aloud=True)
        if self._block.leave() or self._is_for_a_request:
            return
        # A generator's block follows its steps. If those made no call, the work was probably elsewhere.
        tally = self._run.tally
        if not (self._block.in_generator and (error or any(tally.spent) or tally.holds)):
            events.warn(self._run, "hard:context", _LOST, hard=False, aloud=True)

    def __enter__(self) -> Run:
        self._unentered_at, frame = None, owner_of(sys._getframe(1))
        request = request_of(frame)
        self._lifetime.open()
        run = self._enter(frame)
        if request:
            self._is_for_a_request, (loop, context) = True, request
            loop.call_soon_threadsafe(self._block.enter, self._entered, context=context)
        return run

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            self._leave(error)
        finally:
            self._droppable.end(partial(self._lifetime.close, self._run.work.value, error=error))

    async def __aenter__(self) -> Run:
        self._unentered_at = None
        await self._lifetime.aopen()
        run = self._enter(owner_of(sys._getframe(1)))
        self._cancellable = Cancellable(self._run, GRACE).__enter__()
        self._run.on_abort(self._cancellable.interrupt)
        return run

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: object
    ) -> None:
        self._run.on_abort(self._cancellable.interrupt, wanted=False)
        try:
            self._cancellable.__exit__(kind)
        except Refused as refusal:
            error = refusal
        try:
            self._leave(error)
        finally:
            await self._lifetime.aclose(self._run.work.value, error=error)
