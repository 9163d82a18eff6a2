"""Stop the clock while CrewAI waits in place for a person."""

from pkgutil import resolve_name

from loopbound.adapter import inside, optional, patch, waiting_for_a_person


@optional("The clock may run while CrewAI waits for a person")
def install() -> None:
    wait = inside(lambda *_: waiting_for_a_person())
    patch(resolve_name("crewai:Flow"), "ask", wait)
    patch(resolve_name("crewai.flow.async_feedback:ConsoleProvider"), "request_feedback", wait)
    patch(resolve_name("crewai.hooks:LLMCallHookContext"), "request_human_input", wait)
    patch(resolve_name("crewai.hooks:ToolCallHookContext"), "request_human_input", wait)
    # The public methods around these three also do work, which is not waiting.
    patch(resolve_name("crewai:Flow"), "_request_human_feedback", wait)
    provider = resolve_name("crewai.core.providers.human_input:SyncHumanInputProvider")
    patch(provider, "_prompt_input", wait)
    patch(provider, "_prompt_input_async", wait)
