"""Put the SDK's other local tools through the run: shell, patch, custom and computer."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from agents import RunItem, ToolApprovalItem, ToolCallOutputItem
from agents.run_internal import run_steps, tool_actions

from loopbound.adapter import (
    Refusal,
    ToolStep,
    in_a_run,
    labelled,
    patch,
    raise_if_stopped,
    require_fields,
    require_parameters,
)
from loopbound_openai_agents._errors import ComputerRefused, refusals_for_the_runner
from loopbound_openai_agents._tools import Failed, NotRun, approval_of

_KINDS = {
    "ShellAction": ("call", "ToolRunShellCall", "shell_tool"),
    "LocalShellAction": ("call", "ToolRunLocalShellCall", "local_shell_tool"),
    "ApplyPatchAction": ("call", "ToolRunApplyPatchCall", "apply_patch_tool"),
    "CustomToolAction": ("call", "ToolRunCustom", "custom_tool"),
    "ComputerAction": ("action", "ToolRunComputerAction", "computer_tool"),
}
"""For each class that executes calls: the parameter with the call, its class, and its field for the tool."""
_ARGUMENTS = ("action", "actions", "operation", "operations", "input")


def install() -> None:
    for name, (parameter, kind, field) in _KINDS.items():
        require_parameters(getattr(tool_actions, name), "execute", "agent", "context_wrapper", parameter)
        require_fields(getattr(run_steps, kind), field, "tool_call")
        patch(getattr(tool_actions, name), "execute", in_a_run(_execute))


async def _execute(original: Callable[..., Awaitable[RunItem]], action: type, /, **options: Any) -> RunItem:
    parameter, _, field = _KINDS[action.__name__]
    agent, run = options["agent"], options[parameter]
    tool, raw = getattr(run, field), run.tool_call
    fields = raw if isinstance(raw, dict) else raw.model_dump(exclude_none=True)
    can_pause = hasattr(tool, "needs_approval")
    approval = ToolApprovalItem(agent=agent, raw_item=raw, tool_name=tool.name)
    approved = approval_of(approval, options["context_wrapper"]) if can_pause else None
    if approved is False:
        return await original(action, **options)
    with labelled(agent.name):
        arguments = {name: fields[name] for name in _ARGUMENTS if name in fields}
        step = ToolStep(tool.name, arguments, pauses=(NotRun,), approved=bool(approved))
    began, made = [], []

    async def body() -> Any:
        began.append(True)
        made.append(item := await original(action, **options))
        if not isinstance(item, ToolCallOutputItem):
            raise NotRun
        if isinstance(item.raw_item, dict) and item.raw_item.get("status") == "failed":
            raise Failed(item.output)
        return item.output

    with suppress(NotRun, Failed):
        result = await step.acall(body)
    if made:
        return made[0]
    assert isinstance(result, Refusal)
    if result.request and can_pause and not began:
        return approval
    output = _refusal_output(field, result.text) | {"call_id": approval.call_id}
    if "caller" in fields:
        output["caller"] = fields["caller"]
    return ToolCallOutputItem(agent=agent, output=result.text, raw_item=output)


def _refusal_output(field: str, text: str) -> dict[str, Any]:
    if field == "computer_tool":
        with refusals_for_the_runner():
            raise_if_stopped()
        raise ComputerRefused(
            f"A computer call can be answered only with a screenshot, and was refused: {text}"
        )
    if field == "shell_tool":
        failure = {"stdout": "", "stderr": text, "outcome": {"type": "exit", "exit_code": 1}}
        return {"type": "shell_call_output", "output": [failure]}
    if field == "apply_patch_tool":
        return {"type": "apply_patch_call_output", "output": text, "status": "failed"}
    kind = "custom_tool_call_output" if field == "custom_tool" else "local_shell_call_output"
    return {"type": kind, "output": text}
