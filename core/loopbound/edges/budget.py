"""The budget, and the ways to run under it."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any, Self, TypedDict, Unpack

from loopbound.edges.session import Session
from loopbound.runtime.escalation import AnswerInStore
from loopbound.values.caps import Cap
from loopbound.values.decision import Decision
from loopbound.values.outcome import ApprovalRequest, BudgetExceeded, Outcome, Status
from loopbound.values.terms import Terms


class RunOptions(TypedDict, total=False):
    tenant: str | None
    caps: Iterable[Cap]
    run_id: str | None
    task: str | None
    decision: Decision | bool | None


class Budget(Terms):
    """Limits for a run. It is frozen and safe to share: each run has its own counters.

    A bound that is set is hard, None lifts it, and one left at its default is a backstop.
    """

    def start(self, **options: Unpack[RunOptions]) -> Session:
        """A run for a `with` or `async with` block. A stop leaves the block as `BudgetExceeded`."""
        return Session(self, **options)

    def run(self, fn: Callable[[], Any], **options: Unpack[RunOptions]) -> Outcome:
        """Call `fn` under this budget. A stop is returned; `fn`'s own exceptions pass through."""
        session = self.start(**options)
        with _stop_returned(session), session as run:
            if not run.stop:
                run.value = _refuse_awaitable(fn())
        return run.outcome

    async def arun(self, fn: Callable[[], Awaitable[Any]], **options: Unpack[RunOptions]) -> Outcome:
        """Like `run`, for an async function."""
        session = self.start(**options)
        with _stop_returned(session):
            async with session as run:
                if not run.stop:
                    run.value = await fn()
        return run.outcome

    @classmethod
    def from_file(cls, path: str | PathLike[str], name: str | None = None) -> Self:
        """Read a budget from TOML: the top level, or the named budget that inherits from it."""
        from loopbound.values.files import load_budget

        return load_budget(cls, path, name)


def wait_for_answer(timeout: float | None = None) -> Callable[[ApprovalRequest], None]:
    """An approver that waits for `store.answer` or `loopbound approve`. After `timeout` the run pauses."""
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"timeout must be a number of seconds, not {timeout!r}.")
    return AnswerInStore(timeout)


@contextmanager
def _stop_returned(session: Session) -> Iterator[None]:
    try:
        yield
    except BudgetExceeded as error:
        if error.outcome is not session._run._live.outcome or error.outcome.status is Status.FAILED:
            raise


def _refuse_awaitable(value: Any) -> Any:
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError("budget.run takes a sync function. Use `await budget.arun(fn)` for an async one.")
    return value
