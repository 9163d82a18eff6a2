"""How a stop reaches the code that asked: gently at first, by force if it keeps asking."""

import threading
from collections.abc import Iterator
from contextvars import ContextVar
from weakref import WeakValueDictionary

from loopbound.state import events, report
from loopbound.state.run import RunState, Stopped
from loopbound.state.scope import current
from loopbound.state.stopping import MOST_CALLERS
from loopbound.state.threads import caller, running_loop
from loopbound.values.outcome import BudgetExceeded

MARK = "[loopbound]"
"""Starts the message of a made-up reply, so that the error an SDK makes of it can be recognised."""

# `Halt` can kill a framework's worker and hang whoever waits for it. So workers get many refusals first,
# and the thread or task that opened the run, where the run's exit catches it, only a few.
_OPENER_ASKS = 3
_WORKER_ASKS = 20
_TASKS_SECONDS = 0.2


class Refused(Exception):
    """Admission said no. The layers above turn this into what their caller understands."""

    def __init__(self, stopped: Stopped) -> None:
        super().__init__(f"{MARK} {stopped.stop.detail}")
        self.stopped = stopped


class Halt(BaseException):
    """Ends code that swallows every refusal. The exit of the stopped run catches it.

    Args:
        stopped: The run's stop. Only loopbound raises a `Halt`.
    """

    def __init__(self, stopped: Stopped) -> None:
        super().__init__(f"{MARK} {stopped.stop.detail}")
        self._stopped = stopped
        _halts[id(self)] = self

    def soften(self) -> None:
        """Make it an ordinary exception, since no run is left to catch it."""
        stopped = self._stopped
        vars(self)["outcome"] = stopped.run.outcome or report.stopped_outcome(stopped.run, stopped)
        self.__class__ = _SoftHalt


class _SoftHalt(Halt, BudgetExceeded):
    pass


JOB_THREAD: ContextVar[int | None] = ContextVar("loopbound_job", default=None)
"""The thread on which a pool's job is running. The job ends on a `Halt`, and its worker lives on."""
_halts: WeakValueDictionary[int, Halt] = WeakValueDictionary()


def soften_halts(run: RunState) -> None:
    """For a run that has ended. A future or a task may have kept a `Halt` of its, to raise later."""
    for reference in _halts.valuerefs():
        if (halt := reference()) and halt._stopped.run is run:
            halt.soften()


def refused(run: RunState) -> Refused:
    """For a run that is known to be stopped."""
    stopped = run.stopped()
    assert stopped
    return Refused(stopped)


def count_refusal(stopped: Stopped) -> None:
    """Raise `Halt` once the caller has gone on asking after several refusals."""
    run, who = stopped.run, caller()
    events.announce_stop(run)
    so_far = run.stopping.count_refusal(who)
    patience = _WORKER_ASKS if who != run.opener else 1 if run.stopping.aborted else _OPENER_ASKS
    # A loop can make a new task for each attempt. A fan-out also has many tasks, but is over sooner.
    many_tasks = who[1] and so_far.callers > _WORKER_ASKS and so_far.seconds > _TASKS_SECONDS
    insists = so_far.of_caller > patience or many_tasks or so_far.callers >= MOST_CALLERS
    if insists and _would_be_caught(run):
        raise Halt(stopped)


def _would_be_caught(run: RunState) -> bool:
    """By a run's exit, or by the end of a pool's job. After an abort, by any thread that was left behind."""
    if not ((scope := current()) and run in scope.run.chain):
        return False
    is_a_job = JOB_THREAD.get() == threading.get_ident()
    is_left_behind = (is_a_job or run.stopping.aborted) and not running_loop() and caller() != run.opener
    return is_left_behind or not (run.outcome and scope.run.outcome)


def exceeded(run: RunState, stopped: Stopped) -> BudgetExceeded:
    """The refusal for code that is not an HTTP client."""
    count_refusal(stopped)
    return BudgetExceeded(report.stopped_outcome(run, stopped))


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
    """Whether `error` is a refusal, or what an SDK, a framework or a handler made of one.

    Args:
        error: Any exception. Its causes are looked at too.
    """
    return any(isinstance(each, BudgetExceeded | Halt | Refused) or is_marked(each) for each in causes(error))


def is_marked(error: BaseException) -> bool:
    """urllib's and aiohttp's errors have their text in `msg` and `message`, and others in a dict."""
    parts = (*error.args, *map(vars(error).get, ("msg", "message", "body")))
    texts = (part.get("message") if isinstance(part, dict) else part for part in parts)
    return any(isinstance(text, str) and MARK in text for text in texts)
