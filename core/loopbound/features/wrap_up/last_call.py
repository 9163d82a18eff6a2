"""Decide which request becomes a run's last."""

from loopbound.state import events
from loopbound.state.refusal import Refused, refused
from loopbound.state.run import RunState, Stopped
from loopbound.state.scope import Scope
from loopbound.values.outcome import Status


def closing_turn(answer_tool: str | None) -> str:
    limit, how = ("any other tool", f" by calling {answer_tool}") if answer_tool else ("tools any more", "")
    return (
        f"You have reached the limit for this task and cannot use {limit}. "
        f"Give your best final answer now{how}: say what you found and what is still unfinished."
    )


def is_top(scope: Scope, run: RunState) -> bool:
    """Whether a call is the run's own, and not made inside one of its tools."""
    return scope.tool_call is None or run not in scope.tool_call.run.chain


def pending(run: RunState) -> Stopped:
    """The stop of a run that is due to wrap up. It refuses a call, but the run has not stopped yet."""
    assert run.wrap_up.due
    return Stopped(run, run.wrap_up.due, Status.INCOMPLETE)


def claim(scope: Scope, *, offers_tools: bool, passed: bool) -> RunState | None:
    """The run that this request wraps up, or None if it may try to go as an ordinary one.

    The last call belongs to the run's own agent. A sub-agent inside a tool is refused, and a request
    without tools (a selector, a summary) goes by, unless it has `passed` once and found no room.
    """
    waiting = (run for run in reversed(scope.run.chain) if run.wrap_up.due and not run.stopping.reason)
    if not ((run := next(waiting, None)) and run.wrap_up.due):
        return None
    if run.wrap_up.has_agent and not is_top(scope, run):
        raise Refused(pending(run))
    if not (offers_tools or passed) and run.wrap_up.let_pass():
        return None
    if not run.stop(run.wrap_up.due, Status.INCOMPLETE):
        raise refused(run)
    run.wrap_up.begin()
    events.announce_stop(run)
    return run
