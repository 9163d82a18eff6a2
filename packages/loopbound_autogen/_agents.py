"""Agents: usage outside a team, and waiting for a person."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from autogen_agentchat.agents import BaseChatAgent, UserProxyAgent

from loopbound.adapter import aeach_step, labelled, patch, waiting_for_a_person

Stream = AsyncIterator[Any]


def install() -> None:
    patch(BaseChatAgent, "run", _run)
    patch(BaseChatAgent, "run_stream", _run_stream)
    patch(UserProxyAgent, "on_messages_stream", _ask_a_person)


async def _run(original: Callable[..., Awaitable[Any]], agent: BaseChatAgent, /, **options: Any) -> Any:
    with labelled(agent.name):
        return await original(agent, **options)


def _run_stream(original: Callable[..., Stream], agent: BaseChatAgent, /, **options: Any) -> Stream:
    return aeach_step(original(agent, **options), lambda: labelled(agent.name))


def _ask_a_person(original: Callable[..., Stream], /, *args: Any, **kwargs: Any) -> Stream:
    return aeach_step(original(*args, **kwargs), waiting_for_a_person)
