"""Stop the clock while CrewAI waits in place for a person."""

from typing import Any

from crewai import Flow
from crewai.core.providers.human_input import SyncHumanInputProvider
from crewai.flow.async_feedback import ConsoleProvider
from crewai.hooks import LLMCallHookContext, ToolCallHookContext

from loopbound.adapter import patch, waiting_for_a_person
from loopbound_crewai._classes import Method


def install() -> None:
    patch(Flow, "ask", _wait)
    patch(Flow, "_request_human_feedback", _wait)
    patch(ConsoleProvider, "request_feedback", _wait)
    patch(LLMCallHookContext, "request_human_input", _wait)
    patch(ToolCallHookContext, "request_human_input", _wait)
    # The public methods around these two also rerun the agent, which is not waiting.
    patch(SyncHumanInputProvider, "_prompt_input", _wait)
    patch(SyncHumanInputProvider, "_prompt_input_async", _await)


def _wait(original: Method, /, *args: Any, **kwargs: Any) -> Any:
    with waiting_for_a_person():
        return original(*args, **kwargs)


async def _await(original: Method, /, *args: Any, **kwargs: Any) -> Any:
    with waiting_for_a_person():
        return await original(*args, **kwargs)
