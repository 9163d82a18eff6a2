import asyncio

import pytest
from agents import Agent, RunConfig, Runner, SQLiteSession, function_tool

from loopbound import BudgetExceeded
from loopbound_openai_agents import BudgetHooks
from tests.conformance.suite import *  # noqa: F403
from tests.openai_agents.kit import arun, model_at


class Conversation:
    def __init__(self, hooks, agent, stream):
        self.hooks, self.agent, self.stream = hooks, agent, stream
        self.options = {"hooks": hooks} if hooks else {"max_turns": None}
        self.options["session"] = SQLiteSession("conversation")
        self.options["run_config"] = RunConfig(tool_not_found_behavior="return_error_to_model")

    def run(self, prompt="Go."):
        if self.stream:
            return asyncio.run(self.arun(prompt))
        return self.text(Runner.run_sync(self.agent, prompt, **self.options))

    async def arun(self, prompt="Go."):
        return self.text(await arun(self.agent, prompt, stream=self.stream, **self.options))

    def text(self, result):
        if result.interruptions:
            raise BudgetExceeded(self.hooks.outcome)
        return result.final_output


class Driver:
    adapter = BudgetHooks

    def agent(self, adapter, base_url, *, tools=(), model="gpt-4o", stream=False):
        agent = Agent(
            name="assistant",
            model=model_at(base_url, name=model),
            tools=[function_tool(tool) for tool in tools],
        )
        return Conversation(adapter, agent, stream)

    def limited(self, adapter, base_url, tool, *, stream):
        handled, raising = (self.agent(adapter, base_url, tools=[tool], stream=stream) for _ in range(2))
        handled.options |= {
            "max_turns": 3,
            "error_handlers": {"max_turns": lambda data: "A colleague will call."},
        }
        raising.options["max_turns"] = 3
        return {"returns": handled.run, "raises": raising.run}


@pytest.fixture
def driver():
    return Driver()
