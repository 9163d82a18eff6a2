"""Pydantic AI runaways: under `request_limit=10` with no budget, and otherwise under the one line too."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from openai import AsyncOpenAI
from pydantic_ai import Agent, RunContext, UsageLimitExceeded, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.runaways._scripts import succeeds_every
from loopbound import Budget
from loopbound.testing import Provider, never_finishes
from loopbound_pydantic_ai import BudgetCapability

LIMITS = UsageLimits(request_limit=10)


async def search(query: str) -> str:
    """Search the web."""
    return f"Nothing yet for {query}."


def delegating(model: OpenAIChatModel, *, shares_usage: bool) -> Any:
    researcher = Agent(model, name="researcher", tools=[search])

    async def research(ctx: RunContext[Any], query: str) -> str:
        """Ask the researcher."""
        with suppress(UsageLimitExceeded):
            usage = ctx.usage if shares_usage else None
            return (await researcher.run(query, usage=usage, usage_limits=LIMITS)).output
        return f"The researcher gave up on {query}."

    return research


def play(script: Any, tool: Callable[[Any], Any], provider: Provider, budget: Budget | None) -> object:
    async def main() -> object:
        async with AsyncOpenAI(base_url=provider.base_url, api_key="unused") as client:
            model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client))
            agent = Agent(
                model, tools=[tool(model)], capabilities=[BudgetCapability(budget)] if budget else []
            )
            return await agent.run("Write the report.", usage_limits=LIMITS)

    provider.script = script
    return asyncio.run(main())


SCENARIOS: dict[str, Callable[[Provider, Budget | None], object]] = {
    "tool loop": partial(play, never_finishes(), lambda _: search),
    "an agent in a tool": partial(play, never_finishes(), partial(delegating, shares_usage=False)),
    "5 agents in parallel": partial(play, never_finishes(5), partial(delegating, shares_usage=False)),
    "5 parallel agents that share usage": partial(
        play, never_finishes(5), partial(delegating, shares_usage=True)
    ),
    "SDK retries": partial(play, succeeds_every(3), lambda _: search),
}
