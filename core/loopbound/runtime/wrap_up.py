"""Decide which request becomes a run's last, and what is kept back for it."""

from loopbound.runtime import report
from loopbound.runtime.live import Latch, Live
from loopbound.runtime.refusal import Refused
from loopbound.runtime.scope import Scope
from loopbound.values.outcome import Status

CLOSING_TURN = (
    "You have reached the limit for this task and cannot use tools any more. "
    "Give your best final answer now: say what you found and what is still unfinished."
)
ANSWER_TOKENS = 256
"""The least room kept for a reply that has to be whole. A longer reply so far raises it."""
_PASSES = 2


def is_top(scope: Scope, run: Live) -> bool:
    """Whether a call is the run's own, and not made inside one of its tools."""
    return scope.tool is None or run not in scope.tool.run.chain


def pending(run: Live) -> Latch:
    """The stop of a run that is due to wrap up. It refuses a call but is not latched yet."""
    assert run.closing
    return Latch(run, run.closing, Status.INCOMPLETE)


def claim(scope: Scope, *, offers_tools: bool, passed: bool) -> Live | None:
    """The run that this request wraps up, or None if it may try to go as an ordinary one.

    The last call belongs to the run's own agent. A sub-agent inside a tool is refused, and a request
    without tools (a selector, a summary) goes by, unless it has `passed` once and found no room.
    """
    run = next((each for each in reversed(scope.run.chain) if each.closing and not each.latched), None)
    if not (run and run.closing):
        return None
    if run.has_agent and not is_top(scope, run):
        raise Refused(pending(run))
    if not offers_tools and run.offered_tools and not passed and run.passes < _PASSES:
        run.passes += 1
        return None
    if not run.latch(run.closing, Status.INCOMPLETE):
        assert run.latched
        raise Refused(run.latched)
    run.wrapped_up = True
    report.announce(run)
    return run
