"""The limit said 10 turns, and the provider billed 110 calls. One line makes it 10.

uv run --extra openai-agents examples/openai_agents_limit.py
"""

import asyncio
from typing import Any

from agents import Agent, AgentsException, OpenAIResponsesModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

from loopbound import Budget
from loopbound.testing import Provider, never_finishes
from loopbound_openai_agents import BudgetHooks


@function_tool
async def search(query: str) -> str:
    """Search the web."""
    return f"Nothing yet for {query}."


async def research(title: str, **limits: Any) -> None:
    with Provider(never_finishes()) as provider:  # a model on loopback that always wants one more search
        async with AsyncOpenAI(base_url=provider.base_url, api_key="unused") as client:
            model = OpenAIResponsesModel("gpt-5.4-mini", client)
            researcher = Agent(name="researcher", model=model, tools=[search])
            manager = Agent(
                name="manager", model=model, tools=[researcher.as_tool("research", "Look it up.")]
            )
            try:
                ending = (
                    await Runner.run(manager, "Who first climbed the north face?", **limits)
                ).final_output
            except AgentsException as error:
                ending = str(error)
    bill = provider.bill
    print(f"{title}: billed {bill.calls} calls, {bill.tokens:,} tokens, ${bill.usd:.3f}")
    print("  " + ending.replace("\n", "\n  "))


async def main() -> None:
    set_tracing_disabled(True)
    await research("Without loopbound", max_turns=10)
    await research("With loopbound", max_turns=10, hooks=BudgetHooks(Budget(model_calls=10)))


if __name__ == "__main__":
    asyncio.run(main())
