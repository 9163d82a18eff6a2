"""Attribute usage to agents that run outside a team, and find the classes that agents call."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing
from typing import Any

from autogen_agentchat.agents import BaseChatAgent
from autogen_core.code_executor import CodeExecutor
from autogen_core.models import ChatCompletionClient
from autogen_core.tools import StaticStreamWorkbench, Workbench

from loopbound import current_run
from loopbound.adapter import labelled, patch, require
from loopbound_autogen import _models, _tools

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


async def _run_stream(
    original: Callable[..., AsyncGenerator[Any, None]], agent: BaseChatAgent, /, **options: Any
) -> AsyncGenerator[Any, None]:
    if current_run():
        cover()
    async with aclosing(original(agent, **options)) as stream:
        while True:
            with labelled(agent.name):
                message = await anext(stream, None)
            if message is None:
                return
            yield message
