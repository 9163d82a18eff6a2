"""Put each tool call through the run."""

import copy
import inspect
import threading
from collections.abc import Awaitable, Callable, Collection
from typing import Any

from agent_framework import (
    Content,
    FunctionInvocationContext,
    FunctionMiddleware,
    FunctionTool,
    MiddlewareTermination,
    UserInputRequiredException,
)

from loopbound.adapter import Refusal, ToolStep, leavable


class ToolCalls(FunctionMiddleware):
    def __init__(self, approved: Collection[str | None]) -> None:
        """`approved` has the calls that a person approved. The framework also approves their siblings."""
        self._approved = approved

    async def process(
        self, context: FunctionInvocationContext, call_next: Callable[[], Awaitable[None]]
    ) -> None:
        name, arguments, facts = context.function.name, dict(context.arguments), context.metadata
        call_id = facts.get(
            "call_id"
        )  # without it a question cannot be put to a person, so the pause is raised
        approved = "approval_response" in facts and call_id in self._approved
        began = False

        async def run_tool() -> object:
            nonlocal began
            began = True
            await call_next()
            items = context.result if isinstance(context.result, list) else [context.result]
            is_text = all(isinstance(item, Content) and item.type == "text" for item in items)
            return "\n".join(item.text or "" for item in items) if is_text else context.result

        step = ToolStep(name, arguments, pauses=(UserInputRequiredException,), approved=approved)
        if not isinstance(refusal := await step.acall(run_tool), Refusal):
            return
        context.result = refusal.text
        if refusal.request and context.session and call_id and not began:
            occurrence = facts.get("function_call_occurrence_id") or call_id
            call = Content.from_function_call(call_id, name, arguments=arguments, id=occurrence)
            context.result = Content.from_function_approval_request(occurrence, call)
            raise MiddlewareTermination(refusal.request.detail)


def leavable_copy(tool: object) -> object:
    """`asyncio.run` waits for the pool that sync tools run in. This copy frees the pool at a deadline."""
    if not (isinstance(tool, FunctionTool) and tool.func) or inspect.iscoroutinefunction(tool.func):
        return tool

    def call(*_bound_to: object, **arguments: Any) -> Any:
        if threading.current_thread() is loop_thread:  # a few of the framework's own tools need the loop
            return tool(**arguments)
        return leavable(f'Tool "{tool.name}"', lambda: tool(**arguments))

    loop_thread, twin = threading.current_thread(), copy.copy(tool)
    twin.func = call
    return twin
