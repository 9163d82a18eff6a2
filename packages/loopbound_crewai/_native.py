"""CrewAI's own limits: which of them the user set, and the budget that they stand for."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from crewai import Agent, Crew, Flow, Process
from pydantic import BaseModel

from loopbound import Budget


def is_set(owner: BaseModel, limit: str) -> bool:
    return limit in owner.model_fields_set or getattr(owner, limit) != type(owner).model_fields[limit].default


@contextmanager
def lifted(owner: BaseModel, **limits: int) -> Iterator[None]:
    """Change limits for a block, without pydantic's taking them for set by the user."""
    before = {name: getattr(owner, name) for name in limits if hasattr(owner, name)}
    vars(owner).update({name: limits[name] for name in before})
    try:
        yield
    finally:
        vars(owner).update(before)


def budget_from(target: Crew | Flow[Any] | Agent, *, kickoffs: int = 1) -> Budget:
    """The budget that `target`'s own limits stand for, over `kickoffs` inputs of a `kickoff_for_each`.

    `max_iter` becomes `model_calls` if any agent sets it, and `max_execution_time` becomes `seconds` if
    all do, each summed over the tasks. A Flow has no limit on either, so it gets the default budget.

    Args:
        target: A crew, a flow or an agent.
        kickoffs: How many inputs the budget is for.
    """
    tasks = _candidates(target) * kickoffs
    limits: dict[str, Any] = {}
    if any(is_set(agent, "max_iter") for agents in tasks for agent in agents):
        limits["model_calls"] = sum(max(agent.max_iter for agent in agents) for agents in tasks)
    seconds = [[getattr(agent, "max_execution_time", None) or 0 for agent in agents] for agents in tasks]
    if seconds and all(map(all, seconds)):
        limits["seconds"] = sum(map(max, seconds))
    return Budget(**limits)


def _candidates(target: object) -> list[list[Any]]:
    """For each task, the agents whose limits may apply to it."""
    if isinstance(target, Agent):
        return [[target]]
    if isinstance(target, Flow):
        return []
    if not isinstance(target, Crew):
        raise TypeError(f"budget_from takes a Crew, a Flow or an Agent, not {type(target).__name__}.")
    if target.process is Process.hierarchical:
        team = [agent for agent in (target.manager_agent, *target.agents) if agent]
        limited = [agent for agent in team if is_set(agent, "max_iter")]
        return [limited or team for _ in target.tasks if team]
    return [[task.agent] for task in target.tasks if task.agent]
