"""Name the work of a sub-agent that has no capability of ours, and so calls none of our hooks."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

from pydantic_ai import Agent

from loopbound.adapter import in_a_run, labelled, optional, patch


@optional("A sub-agent's usage is put down to the agent that called it")
def name_sub_agents() -> None:
    patch(Agent, "iter", in_a_run(_iter))  # every way to run an agent goes through it


def _iter(original: Any, agent: Agent[Any, Any], /, *args: Any, **kwargs: Any) -> Any:
    running = original(agent, *args, **kwargs)
    # An agent with no name yet looks for one among its caller's variables, so nothing may come between.
    return _under(agent.name, running) if agent.name else running


@asynccontextmanager
async def _under(name: str, running: AbstractAsyncContextManager[Any]) -> AsyncIterator[Any]:
    with labelled(name):
        async with running as run:
            yield run
