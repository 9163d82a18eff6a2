"""Put CrewAI's model calls and tool calls through the current run.

These are patches, not hooks: CrewAI swallows a hook's errors, a nested scope hides a hook, and a hook
cannot interrupt the call that follows it.
"""

import threading
from collections import Counter
from contextvars import ContextVar
from pkgutil import resolve_name
from typing import Any

from loopbound.adapter import (
    ModelStep,
    Refusal,
    ToolStep,
    find,
    in_a_run,
    leave_pool_work,
    optional,
    patch_family,
    setting,
)
from loopbound_crewai._stops import REFUSED, aborting

_ToolFailure = find("crewai.tools.tool_failure:ToolFailure")
_SANITIZE = "crewai.utilities.string_utils:sanitize_tool_name"
_read_call = find("crewai.utilities.agent_utils:extract_tool_call_info", lambda call: None)
_USAGE: ContextVar[Counter[str] | None] = ContextVar("loopbound_crewai_usage", default=None)
_tracking = threading.RLock()


def known_name(name: str) -> str:
    """A tool's name, as CrewAI gives it to the model."""
    return str(find(_SANITIZE, str)(name))


def _patch_in_runs(base: str, **wrappers: Any) -> None:
    patch_family(resolve_name(base), {name: in_a_run(each) for name, each in wrappers.items()})


@optional("A model that sends no request is not counted, and a stop may be retried", hard=False)
def _models() -> None:
    _patch_in_runs("crewai:BaseLLM", call=_call, acall=_acall)


@optional("The tokens of a model that sends no request are estimated")
def _usage() -> None:
    resolve_name("crewai:BaseLLM.get_token_usage_summary")
    _patch_in_runs("crewai:BaseLLM", _track_token_usage_internal=_track)


@optional("Tool calls are not counted or governed", needed_by=("tool_calls", "tools"))
def _tools() -> None:
    resolve_name(_SANITIZE)
    _patch_in_runs("crewai.tools:BaseTool", run=_run, arun=_arun)
    _patch_in_runs("crewai.tools.structured_tool:CrewStructuredTool", invoke=_run, ainvoke=_arun)


@optional("A sync tool or Flow method that hangs in one of CrewAI's thread pools outlasts the deadline")
def _pools() -> None:
    leave_pool_work(_grace_in_a_pool)


def _grace_in_a_pool(module: str) -> float | None:
    """Less than the kickoff's, so that it can end in CrewAI's own way. Events and memory are left alone."""
    runs_users_code = ("agent", "crew", "experimental", "flow", "lite_agent", "tools")
    return 0.1 if module.startswith(tuple(f"crewai.{each}" for each in runs_users_code)) else None


HOOKS = (_models, _usage, _tools, _pools)


def _model_step(llm: Any, messages: object = None, tools: object = None, *_: Any, **__: Any) -> ModelStep:
    def read(answer: object) -> dict[str, object]:
        found = filter(None, map(_read_call, answer)) if isinstance(answer, list) else ()
        calls = [{"id": key, "name": name, "arguments": arguments} for key, name, arguments in found]
        reply: dict[str, object] = {"tool_calls": calls} if calls else {"text": str(answer)}
        return {**reply, "usage": dict(usage)} if (usage := _USAGE.get()) and usage.total() else reply

    return ModelStep(llm.model, messages, offers_tools=bool(tools), read=read)


def _call(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    with aborting(), setting(_USAGE, Counter()):
        return _model_step(*args, **kwargs).call(lambda: original(*args, **kwargs))


async def _acall(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    with aborting(), setting(_USAGE, Counter()):
        return await _model_step(*args, **kwargs).acall(lambda: original(*args, **kwargs))


def _track(original: Any, llm: Any, /, *args: Any, **kwargs: Any) -> None:
    """An LLM keeps only totals, which its concurrent calls share. Note what this call adds."""
    with _tracking:
        before = llm.get_token_usage_summary()
        original(llm, *args, **kwargs)
        after = llm.get_token_usage_summary()
    if (usage := _USAGE.get()) is not None:
        usage["input_tokens"] += after.prompt_tokens - before.prompt_tokens
        usage["output_tokens"] += after.completion_tokens - before.completion_tokens


def _tool_step(tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolStep:
    def read(result: Any) -> object:
        return {"error": result.as_agent_message()} if isinstance(result, _ToolFailure) else result

    if hasattr(tool, "run"):  # a `BaseTool` takes keywords, and a `CrewStructuredTool` one input
        return ToolStep(known_name(tool.name), [args, kwargs] if args else kwargs, read=read)
    return ToolStep(known_name(tool.name), args[0] if args else kwargs.get("input"), read=read)


def _answer(result: object) -> object:
    if not isinstance(result, Refusal):
        return result
    if not _ToolFailure:  # CrewAI shows the model an error too, and does not cache it
        raise RuntimeError(result.text)
    return _ToolFailure(message=result.text, reason="usage_limit", details=REFUSED)


def _run(original: Any, tool: Any, /, *args: Any, **kwargs: Any) -> object:
    return _answer(_tool_step(tool, args, kwargs).call(lambda: original(tool, *args, **kwargs)))


async def _arun(original: Any, tool: Any, /, *args: Any, **kwargs: Any) -> object:
    return _answer(await _tool_step(tool, args, kwargs).acall(lambda: original(tool, *args, **kwargs)))
