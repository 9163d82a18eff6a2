"""The suite that every adapter passes, on `create_agent` with a checkpointer."""

import asyncio
import inspect

import openai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

from loopbound import BudgetExceeded
from loopbound_langgraph import BudgetCallback
from tests.conformance.suite import *  # noqa: F403


def as_tool(fn):
    if not inspect.iscoroutinefunction(fn):
        return StructuredTool.from_function(fn)

    def blocking(query: str) -> str:
        return asyncio.run(fn(query))

    return StructuredTool.from_function(blocking, fn, name=fn.__name__, description=fn.__doc__)


class Agent:
    def __init__(self, adapter, base_url, *, tools=(), model="gpt-4o", stream=False, middleware=()):
        self.adapter, self.stream = adapter, stream
        own = openai.DefaultAsyncHttpxClient()  # the shared one keeps connections of closed event loops
        model = ChatOpenAI(model=model, base_url=base_url, http_async_client=own)
        self.graph = create_agent(
            model, list(map(as_tool, tools)), middleware=middleware, checkpointer=InMemorySaver()
        )
        self.config = {"callbacks": [adapter] if adapter else [], "configurable": {"thread_id": "1"}}

    def run(self, prompt="Go."):
        given = {"messages": [("user", prompt)]}
        if self.stream:
            list(self.graph.stream(given, self.config, stream_mode="messages"))
        else:
            self.graph.invoke(given, self.config)
        return self.answer()

    async def arun(self, prompt="Go."):
        given = {"messages": [("user", prompt)]}
        if self.stream:
            [chunk async for chunk in self.graph.astream(given, self.config, stream_mode="messages")]
        else:
            await self.graph.ainvoke(given, self.config)
        return self.answer()

    def answer(self):
        state = self.graph.get_state(self.config)
        if state.interrupts:
            raise BudgetExceeded(self.adapter.outcome)
        return state.values["messages"][-1].content


class Driver:
    adapter, agent, tool_errors_raise = BudgetCallback, Agent, True

    @staticmethod
    def limited(adapter, base_url, tool, *, stream):
        def ending_in(way):
            limit = ModelCallLimitMiddleware(run_limit=3, exit_behavior=way)
            return Agent(adapter, base_url, tools=[tool], stream=stream, middleware=[limit]).run

        return {"returns": ending_in("end"), "raises": ending_in("error")}


@pytest.fixture
def driver():
    return Driver
