"""Put each function tool's call through the run. MCP tools and agents as tools are function tools.

The SDK's hooks can only watch a call or end the whole run. Answering for a tool that is refused, and
pausing before it, take the method that starts the call.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import agents.tool
from agents import FunctionTool, FunctionToolResult, ToolApprovalItem
from agents.run_internal import tool_execution
from agents.tool import ToolOriginType, get_function_tool_origin
from agents.tool_context import ToolContext

from loopbound import current_run
from loopbound.adapter import Refusal, ToolStep, labelled, patch, require, setting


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
    require(tool_execution, "_FunctionToolBatchExecutor", "_FunctionToolTaskState")
    require(tool_execution._FunctionToolTaskState, "in_post_invoke_phase")
    patch(tool_execution._FunctionToolBatchExecutor, "_execute_single_tool_body", _execute)
    patch(agents.tool, "maybe_invoke_function_tool_failure_error_function", _note_error)
    patch(asyncio, "to_thread", _to_thread)


async def _execute(original: Callable[..., Awaitable[Any]], batch: Any, **options: Any) -> Any:
    if not current_run():
        return await original(batch, **options)
    tool, context, state = options["func_tool"], options["tool_context"], options["task_state"]
    approval = _approval_item(tool, context, batch.public_agent, state.tool_run.tool_call)
    approved = context.get_approval_status(
        tool.name,
        context.tool_call_id,
        tool_namespace=approval.tool_namespace,
        tool_lookup_key=approval.tool_lookup_key,
        current_invocation=approval,
    )
    with labelled(batch.public_agent.name):
        step = ToolStep(tool.name, _parsed(context.tool_arguments), pauses=(NotRun,), approved=bool(approved))
    call = _Call(tool, step)
    for server in batch.execution_agent.mcp_servers:
        patch(type(server), "call_tool", _call_mcp_tool)

    async def body() -> Any:
        call.began = True
        with setting(_CALL, call):
            call.result = await original(batch, **options)
        if not state.in_post_invoke_phase:  # a guardrail rejected it, or an agent inside it has paused
            call.error = NotRun()
        elif id(state.tool_run) in batch.schema_bypassed_tool_runs:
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
    if result.request and not call.began:
        return FunctionToolResult(tool=tool, output=None, run_item=approval)
    batch.schema_bypassed_tool_runs.add(id(state.tool_run))
    return result.text


def _approval_item(tool: FunctionTool, context: ToolContext[Any], agent: Any, raw: Any) -> ToolApprovalItem:
    return ToolApprovalItem(
        agent=agent,
        raw_item=raw,
        tool_name=tool.name,
        tool_namespace=context.tool_namespace,
        tool_origin=get_function_tool_origin(tool),
    )


def _parsed(arguments: str) -> object:
    with suppress(ValueError, RecursionError):  # the SDK tells the model about bad JSON
        return json.loads(arguments)
    return arguments


async def _note_error(original: Callable[..., Awaitable[Any]], **options: Any) -> Any:
    result, call = await original(**options), _CALL.get()
    if call and call.tool is options["function_tool"] and result is not None:
        call.error = options["error"]
    return result


async def _call_mcp_tool(original: Callable[..., Awaitable[Any]], /, *args: Any, **kwargs: Any) -> Any:
    """The SDK passes on an MCP result's content, and drops the flag that says it is an error."""
    result, call = await original(*args, **kwargs), _CALL.get()
    origin = get_function_tool_origin(call.tool) if call else None
    is_error = getattr(result, "is_error", None) or getattr(result, "isError", None)
    if call and is_error and origin and origin.type is ToolOriginType.MCP:
        call.error = Failed(result.content)
    return result


async def _to_thread(original: Callable[..., Awaitable[Any]], fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`asyncio.run` waits for the threads of its own pool, which is where a hung sync tool would be."""
    call, work = _CALL.get(), partial(fn, *args, **kwargs)
    if call and getattr(call.tool, "__wrapped__", None) is fn:
        return await call.step.to_thread(work)
    return await original(fn, *args, **kwargs)
