"""The limit said 10 iterations, and the provider billed 121 calls. One line makes it 10.

uv run --extra agent-framework examples/agent_framework_limit.py
"""

import asyncio
from typing import Any

from agent_framework import Agent
from agent_framework.openai import OpenAIChatCompletionClient

from loopbound import Budget, BudgetExceeded
from loopbound.testing import Provider, never_finishes
from loopbound_agent_framework import BudgetMiddleware


async def search(query: str) -> str:
    """Search the web."""
    return f"Nothing yet for {query}."


async def research(title: str, **added: Any) -> None:
    with Provider(never_finishes()) as provider:  # a model on loopback that always wants one more search
        client = OpenAIChatCompletionClient(
            model="gpt-5.4-mini", base_url=provider.base_url, api_key="unused"
        )
        client.function_invocation_configuration["max_iterations"] = 10
        researcher = Agent(client, name="researcher", tools=[search])
        manager = Agent(client, name="manager", tools=[researcher.as_tool()], **added)
        try:
            ending = (await manager.run("Who first climbed the north face?")).text
        except BudgetExceeded as stop:
            ending = str(stop)
    print(f"{title}: billed {provider.bill.calls} calls, ${provider.bill.usd:.3f}\n  {ending}")


if __name__ == "__main__":
    asyncio.run(research("Without loopbound"))
    asyncio.run(research("With loopbound", middleware=[BudgetMiddleware(Budget(model_calls=10))]))
