"""Stop the clock while CrewAI waits in place for a person."""

from pkgutil import resolve_name
from typing import Any

from loopbound.adapter import optional, patch, waiting_for_a_person


@optional("The clock may run while CrewAI waits for a person")
def install() -> None:
    patch(resolve_name("crewai:Flow"), "ask", _wait)
    patch(resolve_name("crewai.flow.async_feedback:ConsoleProvider"), "request_feedback", _wait)
    patch(resolve_name("crewai.hooks:LLMCallHookContext"), "request_human_input", _wait)
    patch(resolve_name("crewai.hooks:ToolCallHookContext"), "request_human_input", _wait)
    # The public methods around these three also do work, which is not waiting.
    patch(resolve_name("crewai:Flow"), "_request_human_feedback", _wait)
    provider = resolve_name("crewai.core.providers.human_input:SyncHumanInputProvider")
    patch(provider, "_prompt_input", _wait)
    patch(provider, "_prompt_input_async", _await)


def _wait(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    with waiting_for_a_person():
        return original(*args, **kwargs)


async def _await(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    with waiting_for_a_person():
        return await original(*args, **kwargs)
