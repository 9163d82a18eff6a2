import asyncio

import pytest
from openai import AsyncOpenAI
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from loopbound_pydantic_ai import BudgetCapability
from tests.conformance.suite import *  # noqa: F403


class Conversation:
    """A client belongs to one event loop, so each run makes its own."""

    def __init__(self, agent, base_url, model, stream):
        self.agent, self.base_url, self.model, self.stream = agent, base_url, model, stream

    def run(self, prompt="Go.", **options):
        return asyncio.run(self.arun(prompt, **options))

    async def arun(self, prompt="Go.", **options):
        async with AsyncOpenAI(base_url=self.base_url, api_key="unused") as client:
            model = OpenAIChatModel(self.model, provider=OpenAIProvider(openai_client=client))
            if not self.stream:
                return (await self.agent.run(prompt, model=model, **options)).output
            async with self.agent.run_stream_events(prompt, model=model, **options) as events:
                *_, last = [event async for event in events]
            return last.result.output


class Driver:
    adapter = BudgetCapability

    def agent(self, adapter, base_url, *, tools=(), model="gpt-4o", stream=False):
        agent = Agent(tools=tools, retries=1000, capabilities=[adapter] if adapter else [])
        return Conversation(agent, base_url, model, stream)

    def limited(self, adapter, base_url, tool, *, stream):
        agent = self.agent(adapter, base_url, tools=[tool], stream=stream)
        return {"raises": lambda: agent.run(usage_limits=UsageLimits(request_limit=3))}


@pytest.fixture
def driver():
    return Driver()
