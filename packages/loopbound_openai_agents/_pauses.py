"""Tie a `RunState` to the run that it paused."""

import hashlib
import json
from collections.abc import Sequence

from agents import RunState, ToolApprovalItem

from loopbound import Decision


def pause_key(interruptions: Sequence[ToolApprovalItem]) -> str | None:
    """The same for a paused result and for its state, also after a trip through JSON."""
    calls = sorted(json.dumps([item.call_id, item.name]) for item in interruptions)
    return "openai-agents:" + hashlib.sha256("".join(calls).encode()).hexdigest() if calls else None


def decision_in(state: object) -> Decision | None:
    """What `state.approve` and `state.reject` say to a question of the budget's, if there is one."""
    if not isinstance(state, RunState):
        return None
    answers = [_answer(state, item) for item in state.get_interruptions()]
    if False in answers:
        return Decision.redirect("A person rejected this tool call.")
    return Decision.grant() if answers and all(answers) else None


def _answer(state: RunState[object], item: ToolApprovalItem) -> bool | None:
    state, item = state._find_nested_approval_state(item) or (state, item)
    if not (state._context and item.name and item.call_id):
        return None
    return state._context.get_approval_status(
        item.name, item.call_id, tool_namespace=item.tool_namespace, existing_pending=item
    )
