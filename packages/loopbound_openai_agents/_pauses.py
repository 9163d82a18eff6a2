"""Tie a `RunState` to the run that it paused."""

import hashlib
import json
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from agents import AgentsException, RunState, ToolApprovalItem

from loopbound import Decision, current_run
from loopbound.adapter import HookMissing, decision_from, patch, require, require_fields, require_parameters
from loopbound_openai_agents._release import RELEASE


def install() -> None:
    from agents.run_internal import run_steps, tool_execution, turn_resolution

    if RELEASE < (0, 19, 3):
        raise HookMissing("before 0.19.3 the Agents SDK pauses again on any call that it has no answer for.")
    require(tool_execution, "function_needs_approval")
    require_fields(run_steps.ToolRunFunction, "function_tool", "tool_call")
    select = "_select_function_tool_runs_for_resume"
    require_parameters(turn_resolution, select, "needs_approval_checker", "context_wrapper")
    patch(turn_resolution, select, _select)


def require_answers() -> None:
    require_fields(RunState, "_context", "_original_input")


def pause_key(interruptions: Sequence[ToolApprovalItem]) -> str | None:
    """The same for a paused result and for its state, also after a trip through JSON."""
    calls = sorted(json.dumps([item.call_id, item.name, item.arguments]) for item in interruptions)
    return "openai-agents:" + hashlib.sha256("".join(calls).encode()).hexdigest() if calls else None


def decision_in(state: object) -> Decision | None:
    """What `state.approve` and `state.reject` say to a question of the budget's, if there is one."""
    if not isinstance(state, RunState):
        return None
    answers = [_answer(state, item) for item in state.get_interruptions()]
    return None if None in answers and False not in answers else decision_from(map(bool, answers))


def _answer(state: RunState[object], item: ToolApprovalItem) -> bool | None:
    with suppress(AgentsException):  # the runner is the one to say what is wrong with a state
        if find_owner := getattr(state, "_find_nested_approval_state", None):
            state, item = find_owner(item) or (state, item)
        if (context := getattr(state, "_context", None)) and item.name and item.call_id:
            answer: bool | None = context.get_approval_status(
                item.name, item.call_id, tool_namespace=item.tool_namespace, existing_pending=item
            )
            return answer
    return None


async def _select(original: Callable[..., Awaitable[Any]], /, *args: Any, **options: Any) -> Any:
    """Let the run decide again on a call that only it held back: its answer may be in the store."""
    from agents.run_internal.tool_execution import function_needs_approval

    ask_the_sdk, context = options["needs_approval_checker"], options["context_wrapper"]

    async def needs_approval(call: Any) -> Any:
        if call.function_tool.needs_approval is not False or not current_run():
            return await ask_the_sdk(call)
        return await function_needs_approval(call.function_tool, context, call.tool_call)

    return await original(*args, **options | {"needs_approval_checker": needs_approval})
