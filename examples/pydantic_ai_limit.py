"""The limit said 10 requests, and the provider billed 110 calls. One line makes it 10.

uv run --extra pydantic-ai examples/pydantic_ai_limit.py
"""

import asyncio
from typing import Any

from pydantic_ai import Agent, UsageLimitExceeded, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from loopbound import Budget
from loopbound.testing import Provider, never_finishes
from loopbound_pydantic_ai import BudgetCapability

LIMITS = UsageLimits(request_limit=10)


async def search(query: str) -> str:
    """Search the web."""
    return f"Nothing yet for {query}."


async def research(title: str, **added: Any) -> None:
    with Provider(never_finishes()) as provider:  # a model on loopback that always wants one more search
        model = OpenAIChatModel("gpt-5.4-mini", provider=OpenAIProvider(provider.base_url, "unused"))
        researcher = Agent(model, name="researcher", tools=[search])
        manager = Agent(model, name="manager", **added)

        @manager.tool_plain
        async def look_up(query: str) -> str:
            """Ask the researcher, whose requests count apart unless it is passed `usage=`."""
            try:
                return (await researcher.run(query, usage_limits=LIMITS)).output
            except UsageLimitExceeded:
                return f"The researcher gave up on {query}."

        try:
            ending = (await manager.run("Who first climbed the north face?", usage_limits=LIMITS)).output
        except UsageLimitExceeded as stop:
            ending = str(stop)
    print(f"{title}: billed {provider.bill.calls} calls, ${provider.bill.usd:.3f}\n  {ending}")


if __name__ == "__main__":
    asyncio.run(research("Without loopbound"))
    asyncio.run(research("With loopbound", capabilities=[BudgetCapability(Budget(model_calls=10))]))
