"""Where the running code is: in which run, under which label, inside which call."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple, ParamSpec, TypeVar

if TYPE_CHECKING:
    from loopbound.runtime.live import Live
    from loopbound.runtime.model_call import ModelCall
    from loopbound.runtime.tool_call import ToolCall

P = ParamSpec("P")
T = TypeVar("T")


class Scope(NamedTuple):
    run: "Live"
    label: str = ""
    ticket: "ModelCall | None" = None
    """A model call that was admitted above the wire. The first call inside it takes it over."""
    tool: "ToolCall | None" = None
    verifying: bool = False


SCOPE: ContextVar[Scope | None] = ContextVar("loopbound", default=None)


class Within:
    """Put a block in a scope. It may be left from another context, as hooks and generators do."""

    __slots__ = ("_before", "_scope")

    def __init__(self, scope: Scope | None) -> None:
        self._scope = scope

    def __enter__(self) -> None:
        self._before = SCOPE.get()
        SCOPE.set(self._scope)

    def __exit__(self, *_: object) -> None:
        if SCOPE.get() is self._scope:
            SCOPE.set(self._before)


def call_within(scope: Scope | None, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    token = SCOPE.set(scope)
    try:
        return fn(*args, **kwargs)
    finally:
        SCOPE.reset(token)


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    """A block in which a context variable has `value`."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def running_loop() -> asyncio.AbstractEventLoop | None:
    return asyncio._get_running_loop()


def caller() -> tuple[int, int]:
    """The thread and, if there is one, the task that is running."""
    task = asyncio.current_task(loop) if (loop := running_loop()) else None
    return threading.get_ident(), id(task) if task else 0
