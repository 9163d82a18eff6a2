"""A run, as its user sees it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from loopbound.runtime import report
from loopbound.runtime.ending import CANCELLED
from loopbound.runtime.live import Live
from loopbound.runtime.scope import SCOPE, Scope, Within, call_within
from loopbound.values.outcome import ApprovalRequest, Outcome, Remaining, Status, Stop, Usage

F = TypeVar("F", bound=Callable[..., Any])


class Run:
    """One use of a budget. Get one from `budget.start()` or `current_run()`."""

    def __init__(self, live: Live) -> None:
        self._live = live
        self.value: Any = None
        """The result of a `with` block, for the verifier and the outcome."""

    @property
    def run_id(self) -> str:
        return self._live.id

    @property
    def tenant(self) -> str | None:
        return self._live.tenant

    @property
    def usage(self) -> Usage:
        return report.usage(self._live)

    @property
    def remaining(self) -> Remaining:
        return report.remaining(self._live)

    @property
    def stop(self) -> Stop | None:
        """What has stopped this run or one above it."""
        latch = self._live.stopped()
        return latch.stop if latch else None

    @property
    def request(self) -> ApprovalRequest | None:
        """What a person must decide, if this run or one above it has paused."""
        latch = self._live.stopped()
        return latch.request if latch else None

    @property
    def wrapping_up(self) -> bool:
        """The `bounded_model` call that the caller is in is the run's last, and should give an answer."""
        scope = SCOPE.get()
        return bool(scope and scope.ticket and scope.ticket.closing)

    @property
    def outcome(self) -> Outcome:
        if self._live.outcome is None:
            raise RuntimeError("The run has not ended. Read run.outcome after its block, or run.usage now.")
        return self._live.outcome

    @property
    def partial(self) -> Any:
        """The work that a stop hands back. Until it is set, a list of the replies and tool results so far."""
        return report.work_so_far(self._live)

    @partial.setter
    def partial(self, work: Any) -> None:
        self._live.partial = work

    def undo(self, step: F) -> F:
        """Register a function, sync or async, to call if the run fails on a bound."""
        if not callable(step):
            raise TypeError(f"undo takes a function, not {type(step).__name__}.")
        self._live.undo.append(step)
        return step

    def cancel(self) -> None:
        """End the run from any thread, interrupting its calls."""
        self._live.abort(CANCELLED, Status.CANCELLED)

    def bind(self, fn: F) -> F:
        """`fn`, under this run wherever it is called. A bare thread needs that."""
        scope = SCOPE.get()
        if not scope or scope.run is not self._live:
            scope = Scope(self._live)

        async def abound(*args: Any, **kwargs: Any) -> Any:
            with Within(scope):
                return await fn(*args, **kwargs)

        def bound(*args: Any, **kwargs: Any) -> Any:
            return call_within(scope, fn, *args, **kwargs)

        return cast(F, functools.wraps(fn)(abound if inspect.iscoroutinefunction(fn) else bound))

    def __repr__(self) -> str:
        return f"<Run {self.run_id}>"


def current_run() -> Run | None:
    """The innermost run that the calling code is in."""
    scope = SCOPE.get()
    return cast(Run, scope.run.public) if scope else None
