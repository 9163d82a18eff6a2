import asyncio

import pytest
from agent_framework import Agent
from agent_framework.openai import OpenAIChatCompletionClient

from loopbound import BudgetExceeded
from loopbound_agent_framework import BudgetMiddleware
from tests.conformance.suite import *  # noqa: F403


class Conversation:
    """A client belongs to one event loop, so each run makes its own. The session carries over."""

    def __init__(self, adapter, base_url, tools, model, stream):
        self.adapter, self.base_url, self.tools, self.model, self.stream = (
            adapter,
            base_url,
            tools,
            model,
            stream,
        )
        self.session, self.limits = None, {"max_consecutive_errors_per_request": 1000}

    def run(self, prompt="Go."):
        return asyncio.run(self.arun(prompt))

    async def arun(self, prompt="Go."):
        client = OpenAIChatCompletionClient(model=self.model, base_url=self.base_url, api_key="unused")
        client.function_invocation_configuration.update(self.limits)
        agent = Agent(client, tools=list(self.tools), middleware=[self.adapter] if self.adapter else [])
        self.session = self.session or agent.create_session()
        async with client.client:
            running = agent.run(prompt, session=self.session, stream=self.stream)
            response = await (running.get_final_response() if self.stream else running)
        if response.user_input_requests:
            raise BudgetExceeded(self.adapter.outcome)
        return response.text


class Driver:
    adapter = BudgetMiddleware

    def agent(self, adapter, base_url, *, tools=(), model="gpt-4o", stream=False):
        return Conversation(adapter, base_url, tools, model, stream)

    def limited(self, adapter, base_url, tool, *, stream):
        agent = self.agent(adapter, base_url, tools=[tool], stream=stream)
        agent.limits["max_iterations"] = 3
        return {"returns": agent.run}


@pytest.fixture
def driver():
    return Driver()
