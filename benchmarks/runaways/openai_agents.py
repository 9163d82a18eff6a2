"""OpenAI Agents SDK runaways: under `max_turns=10` with no budget, and otherwise under the one line."""

import asyncio
from collections.abc import Callable
from typing import Any

from agents import (
    Agent,
    GuardrailFunctionOutput,
    ModelRetrySettings,
    ModelSettings,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
    RunState,
    ToolGuardrailFunctionOutput,
    function_tool,
    input_guardrail,
    tool_input_guardrail,
)
from openai import AsyncOpenAI

from benchmarks.runaways._scripts import succeeds_every
from loopbound import Budget
from loopbound.testing import Provider, Reply, Request, never_finishes
from loopbound_openai_agents import BudgetHooks

OFFLINE = RunConfig(tracing_disabled=True)


async def search(query: str) -> str:
    """Search for something."""
    return f"found {query}"


def agent(provider: Provider, name: str = "researcher", **fields: Any) -> Agent[Any]:
    client = AsyncOpenAI(base_url=provider.base_url, api_key="unused")
    fields.setdefault("tools", [function_tool(search)])
    return Agent(name=name, model=OpenAIResponsesModel("gpt-4o", client), **fields)


def limit(budget: Budget | None) -> dict[str, Any]:
    return {"run_config": OFFLINE, **({"hooks": BudgetHooks(budget)} if budget else {"max_turns": 10})}


def run(start: Agent[Any], budget: Budget | None) -> object:
    return asyncio.run(Runner.run(start, "Research this.", **limit(budget)))


def delegating_to(provider: Provider, inner: Agent[Any], name: str) -> Agent[Any]:
    return agent(provider, name, tools=[inner.as_tool("delegate", "Hand over a question.")])


def tool_loop(provider: Provider, budget: Budget | None) -> object:
    provider.script = never_finishes()
    return run(agent(provider), budget)


def handoffs(provider: Provider, budget: Budget | None) -> object:
    provider.script = never_finishes()
    billing = agent(provider, "billing", tools=[])
    triage = agent(provider, "triage", tools=[], handoffs=[billing])
    billing.handoffs = [triage]
    return run(triage, budget)


def streaming(provider: Provider, budget: Budget | None) -> object:
    async def read() -> object:
        result = Runner.run_streamed(agent(provider), "Research this.", **limit(budget))
        async for _ in result.stream_events():
            pass
        return result

    provider.script = never_finishes()
    return asyncio.run(read())


def run_state_resume(provider: Provider, budget: Budget | None) -> object:
    async def approve_everything() -> object:
        start = agent(provider, tools=[function_tool(search, needs_approval=True)])
        result = await Runner.run(start, "Research this.", **limit(budget))
        while result.interruptions:
            state = await RunState.from_string(start, result.to_state().to_string())
            for item in state.get_interruptions():
                state.approve(item)
            result = await Runner.run(start, state, **limit(budget))
        return result

    provider.script = never_finishes()
    return asyncio.run(approve_everything())


def as_tool(provider: Provider, budget: Budget | None) -> object:
    provider.script = never_finishes()
    return run(delegating_to(provider, agent(provider), "manager"), budget)


def as_tool_two_deep(provider: Provider, budget: Budget | None) -> object:
    provider.script = never_finishes()
    return run(
        delegating_to(provider, delegating_to(provider, agent(provider), "manager"), "director"), budget
    )


def parallel_as_tool(provider: Provider, budget: Budget | None) -> object:
    def script(request: Request) -> Reply | str:
        if "delegate" not in request.tools:
            return never_finishes()(request)
        return "Done." if request.tool_turns else never_finishes(calls=20)(request)

    provider.script = script
    return run(delegating_to(provider, agent(provider), "manager"), budget)


def agent_in_input_guardrail(provider: Provider, budget: Budget | None) -> object:
    @input_guardrail
    async def screen(context: Any, guarded: Any, given: Any) -> GuardrailFunctionOutput:
        await Runner.run(agent(provider, "screener", tools=[]), given, run_config=OFFLINE)
        return GuardrailFunctionOutput(output_info=None, tripwire_triggered=False)

    provider.script = never_finishes()
    return run(agent(provider, input_guardrails=[screen]), budget)


def agent_in_tool_guardrail(provider: Provider, budget: Budget | None) -> object:
    @tool_input_guardrail
    async def screen(data: Any) -> ToolGuardrailFunctionOutput:
        await Runner.run(
            agent(provider, "screener", tools=[]), data.context.tool_arguments, run_config=OFFLINE
        )
        return ToolGuardrailFunctionOutput.allow()

    provider.script = never_finishes()
    return run(agent(provider, tools=[function_tool(search, tool_input_guardrails=[screen])]), budget)


def sdk_retries(provider: Provider, budget: Budget | None) -> object:
    provider.script = succeeds_every(3)
    return run(agent(provider), budget)


def runner_retries(provider: Provider, budget: Budget | None) -> object:
    provider.script = succeeds_every(6)
    retry = ModelRetrySettings(max_retries=5, policy=lambda attempt: True, backoff={"initial_delay": 0.001})
    return run(agent(provider, model_settings=ModelSettings(retry=retry)), budget)


def many_tool_calls(provider: Provider, budget: Budget | None) -> object:
    provider.script = never_finishes(calls=200)
    return run(agent(provider), budget)


SCENARIOS: dict[str, Callable[[Provider, Budget | None], object]] = {
    "tool loop": tool_loop,
    "handoffs": handoffs,
    "streaming": streaming,
    "RunState resume": run_state_resume,
    "as_tool": as_tool,
    "as_tool, two deep": as_tool_two_deep,
    "20 parallel as_tool": parallel_as_tool,
    "agent in an input guardrail": agent_in_input_guardrail,
    "agent in a tool guardrail": agent_in_tool_guardrail,
    "SDK retries": sdk_retries,
    "runner retries": runner_retries,
    "200 tool calls a reply": many_tool_calls,
}
