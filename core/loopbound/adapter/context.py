"""What an adapter can do with the current run, wherever it is called."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import partial, wraps
from types import CoroutineType
from typing import Any, Generic, TypeVar

from loopbound.api.run import Run
from loopbound.api.steps import aeach_step
from loopbound.features.escalation import clocks_stopped
from loopbound.state import report
from loopbound.state.refusal import exceeded
from loopbound.state.scope import Within, current, current_if_deeper, to_carry
from loopbound.values.outcome import Remaining

T = TypeVar("T")


def in_a_run(wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """A wrapper for `patch` that is passed over outside a run.

    Args:
        wrapper: Called as `wrapper(original, *args, **kwargs)`, inside a run only.
    """

    @wraps(wrapper)
    def call(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs) if current() else original(*args, **kwargs)

    return call


def inside(block: Callable[..., AbstractContextManager[Any]]) -> Callable[..., Any]:
    """A wrapper for `patch` that does a call in `block(*args)`, made of the call's positional arguments.

    A coroutine that it returns is awaited in another such block, and an async stream takes each step in one.

    Args:
        block: Makes the context manager for one call.
    """

    @wraps(block)
    def call(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        async def awaited(work: Awaitable[T]) -> T:
            with block(*args):
                return await work

        with block(*args):
            result = original(*args, **kwargs)
        if isinstance(result, AsyncIterator):
            return aeach_step(result, partial(block, *args))
        return awaited(result) if isinstance(result, CoroutineType) else result

    return call


class setting(Generic[T]):
    """A block in which a context variable has `value`.

    It is a class since `contextmanager` writes to an error that passes through, and a tool's may be frozen.

    Args:
        variable: The variable to set.
        value: Its value inside the block.
    """

    def __init__(self, variable: ContextVar[T], value: T) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *_: object) -> None:
        self._variable.reset(self._token)


def labelled(label: str) -> Within:
    """A block whose calls are attributed to a node, an agent or a task.

    Args:
        label: The key of those calls in `outcome.usage_by`.
    """
    scope = current()
    return Within(scope and scope._replace(label=label))


def capture(*, or_deeper: bool = False) -> Callable[[], Within]:
    """Remember the current run, label and call. The result makes blocks that are back in them.

    Args:
        or_deeper: Code that is in an open run inside that one stays there, as under `budget.stream`.
    """
    scope = to_carry()
    return lambda: Within(current_if_deeper(scope) if or_deeper else scope)


def waiting_for_a_person() -> AbstractContextManager[None]:
    """A block that the clocks of the current run, and of those above it, leave out."""
    scope = current()
    return clocks_stopped(scope.run) if scope else nullcontext()


def raise_if_stopped() -> None:
    """Raise `BudgetExceeded` if the current run has stopped, so that a framework starts nothing new."""
    if (scope := current()) and (stopped := scope.run.stopped()):
        raise exceeded(scope.run, stopped)


def own_remaining(run: Run) -> Remaining:
    """`run.remaining` without the shared caps, so it never waits for the store.

    Args:
        run: The run to ask about.
    """
    return report.remaining(run._state)
