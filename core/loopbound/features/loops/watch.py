"""Show each step to the loop detectors of the runs above it."""

from collections.abc import Callable

from loopbound.calls.actions import warn_instead
from loopbound.features.loops.repeats import Detector, Loop
from loopbound.state import events
from loopbound.state.breach import Breach
from loopbound.state.effects import Routine
from loopbound.state.interrupt import UserCall
from loopbound.state.run import RunState
from loopbound.values.outcome import Stop

Look = Callable[[Detector, object], Loop | None]


def observe(run: RunState, look: Look) -> Routine[Breach | None]:
    """Call `look` with each detector and the user's state. Returns the first loop that needs an action."""
    for each in run.chain:
        detector, repeats = each.detector, each.bounds.repeats
        if not (detector and repeats) or each.wrap_up.due:
            continue
        state = (yield UserCall("Repeats.state", repeats.state, (), None)) if repeats.state else None
        with run.tree.lock:
            if not (loop := look(detector, state)):
                continue
            is_shadow = each.bounds.action("repeats") == "warn"
            if lenient := is_shadow or (repeats.notice and each.once("repeat notice")):
                detector.forgive()
                look(detector, state)
        advice = "Mark a tool that waits with ToolRule(polling=True), or change Budget(repeats=...)."
        if each.bounds.is_default("repeats"):
            advice = f"Loop detection is on by default. {advice}"
        detail = f"Stopped in a loop. {loop.detail} {advice}"
        stop = Stop(bound="repeats", limit=repeats.limit, used=loop.count, detail=detail)
        if not lenient:
            return Breach(each, stop, "repeats")
        if is_shadow:
            warn_instead(each, stop)
        else:
            each.messages.set_notice(
                f"You are repeating yourself. {loop.detail} Try something else, or give your answer."
            )
            events.warn(each, "repeats:notice", f"The model was told that it is repeating. {loop.detail}")
    return None
