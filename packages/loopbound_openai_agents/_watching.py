"""The hooks that follow a call of the runner, and pass all that they hear on to the user's own."""

from collections.abc import Coroutine
from typing import Any

from agents import Agent, AgentHookContext, ModelResponse, RunContextWrapper, Tool, UserError
from agents.lifecycle import RunHooksBase

from loopbound_openai_agents import _max_turns
from loopbound_openai_agents._frame import FRAME, Frame

Context = RunContextWrapper[Any]
Hooks = RunHooksBase[Any, Agent[Any]]
Heard = Coroutine[Any, Any, None]


class WatchingHooks(Hooks):
    """No hook here is async: the user's may set a context variable before it returns its coroutine."""

    def __init__(self, hooks: Hooks | None) -> None:
        self._hooks: Hooks = RunHooksBase() if hooks is None else hooks

    def _frame(self) -> Frame:
        frame = FRAME.get()
        if frame is None or frame.hooks is not self:
            raise UserError(
                "BudgetHooks did not start this run, so it would have no bounds. "
                "Pass it to the runner itself, as hooks=BudgetHooks(budget, hooks=your_hooks), "
                "and build a new one after loopbound.unpatch()."
            )
        _max_turns.keep_a_limit(frame)
        return frame

    def on_agent_start(self, context: AgentHookContext[Any], agent: Agent[Any]) -> Heard:
        self._frame().agent = agent
        return self._hooks.on_agent_start(context, agent)

    def on_agent_end(self, context: AgentHookContext[Any], agent: Agent[Any], output: Any) -> Heard:
        self._frame().finished = True
        return self._hooks.on_agent_end(context, agent, output)

    def on_llm_start(
        self, context: Context, agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> Heard:
        frame = self._frame()
        frame.agent, frame.context, frame.instructions, frame.history = (
            agent,
            context,
            system_prompt,
            input_items,
        )
        return self._hooks.on_llm_start(context, agent, system_prompt, input_items)

    def on_llm_end(self, context: Context, agent: Agent[Any], response: ModelResponse) -> Heard:
        self._frame().responses.append(response)
        return self._hooks.on_llm_end(context, agent, response)

    def on_handoff(self, context: Context, from_agent: Agent[Any], to_agent: Agent[Any]) -> Heard:
        return self._hooks.on_handoff(context=context, from_agent=from_agent, to_agent=to_agent)

    def on_tool_start(self, context: Context, agent: Agent[Any], tool: Tool) -> Heard:
        self._frame()
        return self._hooks.on_tool_start(context, agent, tool)

    def on_tool_end(self, context: Context, agent: Agent[Any], tool: Tool, result: object) -> Heard:
        return self._hooks.on_tool_end(context, agent, tool, result)
