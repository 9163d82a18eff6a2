"""The context variable that says where the running code is. Read it through `scope.current`."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, ParamSpec, Protocol, TypeVar

from loopbound.state.run import RunState

P = ParamSpec("P")
T = TypeVar("T")


class OpenCall(Protocol):
    run: RunState


class Scope(NamedTuple):
    run: RunState
    label: str = ""
    model_call: OpenCall | None = None
    """A model call that was admitted above the wire. The first request inside it takes over its hold."""
    tool_call: OpenCall | None = None
    verifying: bool = False
    block: Any = None
    """The `frame_walk.Block` that opened the run, if a `with` block did."""
    opener: object = None
    """The `Lineage` of the thread or task that opened the run."""


SCOPE: ContextVar[Scope | None] = ContextVar("loopbound", default=None)


def call_within(scope: Scope | None, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    token = SCOPE.set(scope)
    try:
        return fn(*args, **kwargs)
    finally:
        SCOPE.reset(token)
