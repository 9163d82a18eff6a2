"""Agent Framework runaways: under `max_iterations=10` with no budget, and otherwise with the one line."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from agent_framework import Agent
from agent_framework.openai import OpenAIChatCompletionClient

from benchmarks.runaways._scripts import succeeds_every
from loopbound import Budget
from loopbound.testing import Provider, never_finishes
from loopbound_agent_framework import BudgetMiddleware


async def search(query: str) -> str:
    """Search the web."""
    return f"Nothing yet for {query}."


def play(
    script: Any, provider: Provider, budget: Budget | None, *, depth: int = 0, stream: bool = False
) -> object:
    async def main() -> object:
        client = OpenAIChatCompletionClient(model="gpt-4o", base_url=provider.base_url, api_key="unused")
        client.function_invocation_configuration["max_iterations"] = 10
        tool: Any = search
        for _ in range(depth):
            tool = Agent(client, name="researcher", tools=[tool]).as_tool()
        agent = Agent(client, tools=[tool], middleware=[BudgetMiddleware(budget)] if budget else [])
        async with client.client:
            if stream:
                return await agent.run("Write the report.", stream=True).get_final_response()
            return await agent.run("Write the report.")

    provider.script = script
    return asyncio.run(main())


SCENARIOS: dict[str, Callable[[Provider, Budget | None], object]] = {
    "tool loop": partial(play, never_finishes()),
    "streaming": partial(play, never_finishes(), stream=True),
    "as_tool": partial(play, never_finishes(), depth=1),
    "5 parallel as_tool": partial(play, never_finishes(5), depth=1),
    "SDK retries": partial(play, succeeds_every(3)),
}
