"""A run, as its user sees it."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from loopbound.api.remaining import LastRead, remaining
from loopbound.calls.model_call import ModelCall
from loopbound.lifecycle.ending import CANCELLED
from loopbound.state import report
from loopbound.state.effects import adrive, drive
from loopbound.state.run import RunState
from loopbound.state.scope import Scope, Within, call_within, current, to_carry
from loopbound.values.outcome import ApprovalRequest, Outcome, Remaining, Status, Stop, Usage

F = TypeVar("F", bound=Callable[..., Any])


class Run:
    """One use of a budget. Get one from `budget.start()` or `current_run()`.

    Args:
        state: The core's record of the run. Only loopbound makes a `Run`.
    """

    def __init__(self, state: RunState) -> None:
        self._state, self._last_read = state, LastRead()

    @property
    def value(self) -> Any:
        """The result of a `with` block, for the verifier and the outcome."""
        return self._state.work.value

    @value.setter
    def value(self, value: Any) -> None:
        self._state.work.set_value(value)

    @property
    def run_id(self) -> str:
        """The id that the run is recorded and resumed under."""
        return self._state.id

    @property
    def tenant(self) -> str | None:
        """Whose run it is."""
        return self._state.tenant

    @property
    def usage(self) -> Usage:
        """What the run has spent so far, with the runs inside it."""
        return report.usage(self._state)

    @property
    def remaining(self) -> Remaining:
        """With a tenant or a cap this reads the store. In async code, prefer `aremaining`."""
        return drive(remaining(self._state, self._last_read))

    async def aremaining(self) -> Remaining:
        """Like `remaining`, without blocking the event loop."""
        return await adrive(remaining(self._state, self._last_read))

    @property
    def stop(self) -> Stop | None:
        """What has stopped this run or one above it."""
        stopped = self._state.stopped()
        return stopped.stop if stopped else None

    @property
    def request(self) -> ApprovalRequest | None:
        """What a person must decide, if this run or one above it has paused."""
        stopped = self._state.stopped()
        return stopped.request if stopped else None

    @property
    def wrapping_up(self) -> bool:
        """The `bounded_model` call that the caller is in is the run's last, and should give an answer."""
        scope = current()
        return bool(scope and isinstance(scope.model_call, ModelCall) and scope.model_call.last_of)

    @property
    def outcome(self) -> Outcome:
        """How the run ended. Before it has, this raises `RuntimeError`."""
        if self._state.outcome is None:
            raise RuntimeError("The run has not ended. Read run.outcome after its block, or run.usage now.")
        return self._state.outcome

    @property
    def partial(self) -> Any:
        """The work that a stop hands back. Until it is set, a list of the replies and tool results so far."""
        return self._state.work.so_far()

    @partial.setter
    def partial(self, work: Any) -> None:
        self._state.work.set_partial(work)

    def undo(self, step: F) -> F:
        """Register a function, sync or async, to call if the run fails on a bound.

        Args:
            step: Takes no arguments. Steps run once each, newest first, outside the run.
        """
        if not callable(step):
            raise TypeError(f"undo takes a function, not {type(step).__name__}.")
        self._state.work.add_undo([step])
        return step

    def cancel(self) -> None:
        """End the run from any thread, interrupting its calls."""
        self._state.abort(CANCELLED, Status.CANCELLED)

    def environ(self, *, hosts: Iterable[str] = (), redirect: Iterable[str] = ()) -> dict[str, str]:
        """The environment for a subprocess whose model calls should spend from this run, until it ends.

        Args:
            hosts: Model servers of your own that it reaches over HTTPS.
            redirect: Variables whose base URLs should lead to the gateway, for a program that ignores
                proxies.
        """
        from loopbound.gateway import Options, gateway_of

        if isinstance(hosts, str) or isinstance(redirect, str):
            raise TypeError("hosts and redirect each take a list of names, not one string.")
        return gateway_of(self._state, Options(tuple(hosts), tuple(redirect))).environ()

    def bind(self, fn: F) -> F:
        """`fn`, under this run wherever it is called, such as on a worker that was started before the run.

        Args:
            fn: A function, sync or async.
        """
        scope = to_carry()
        if not scope or scope.run is not self._state:
            scope = Scope(self._state)

        async def abound(*args: Any, **kwargs: Any) -> Any:
            with Within(scope):
                return await fn(*args, **kwargs)

        def bound(*args: Any, **kwargs: Any) -> Any:
            return call_within(scope, fn, *args, **kwargs)

        return cast(F, functools.wraps(fn)(abound if inspect.iscoroutinefunction(fn) else bound))

    def __repr__(self) -> str:
        return f"<Run {self.run_id}>"


def handle_of(run: RunState) -> Run:
    with run.tree.lock:
        if not isinstance(run.handle, Run):
            run.handle = Run(run)
        return run.handle


def current_run() -> Run | None:
    """The innermost run that the calling code is in."""
    scope = current()
    return handle_of(scope.run) if scope else None
