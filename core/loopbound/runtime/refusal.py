"""How a stop reaches the code that asked: gently at first, by force if it keeps asking."""

import time
from collections.abc import Iterator

from loopbound.runtime import report
from loopbound.runtime.live import Latch, Live
from loopbound.runtime.scope import caller
from loopbound.values.outcome import BudgetExceeded

MARK = "[loopbound]"
"""Starts the message of a made-up reply, so that the error an SDK makes of it can be recognised."""

# Force kills a framework's worker and can hang whoever waits for it, so only the thread or task that
# opened the run, where the run's exit will catch it, gets it early.
_HOST_ASKS = 3
_WORKER_ASKS = 20
_TASKS_SECONDS = 0.2
_ALL_ASKS = 2000


class Refused(Exception):
    """Admission said no. The edges turn this into what their caller understands."""

    def __init__(self, latch: Latch) -> None:
        super().__init__(f"{MARK} {latch.stop.detail}")
        self.latch = latch


class Halt(BaseException):
    """Ends code that swallows every refusal. The exit of the stopped run catches it."""

    def __init__(self, latch: Latch) -> None:
        super().__init__(f"{MARK} {latch.stop.detail}")
        self._latch = latch


def refused(run: Live) -> Refused:
    """For a run that is known to be stopped."""
    latch = run.stopped()
    assert latch
    return Refused(latch)


def insist(latch: Latch) -> None:
    """Count a refusal, and raise `Halt` once gentle ones have plainly not worked."""
    run, who, now = latch.run, caller(), time.monotonic()
    report.announce(run)
    with run.tree.lock:
        run.first_refusal = min(run.first_refusal, now)
        if len(run.refusals) < _ALL_ASKS:
            run.refusals[who] += 1
        asks, callers = run.refusals[who], len(run.refusals)
    patience = _WORKER_ASKS if who != run.host else 1 if run.aborted else _HOST_ASKS
    # A loop can make a new task for each attempt; a fan-out is over sooner.
    many_tasks = who[1] and callers > _WORKER_ASKS and now - run.first_refusal > _TASKS_SECONDS
    if asks > patience or many_tasks or callers >= _ALL_ASKS:
        raise Halt(latch)


def exceeded(run: Live, latch: Latch) -> BudgetExceeded:
    """The gentle refusal for code that is not an HTTP client."""
    insist(latch)
    return BudgetExceeded(report.outcome(run, latch.status, latch))


def causes(error: BaseException) -> Iterator[BaseException]:
    seen: set[int] = set()
    pending: list[BaseException | None] = [error]
    while pending:
        if (each := pending.pop()) is not None and id(each) not in seen:
            seen.add(id(each))
            yield each
            pending += (each.__cause__, each.__context__)
            pending += each.exceptions if isinstance(each, BaseExceptionGroup) else ()


def is_refusal(error: BaseException) -> bool:
    """Whether `error` is a refusal, or what an SDK, a framework or a handler made of one."""
    return any(
        isinstance(each, BudgetExceeded | Halt | Refused) or _is_marked(each) for each in causes(error)
    )


def _is_marked(error: BaseException) -> bool:
    return any(isinstance(arg, str) and MARK in arg for arg in error.args)
