"""Put each function tool's call through the run. MCP tools and agents as tools are function tools.

The SDK's hooks can only watch a call or end the whole run. Answering for a tool that is refused, and
pausing before it, take the method that starts the call.
"""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import agents.tool
from agents import FunctionTool, FunctionToolResult, RunContextWrapper, ToolApprovalItem
from agents.agent_tool_state import peek_agent_tool_run_result
from agents.run_internal import tool_execution
from agents.run_internal.run_steps import ToolRunFunction
from agents.tool import ToolOriginType, get_function_tool_origin

from loopbound.adapter import (
    Refusal,
    ToolStep,
    in_a_run,
    labelled,
    patch,
    patch_family,
    replace,
    require,
    require_fields,
    require_parameters,
    setting,
    when_imported,
)
from loopbound_openai_agents._frame import FRAME

_TAKES_THE_CALL = "current_invocation" in inspect.signature(RunContextWrapper.get_approval_status).parameters


class NotRun(Exception):
    """The SDK kept the tool from running, or will call it again, so this call does not count."""


class Failed(Exception):
    """The SDK has turned the tool's failure into a result."""


@dataclass
class _Call:
    tool: FunctionTool
    step: ToolStep
    began: bool = False
    result: Any = None
    error: Exception | None = None


_CALL: ContextVar[_Call | None] = ContextVar("loopbound_openai_agents.call", default=None)


def install() -> None:
    require(tool_execution, "_FunctionToolBatchExecutor")
    batch = tool_execution._FunctionToolBatchExecutor
    require_fields(batch, "public_agent", "tool_state_scope_id")
    require_fields(tool_execution._FunctionToolTaskState, "tool_run")
    require_fields(ToolRunFunction, "tool_call")
    require_parameters(batch, "_execute_single_tool_body", "func_tool", "tool_context", "task_state")
    patch(batch, "_execute_single_tool_body", in_a_run(_execute))


def require_rejections() -> None:
    require_fields(tool_execution._FunctionToolTaskState, "in_post_invoke_phase")


def install_errors() -> None:
    when_imported("agents.mcp.server", _install_mcp)
    require_parameters(
        agents.tool, "maybe_invoke_function_tool_failure_error_function", "function_tool", "error"
    )
    for module in (agents.tool, tool_execution):
        patch(module, "maybe_invoke_function_tool_failure_error_function", _note_error)
    if hasattr(batch := tool_execution._FunctionToolBatchExecutor, "_output_item"):
        require_parameters(batch, "_output_item", "bypass_output_schema")
        patch(batch, "_output_item", _note_message)


def _install_mcp() -> None:
    from agents.mcp.server import MCPServer

    patch_family(MCPServer, {"call_tool": _call_mcp_tool})


def install_threads() -> None:
    if hasattr(agents.tool, "run_sync_tool"):
        patch(agents.tool, "run_sync_tool", _run_sync_tool)
    else:
        replace(agents.tool, "asyncio", _AsyncioForTools())


def approval_of(item: ToolApprovalItem, context: RunContextWrapper[Any]) -> bool | None:
    """A person's answer to this call, given through the SDK."""
    call: dict[str, Any] = {"current_invocation" if _TAKES_THE_CALL else "existing_pending": item}
    call |= {"tool_namespace": item.tool_namespace, "tool_lookup_key": item.tool_lookup_key}
    return context.get_approval_status(item.tool_name or "", item.call_id or "", **call)


async def _execute(original: Callable[..., Awaitable[Any]], batch: Any, **options: Any) -> Any:
    tool, context, state = options["func_tool"], options["tool_context"], options["task_state"]
    approval = ToolApprovalItem(
        agent=batch.public_agent,
        raw_item=state.tool_run.tool_call,
        tool_name=tool.name,
        tool_namespace=context.tool_namespace,
        tool_origin=get_function_tool_origin(tool),
    )
    approved = approval_of(approval, context)
    # The calls whose result is a message in place of the tool's output. Older releases keep no such set.
    not_output: set[int] = getattr(batch, "schema_bypassed_tool_runs", set())
    with labelled(batch.public_agent.name):
        step = ToolStep(tool.name, _parsed(context.tool_arguments), pauses=(NotRun,), approved=bool(approved))
    call = _Call(tool, step)

    async def body() -> Any:
        call.began = True
        with setting(_CALL, call):
            call.result = await original(batch, **options)
        inner = peek_agent_tool_run_result(state.tool_run.tool_call, scope_id=batch.tool_state_scope_id)
        # A guardrail rejected the call, or an agent inside it has paused.
        if not getattr(state, "in_post_invoke_phase", True) or getattr(inner, "interruptions", None):
            call.error = NotRun()
        elif id(state.tool_run) in not_output:
            call.error = call.error or Failed(call.result)
        if call.error:
            raise call.error
        return call.result

    try:
        result = await step.acall(body)
    except Exception as error:
        if error is not call.error:
            raise
        return call.result
    if not isinstance(result, Refusal):
        return result
    if _is_cancelled():
        raise asyncio.CancelledError
    if result.request and not call.began:
        return FunctionToolResult(tool=tool, output=None, run_item=approval)
    not_output.add(id(state.tool_run))
    return result.text


def _is_cancelled() -> bool:
    """The caller has cancelled the runner. A call that this cuts off gets no result, as in the SDK."""
    return bool((frame := FRAME.get()) and any(each.cancelled for each in frame.chain()))


def _parsed(arguments: str) -> object:
    with suppress(ValueError, RecursionError):  # the SDK tells the model about bad JSON
        return json.loads(arguments)
    return arguments


async def _note_error(original: Callable[..., Awaitable[Any]], **options: Any) -> Any:
    """The SDK makes a result of a tool's error here. With None it raises the error."""
    if _is_cancelled():
        return None
    result, call, error = await original(**options), _CALL.get(), options["error"]
    if call and call.tool is options["function_tool"] and result is not None and isinstance(error, Exception):
        call.error = error
    return result


def _note_message(
    original: Callable[..., Any], batch: Any, tool: FunctionTool, raw: Any, result: Any, **options: Any
) -> Any:
    """Newer releases say here that the result is a message in place of the output, as after a timeout."""
    if (call := _CALL.get()) and call.tool is tool and options.get("bypass_output_schema"):
        call.error = call.error or Failed(result)
    return original(batch, tool, raw, result, **options)


async def _call_mcp_tool(original: Callable[..., Awaitable[Any]], /, *args: Any, **kwargs: Any) -> Any:
    """The SDK passes on an MCP result's content, and drops the flag that says it is an error."""
    result, call = await original(*args, **kwargs), _CALL.get()
    origin = get_function_tool_origin(call.tool) if call else None
    is_error = getattr(result, "is_error", None) or getattr(result, "isError", None)
    if call and is_error and origin and origin.type is ToolOriginType.MCP:
        call.error = Failed(result.content)
    return result


def _run_sync_tool(original: Callable[..., Any], fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The SDK waits for its thread even when cancelled, so the deadline has to free that thread."""
    call, work = _CALL.get(), partial(fn, *args, **kwargs)
    return original(call.step.wait_for, work) if call else original(work)


class _AsyncioForTools:
    """`asyncio` for older releases' sync tools, with a thread that a deadline can leave behind."""

    def __getattr__(self, name: str) -> Any:
        return getattr(asyncio, name)

    def to_thread(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Awaitable[Any]:
        return cast(Awaitable[Any], _run_sync_tool(asyncio.to_thread, fn, *args, **kwargs))
