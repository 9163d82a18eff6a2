"""Agents on the scripted provider, and the three ways to run one."""

import asyncio
import ssl

import pytest
from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner, function_tool
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

from loopbound import BudgetExceeded

TLS = ssl.create_default_context()  # slow to make, so clients share one
APIS = {"responses": OpenAIResponsesModel, "chat": OpenAIChatCompletionsModel}
both_apis = pytest.mark.parametrize("api", APIS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


def model_at(base_url, api="responses", name="gpt-4o"):
    http = DefaultAsyncHttpxClient(verify=TLS, headers={"connection": "close"})  # each run has its own loop
    return APIS[api](name, AsyncOpenAI(base_url=base_url, api_key="unused", http_client=http))


def search_tool(queries=None, **options):
    async def search(query: str) -> str:
        """Search for something."""
        if queries is not None:
            queries.append(query)
        return f"found {query}"

    return function_tool(search, **options)


def agent_on(provider, name="researcher", api="responses", **fields):
    fields.setdefault("tools", [search_tool()])
    return Agent(name=name, model=model_at(provider.base_url, api), **fields)


async def arun(agent, given="Go.", *, stream=False, **options):
    if not stream:
        return await Runner.run(agent, given, **options)
    result = Runner.run_streamed(agent, given, **options)
    async for _ in result.stream_events():
        pass
    return result


def run(agent, given="Go.", **options):
    return asyncio.run(arun(agent, given, **options))


def stopped(agent, given="Go.", **options):
    with pytest.raises(BudgetExceeded) as caught:
        run(agent, given, **options)
    return caught.value
