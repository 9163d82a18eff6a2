"""Agents: usage outside a team, waiting for a person, and the classes that they call."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, aclosing
from typing import Any

from autogen_agentchat.agents import BaseChatAgent, UserProxyAgent
from autogen_core.code_executor import CodeExecutor
from autogen_core.models import ChatCompletionClient
from autogen_core.tools import StaticStreamWorkbench, Workbench

from loopbound import current_run
from loopbound.adapter import labelled, patch, require, waiting_for_a_person
from loopbound_autogen import _models, _tools

Stream = AsyncGenerator[Any, None]

_METHODS: tuple[tuple[type, str, Callable[..., Any]], ...] = (
    (ChatCompletionClient, "create", _models.create),
    (ChatCompletionClient, "create_stream", _models.create_stream),
    (Workbench, "call_tool", _tools.call_tool),
    (StaticStreamWorkbench, "call_tool_stream", _tools.call_tool_stream),
    (CodeExecutor, "execute_code_blocks", _tools.execute_code_blocks),
)


def install() -> None:
    cover()
    patch(BaseChatAgent, "run", _run)
    patch(BaseChatAgent, "run_stream", _run_stream)
    patch(UserProxyAgent, "on_messages_stream", _ask_a_person)


def cover() -> None:
    """Patch each implementation of these methods. A class can be defined at any time."""
    for base, name, wrapper in _METHODS:
        require(base, name)
        for kind in _family(base):
            owner = next(each for each in kind.__mro__ if name in vars(each))
            if not getattr(vars(owner)[name], "__isabstractmethod__", False):
                patch(owner, name, wrapper)


def _family(base: type[Any]) -> Iterator[type]:
    yield base
    for kind in base.__subclasses__():
        yield from _family(kind)


async def _run(original: Callable[..., Awaitable[Any]], agent: BaseChatAgent, /, **options: Any) -> Any:
    if current_run():
        cover()
    with labelled(agent.name):
        return await original(agent, **options)


def _run_stream(original: Callable[..., Stream], agent: BaseChatAgent, /, **options: Any) -> Stream:
    if current_run():
        cover()
    return _each_step(original(agent, **options), lambda: labelled(agent.name))


def _ask_a_person(original: Callable[..., Stream], /, *args: Any, **kwargs: Any) -> Stream:
    return _each_step(original(*args, **kwargs), waiting_for_a_person)


async def _each_step(stream: Stream, block: Callable[[], AbstractContextManager[None]]) -> Stream:
    async with aclosing(stream):
        while True:
            with block():
                message = await anext(stream, None)
            if message is None:
                return
            yield message
