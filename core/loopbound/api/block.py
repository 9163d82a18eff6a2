"""A run for a `with` or `async with` block."""

import sys
from functools import partial
from types import FrameType

from loopbound.api.install import follow_into_other_loops
from loopbound.api.run import Run
from loopbound.api.runner import GRACE, Runner
from loopbound.lifecycle.dropped import Droppable
from loopbound.state import events
from loopbound.state.frame_walk import Block
from loopbound.state.interrupt import Cancellable
from loopbound.state.refusal import Refused
from loopbound.state.scope import current

_LOST = (
    "The run's `with` block was left in another context than it was entered in, as in a sync FastAPI "
    "dependency, so the calls in between may have been outside the run. Use an `async def` dependency, "
    "loopbound.asgi.BudgetMiddleware, budget.stream(...), or run.bind(fn) around the work."
)
_STEPS_IN_TASKS = (
    "The steps of this run's async generator were taken in different tasks, so tasks and threads that they "
    "started may have been outside the run. Use budget.astream(generator) in place of the `with` block."
)


class RunBlock:
    """What `budget.start()` returns."""

    def __init__(self, lifetime: Runner) -> None:
        self._lifetime, self._droppable = lifetime, Droppable()

    def _enter(self, frame: FrameType) -> Run:
        self._block, scope = Block(frame), self._lifetime._scope
        self._run = scope.run
        if self._block.in_generator:
            follow_into_other_loops()
        self._block.enter(scope._replace(block=self._block))
        return self._lifetime.run

    def _leave(self, error: BaseException | None) -> None:
        if self._block.in_generator and not isinstance(error, GeneratorExit):
            current()  # this last step may be the first to look for the run
            if self._block.may_have_missed_tasks:
                events.warn(self._run, "hard:context", _STEPS_IN_TASKS, hard=False, aloud=True)
        if self._block.leave():
            return
        # A generator's block follows its steps. If those made no call, the work was probably elsewhere.
        tally = self._run.tally
        if not (self._block.in_generator and (error or any(tally.spent) or tally.holds)):
            events.warn(self._run, "hard:context", _LOST, hard=False, aloud=True)

    def __enter__(self) -> Run:
        self._lifetime.open()
        return self._enter(sys._getframe(1))

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            self._leave(error)
        finally:
            self._droppable.end(partial(self._lifetime.close, self._run.work.value, error=error))

    async def __aenter__(self) -> Run:
        await self._lifetime.aopen()
        run = self._enter(sys._getframe(1))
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
