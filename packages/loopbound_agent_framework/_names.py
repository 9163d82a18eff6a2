"""Name the work of a sub-agent that has no middleware of ours."""

from collections.abc import Awaitable
from typing import Any

from agent_framework import RawAgent, ResponseStream

from loopbound.adapter import in_a_run, labelled, optional, patch, require


@optional("A sub-agent's usage is put down to the agent that called it")
def name_sub_agents() -> None:
    require(ResponseStream, "with_pull_context_manager")
    patch(RawAgent, "run", in_a_run(_run))


def name_of(agent: Any) -> str:
    return agent.name or "agent"


def _run(original: Any, agent: RawAgent[Any], /, *args: Any, **kwargs: Any) -> Any:
    async def awaited(work: Awaitable[Any]) -> Any:
        with labelled(name_of(agent)):
            return await work

    if isinstance(result := original(agent, *args, **kwargs), ResponseStream):
        return result.with_pull_context_manager(lambda: labelled(name_of(agent)))
    return awaited(result)
