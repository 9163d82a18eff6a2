"""Agents on the scripted provider, and the three ways to run one."""

import asyncio
import json
import ssl

import pytest
from agents import (
    Agent,
    Model,
    ModelResponse,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    Runner,
    Usage,
    function_tool,
)
from openai import AsyncOpenAI, DefaultAsyncHttpxClient
from openai.types import responses

from loopbound import BudgetExceeded

TLS = ssl.create_default_context()  # slow to make, so clients share one
APIS = {"responses": OpenAIResponsesModel, "chat": OpenAIChatCompletionsModel}
both_apis = pytest.mark.parametrize("api", APIS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


def model_at(base_url, api="responses", name="gpt-4o"):
    http = DefaultAsyncHttpxClient(verify=TLS, headers={"connection": "close"})  # each run has its own loop
    return APIS[api](name, AsyncOpenAI(base_url=base_url, api_key="unused", http_client=http))


class Scripted(Model):
    """A model in the process. Each turn is a list of output items, or the text of an answer."""

    def __init__(self, turns, usage=None):
        self.turns, self.usage, self.calls = iter(turns), usage or Usage(), 0

    def next_output(self):
        self.calls += 1
        if not isinstance(turn := next(self.turns), str):
            return turn
        text = responses.ResponseOutputText(type="output_text", text=turn, annotations=[])
        fields = {"id": "message", "type": "message", "role": "assistant", "status": "completed"}
        return [responses.ResponseOutputMessage(content=[text], **fields)]

    async def get_response(self, *args, **kwargs):
        return ModelResponse(self.next_output(), self.usage, None)

    async def stream_response(self, *args, **kwargs):
        usage = responses.ResponseUsage.model_construct(**vars(self.usage))
        response = responses.Response.model_construct(id="reply", output=self.next_output(), usage=usage)
        yield responses.ResponseCompletedEvent(
            type="response.completed", response=response, sequence_number=0
        )


def call(name, number, **arguments):
    return responses.ResponseFunctionToolCall(
        type="function_call", name=name, call_id=f"call_{number}", arguments=json.dumps(arguments)
    )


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
