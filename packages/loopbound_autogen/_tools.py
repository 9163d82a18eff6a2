"""Put tool calls and code execution through the run. A refusal becomes the call's error result."""

import asyncio
import copy
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from inspect import iscoroutinefunction
from typing import Any

from autogen_agentchat.base import Handoff
from autogen_core import CancellationToken
from autogen_core.code_executor import CodeBlock, CodeExecutor, CodeResult
from autogen_core.tools import (
    BaseTool,
    FunctionTool,
    StaticStreamWorkbench,
    TextResultContent,
    ToolResult,
    Workbench,
)

from loopbound import current_run
from loopbound.adapter import (
    Refusal,
    ToolStep,
    in_a_run,
    patch,
    patch_family,
    raise_if_stopped,
    require_fields,
    setting,
)
from loopbound_autogen._relay import Emit, relay

CODE_TOOL = "execute_code"
_UNSET: Any = object()

Original = Callable[..., Awaitable[Any]]


class ToolError(Exception):
    """A failure that AutoGen reports as a result."""


@dataclass
class _Call:
    """A governed call. A workbench keeps only text, so the tool's own value or error is noted here."""

    name: str
    arguments: Mapping[str, Any]
    id: str | None = None
    step: ToolStep | None = None
    value: Any = _UNSET
    error: Exception | None = None

    def enclosing(self) -> "_Call | None":
        """The same call, if a wrapper, a subclass or a workbench is only passing it on."""
        outer = _CALL.get()
        if not outer or outer.arguments != self.arguments:
            return None
        is_same = outer.id == self.id if outer.id and self.id else outer.name == self.name
        return outer if is_same else None


_CALL: ContextVar[_Call | None] = ContextVar("loopbound_autogen.call", default=None)


def install() -> None:
    patch(BaseTool, "run_json", in_a_run(_run_json))
    patch(FunctionTool, "run", _run_function)
    patch_family(Workbench, {"call_tool": in_a_run(_call_tool)})
    patch_family(StaticStreamWorkbench, {"call_tool_stream": in_a_run(_call_tool_stream)})
    patch_family(CodeExecutor, {"execute_code_blocks": in_a_run(_execute_code_blocks)})


def require_function() -> None:
    require_fields(FunctionTool, "_func")


async def _govern(
    call: _Call,
    body: Callable[[], Awaitable[Any]],
    read: Callable[[Any], tuple[object, bool]],
    refuse: Callable[[str], Any],
) -> Any:
    """`read` gives a result's content and whether it is an error; `refuse` makes an error result."""
    if call.enclosing():
        return await body()
    results = []

    async def work() -> object:
        results.append(await body())
        content, failed = read(results[0])
        if not failed:
            return content if call.value is _UNSET else call.value
        if not call.error:
            raise_if_stopped()  # a stop that passed through is no fault of the tool
        raise call.error or ToolError(content)

    call.step = ToolStep(call.name, call.arguments)
    try:
        with setting(_CALL, call):
            answer = await call.step.acall(work)
    except asyncio.CancelledError:
        # The token cancelled only the tool. An agent whose tool ends that way waits for ever.
        task, run = asyncio.current_task(), current_run()
        if task is None or task.cancelling() or not (run and run.stop):
            raise
        return refuse("The tool call was cancelled.")
    except Exception:
        if not results:
            raise
        return results[0]
    return refuse(answer.text) if isinstance(answer, Refusal) else results[0]


def _workbench_call(
    name: str, arguments: Any = None, cancellation_token: Any = None, call_id: Any = None, *_: Any, **__: Any
) -> _Call:
    return _Call(name, arguments or {}, call_id)


async def _call_tool(original: Original, workbench: object, /, *args: Any, **kwargs: Any) -> Any:
    call, body = _workbench_call(*args, **kwargs), partial(original, workbench, *args, **kwargs)

    def refuse(text: str) -> ToolResult:
        return ToolResult(name=call.name, result=[TextResultContent(content=text)], is_error=True)

    return await _govern(call, body, lambda result: (result.to_text(), result.is_error), refuse)


def _call_tool_stream(original: Any, /, *args: Any, **kwargs: Any) -> AsyncGenerator[Any, None]:
    async def to_its_result(emit: Emit, /, *args: Any, **kwargs: Any) -> ToolResult | None:
        result = None
        async for event in original(*args, **kwargs):
            if isinstance(event, ToolResult):
                result = event
            else:
                emit(event)
        return result

    return relay(lambda emit: _call_tool(partial(to_its_result, emit), *args, **kwargs))


async def _execute_code_blocks(
    original: Original, executor: object, /, code_blocks: list[CodeBlock], *args: Any, **kwargs: Any
) -> Any:
    return await _govern(
        _Call(CODE_TOOL, {"code_blocks": [{"language": b.language, "code": b.code} for b in code_blocks]}),
        lambda: original(executor, code_blocks, *args, **kwargs),
        lambda result: (result.output, result.exit_code != 0),
        lambda text: CodeResult(exit_code=1, output=text),
    )


async def _run_json(
    original: Original,
    tool: BaseTool[Any, Any],
    /,
    args: Mapping[str, Any],
    cancellation_token: CancellationToken,
    call_id: str | None = None,
) -> Any:
    body = partial(original, tool, args, cancellation_token, call_id)
    if _is_handoff(tool):
        return await body()
    call = _Call(tool.name, args, call_id)
    if not (outer := call.enclosing()):  # an agent that calls its tools without a workbench
        return await _govern(call, body, lambda value: (value, False), str)
    try:
        outer.value = await body()
    except Exception as error:
        outer.error = error
        raise
    return outer.value


def _is_handoff(tool: object) -> bool:
    return getattr(getattr(tool, "_func", None), "__module__", None) == Handoff.__module__


async def _run_function(original: Original, tool: FunctionTool, /, *args: Any, **kwargs: Any) -> Any:
    """Let go of a hung sync tool: `asyncio.run` does not return while the loop's executor is busy."""
    call, function = _CALL.get(), getattr(tool, "_func", None)
    if not (call and (step := call.step) and function) or iscoroutinefunction(function) or _is_handoff(tool):
        return await original(tool, *args, **kwargs)

    stand_in = copy.copy(tool)
    stand_in._func = lambda **arguments: step.wait_for(lambda: function(**arguments))
    return await original(stand_in, *args, **kwargs)
