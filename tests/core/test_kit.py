"""An adapter for a hand-written framework, made of the public kit alone, passes the conformance suite."""

import asyncio
import inspect
import json

import openai
import pytest

from loopbound.adapter import Adapter, Invocation, ModelStep, Refusal, ToolStep, leavable
from tests.conformance.suite import *  # noqa: F403
from tests.core.agents import schema


class Agent:
    def __init__(self, adapter, base_url, tools=(), model="gpt-4o", stream=False):
        self.adapter, self.base_url, self.model, self.stream = adapter, base_url, model, stream
        self.tools, self.messages = {tool.__name__: tool for tool in tools}, []

    def run(self, prompt):
        return asyncio.run(self.arun(prompt))

    async def arun(self, prompt):
        if not self.adapter:
            return await self.loop(prompt)
        invocation = await Invocation(self.adapter, prompt).aopen()
        invocation.run.partial = self.messages
        try:
            answer = await invocation.until_deadline(self.loop(prompt), label="agent")
        except BaseException as error:
            await invocation.aclose(error=error)
            raise
        await invocation.aclose(answer)
        return answer

    async def loop(self, prompt):
        self.messages.append({"role": "user", "content": prompt})
        async with openai.AsyncOpenAI(base_url=self.base_url) as client:
            while True:
                message = await ModelStep(self.model, self.messages).acall(lambda: self.think(client))
                self.messages.append(message.model_dump(exclude_none=True))
                if not message.tool_calls:
                    return message.content
                self.messages += await asyncio.gather(*map(self.act, message.tool_calls))

    async def think(self, client):
        request = {"model": self.model, "messages": self.messages, "tools": list(map(schema, self.tools))}
        if not self.stream:
            return (await client.chat.completions.create(**request)).choices[0].message
        async with client.chat.completions.stream(**request) as stream:
            return (await stream.get_final_completion()).choices[0].message

    async def act(self, call):
        if call.function.name not in self.tools:
            return {"role": "tool", "tool_call_id": call.id, "content": "There is no such tool."}
        tool, arguments = self.tools[call.function.name], json.loads(call.function.arguments)

        async def body():
            if inspect.iscoroutinefunction(tool):
                return await tool(**arguments)
            return await asyncio.to_thread(leavable, "A tool", lambda: tool(**arguments))

        try:
            result = await ToolStep(call.function.name, arguments).acall(body)
        except Exception as error:
            result = f"Error: {error!r}"
        content = result.text if isinstance(result, Refusal) else result
        return {"role": "tool", "tool_call_id": call.id, "content": content}


class Driver:
    adapter = Adapter
    agent = Agent


@pytest.fixture
def driver():
    return Driver
