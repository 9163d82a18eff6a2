"""Put CrewAI's model calls and tool calls through the current run.

These are patches, not hooks: CrewAI swallows a hook's errors, a nested scope hides a hook, and a hook
cannot interrupt the call that follows it.
"""

import threading
from collections import Counter
from contextvars import ContextVar
from typing import Any

from crewai.llms.base_llm import BaseLLM
from crewai.tools import BaseTool
from crewai.tools.structured_tool import CrewStructuredTool
from crewai.tools.tool_failure import ToolFailure, ToolFailureReason
from crewai.utilities.agent_utils import extract_tool_call_info
from crewai.utilities.string_utils import sanitize_tool_name

from loopbound.adapter import ModelStep, Refusal, ToolStep, setting
from loopbound_crewai._classes import Method, patch_family
from loopbound_crewai._stops import aborting

REFUSED = {"refused_by": "loopbound"}
"""The `details` of the failure that stands in for a refused tool's result."""

_USAGE: ContextVar[Counter[str] | None] = ContextVar("loopbound_crewai_usage", default=None)
_tracking = threading.RLock()


def install() -> None:
    patch_family(BaseLLM, {"call": _call, "acall": _acall, "_track_token_usage_internal": _track})
    patch_family(BaseTool, {"run": _run, "arun": _arun})
    patch_family(CrewStructuredTool, {"invoke": _invoke, "ainvoke": _ainvoke})


class _ModelCall:
    """Keeps the model's answer for CrewAI, and gives the run a reply that it can read."""

    def __init__(self, llm: BaseLLM, messages: object = None, tools: object = None, *_: Any, **__: Any):
        self.step = ModelStep(llm.model, messages, offers_tools=bool(tools))
        self.answer: Any = None
        self.usage: Counter[str] = Counter()

    def keep(self, answer: object) -> dict[str, object]:
        self.answer = answer
        found = filter(None, map(extract_tool_call_info, answer)) if isinstance(answer, list) else ()
        calls = [{"id": key, "name": name, "arguments": arguments} for key, name, arguments in found]
        reply: dict[str, object] = {"tool_calls": calls} if calls else {"text": str(answer)}
        return {**reply, "usage": dict(self.usage)} if self.usage.total() else reply


def _call(original: Method, llm: BaseLLM, /, *args: Any, **kwargs: Any) -> Any:
    call = _ModelCall(llm, *args, **kwargs)
    with aborting(), setting(_USAGE, call.usage):
        call.step.call(lambda: call.keep(original(llm, *args, **kwargs)))
    return call.answer


async def _acall(original: Method, llm: BaseLLM, /, *args: Any, **kwargs: Any) -> Any:
    async def body() -> object:
        return call.keep(await original(llm, *args, **kwargs))

    call = _ModelCall(llm, *args, **kwargs)
    with aborting(), setting(_USAGE, call.usage):
        await call.step.acall(body)
    return call.answer


def _track(original: Method, llm: BaseLLM, /, *args: Any, **kwargs: Any) -> None:
    """An LLM keeps only totals, which its concurrent calls share. Note what this call adds."""
    with _tracking:
        before = llm.get_token_usage_summary()
        original(llm, *args, **kwargs)
        after = llm.get_token_usage_summary()
    if (usage := _USAGE.get()) is not None:
        usage["input_tokens"] += after.prompt_tokens - before.prompt_tokens
        usage["output_tokens"] += after.completion_tokens - before.completion_tokens


class _ToolCall:
    """Keeps the tool's result for CrewAI, and shows the run a `ToolFailure` as an error."""

    def __init__(self, tool: BaseTool | CrewStructuredTool, arguments: object) -> None:
        self.step = ToolStep(sanitize_tool_name(tool.name), arguments)
        self._result: object = None

    def keep(self, result: object) -> object:
        self._result = result
        return {"error": result.as_agent_message()} if isinstance(result, ToolFailure) else result

    def answer(self, verdict: object) -> object:
        if isinstance(verdict, Refusal):
            return ToolFailure(message=verdict.text, reason=ToolFailureReason.USAGE_LIMIT, details=REFUSED)
        return self._result

    def make(self, method: Method, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        return self.answer(self.step.call(lambda: self.keep(method(*args, **kwargs))))

    async def amake(self, method: Method, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        async def body() -> object:
            return self.keep(await method(*args, **kwargs))

        return self.answer(await self.step.acall(body))


def _run(original: Method, tool: BaseTool, /, *args: Any, **kwargs: Any) -> object:
    return _ToolCall(tool, [args, kwargs] if args else kwargs).make(original, (tool, *args), kwargs)


async def _arun(original: Method, tool: BaseTool, /, *args: Any, **kwargs: Any) -> object:
    return await _ToolCall(tool, [args, kwargs] if args else kwargs).amake(original, (tool, *args), kwargs)


def _invoke(original: Method, tool: CrewStructuredTool, /, input: Any, *args: Any, **kwargs: Any) -> object:
    return _ToolCall(tool, input).make(original, (tool, input, *args), kwargs)


async def _ainvoke(
    original: Method, tool: CrewStructuredTool, /, input: Any, *args: Any, **kwargs: Any
) -> object:
    return await _ToolCall(tool, input).amake(original, (tool, input, *args), kwargs)
