"""What is known about the runner's call that the running code is in."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agents import Agent, ModelResponse, RunContextWrapper, RunState, TResponseInputItem

from loopbound.adapter import Invocation


class RunnerCall(NamedTuple):
    """What `tenant=` and the other functions of an invocation receive."""

    agent: Agent[Any]
    input: str | list[TResponseInputItem] | RunState[Any]
    context: Any


@dataclass
class Frame:
    """Each call of the runner has one, a nested agent's too. Only one with `BudgetHooks` has a run."""

    agent: Agent[Any]
    """The agent whose turn it is."""
    history: str | list[TResponseInputItem]
    """The input of the latest turn."""
    context: RunContextWrapper[Any]
    hooks: object
    max_turns: int | None
    has_default_turns: bool
    responses: list[ModelResponse] = field(default_factory=list)
    invocation: Invocation | None = None
    bounded_by: Invocation | None = None
    """Its own run, or else that of the nearest frame around it that has one."""
    out_of_turns: bool = False


FRAME: ContextVar[Frame | None] = ContextVar("loopbound_openai_agents.frame", default=None)
