"""What is known about the runner's call that the running code is in."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agents import (
    Agent,
    MaxTurnsExceeded,
    ModelResponse,
    RunContextWrapper,
    RunResult,
    RunResultStreaming,
    RunState,
)

from loopbound.adapter import Invocation


class RunnerCall(NamedTuple):
    """What `tenant=` and the other functions of an invocation receive."""

    agent: Agent[Any]
    input: str | list[Any] | RunState[Any]
    context: Any


@dataclass
class Frame:
    """Each call of the runner has one, a nested agent's too. Only one with `BudgetHooks` has a run."""

    outer: "Frame | None"
    hooks: object
    state: RunState[Any] | None
    # The latest turn, as the hooks saw it.
    agent: Agent[Any]
    history: str | list[Any]
    context: RunContextWrapper[Any]
    instructions: str | None = None
    responses: list[ModelResponse] = field(default_factory=list)

    max_turns: int | None = None
    has_default_turns: bool = False
    handles_turns: bool = False
    lifted_turns: bool = False
    invocation: Invocation | None = None
    result: RunResult | RunResultStreaming | None = None
    error: BaseException | None = None
    finished: bool = False
    out_of_turns: MaxTurnsExceeded | None = None
    """The error for `max_turns`, once that is reached. A handler may answer in its place."""
    cancelled: bool = False

    def chain(self) -> "list[Frame]":
        """This frame and those around it, nearest first."""
        return [self, *self.outer.chain()] if self.outer else [self]


FRAME: ContextVar[Frame | None] = ContextVar("loopbound_openai_agents.frame", default=None)
