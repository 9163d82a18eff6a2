"""Small parts that the AutoGen tests share."""

import asyncio
import functools

from autogen_agentchat.agents import AssistantAgent, BaseChatAgent
from autogen_agentchat.base import Response
from autogen_agentchat.conditions import TextMentionTermination
from autogen_agentchat.messages import TextMessage
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_ext.models.openai import OpenAIChatCompletionClient

from benchmarks.runaways.autogen import MODEL

HANG = 30
INFO = {"vision": False, "function_calling": True, "json_output": False, "structured_output": False}
INFO["family"] = "unknown"
_clients = []


def on_a_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        async def main():
            try:
                await test(*args, **kwargs)
            finally:
                while _clients:
                    await _clients.pop().close()

        asyncio.run(main())

    return run


def client_of(provider=None, **options):
    options = {"model": MODEL, "base_url": provider and provider.base_url, "api_key": "unused", **options}
    _clients.append(OpenAIChatCompletionClient(**options))
    return _clients[-1]


def solo(client, limit, *, runtime=None, **options):
    """One agent that goes on until it says DONE."""
    done = TextMentionTermination("DONE")
    agent = AssistantAgent("solo", client, **options)
    return RoundRobinGroupChat(
        [agent], termination_condition=limit | done if limit else done, runtime=runtime
    )


async def until(condition):
    async with asyncio.timeout(HANG):
        while not condition():
            await asyncio.sleep(0.01)


class Custom(BaseChatAgent):
    """An agent whose reply is what `think(messages, token)` returns."""

    produced_message_types = (TextMessage,)

    def __init__(self, think, name="custom"):
        super().__init__(name, "An agent of the user's own.")
        self.think = think

    async def on_messages(self, messages, cancellation_token):
        text = await self.think(list(messages), cancellation_token)
        return Response(chat_message=TextMessage(content=text, source=self.name))

    async def on_reset(self, cancellation_token):
        pass
