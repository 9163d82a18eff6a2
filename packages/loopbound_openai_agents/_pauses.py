"""Tie a `RunState` to the run that it paused."""

import hashlib
import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from agents import RunState, ToolApprovalItem
from agents.run_internal import tool_execution, turn_resolution

from loopbound import Decision, current_run
from loopbound.adapter import patch, require


def install() -> None:
    require(RunState, "_find_nested_approval_state", "_context")
    require(tool_execution, "function_needs_approval")
    patch(turn_resolution, "_select_function_tool_runs_for_resume", _select)


def pause_key(interruptions: Sequence[ToolApprovalItem]) -> str | None:
    """The same for a paused result and for its state, also after a trip through JSON."""
    calls = sorted(json.dumps([item.call_id, item.name, item.arguments]) for item in interruptions)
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


async def _select(original: Callable[..., Awaitable[Any]], /, *args: Any, **options: Any) -> Any:
    """Let the run decide again on a call that only it held back: its answer may be in the store."""
    ask_the_sdk, context = options["needs_approval_checker"], options["context_wrapper"]

    async def needs_approval(call: Any) -> Any:
        if call.function_tool.needs_approval is not False or not current_run():
            return await ask_the_sdk(call)
        return await tool_execution.function_needs_approval(call.function_tool, context, call.tool_call)

    return await original(*args, **options | {"needs_approval_checker": needs_approval})
