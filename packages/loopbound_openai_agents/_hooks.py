"""The object that a user passes to the runner."""

from collections.abc import Coroutine
from typing import Any, Unpack

from agents import Agent, AgentHookContext, ModelResponse, RunContextWrapper, Tool, UserError
from agents.lifecycle import RunHooksBase

from loopbound import Budget, Decision
from loopbound.adapter import Adapter, AdapterOptions, once
from loopbound_openai_agents import _max_turns, _pauses, _runner
from loopbound_openai_agents._frame import FRAME, Frame, RunnerCall

Context = RunContextWrapper[Any]
Hooks = RunHooksBase[Any, Agent[Any]]


class BudgetHooks(Hooks, Adapter):
    """Put each `Runner.run`, `run_sync` or `run_streamed` that is given these hooks under `budget`.

    `hooks` are your own run hooks, which are still called. `tenant`, `caps`, `run_id`, `task` and `decision`
    are values, or functions of the runner's call, which has `.agent`, `.input` and `.context`.
    """

    def __init__(
        self, budget: Budget | None = None, *, hooks: Hooks | None = None, **options: Unpack[AdapterOptions]
    ) -> None:
        if hooks is not None and not isinstance(hooks, RunHooksBase):
            raise TypeError(f"hooks must be RunHooks, not {type(hooks).__name__}.")
        decision = options.get("decision")

        def decide(call: RunnerCall) -> Decision | bool | None:
            given = decision(call) if callable(decision) else decision
            return _pauses.decision_in(call.input) if given is None else given

        options["decision"] = decide
        Adapter.__init__(self, budget, **options)
        self._hooks: Hooks = RunHooksBase() if hooks is None else hooks
        once(_runner.install)  # the runner has to notice these hooks before it calls any of them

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

    def on_agent_start(self, context: AgentHookContext[Any], agent: Agent[Any]) -> Coroutine[Any, Any, None]:
        self._frame()  # not async: the user's hook may set a context variable before it returns its coroutine
        return self._hooks.on_agent_start(context, agent)

    async def on_agent_end(self, context: AgentHookContext[Any], agent: Agent[Any], output: Any) -> None:
        self._frame().finished = True
        await self._hooks.on_agent_end(context, agent, output)

    async def on_llm_start(
        self, context: Context, agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        frame = self._frame()
        frame.agent, frame.context, frame.history = agent, context, input_items
        await self._hooks.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Context, agent: Agent[Any], response: ModelResponse) -> None:
        self._frame().responses.append(response)
        await self._hooks.on_llm_end(context, agent, response)

    async def on_handoff(self, context: Context, from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        await self._hooks.on_handoff(context=context, from_agent=from_agent, to_agent=to_agent)

    async def on_tool_start(self, context: Context, agent: Agent[Any], tool: Tool) -> None:
        self._frame()
        await self._hooks.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: Context, agent: Agent[Any], tool: Tool, result: object) -> None:
        await self._hooks.on_tool_end(context, agent, tool, result)
