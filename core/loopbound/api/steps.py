"""Take each step of an iterable inside a block, and leave the block before the reader gets the item."""

import types
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from loopbound.state.between_steps import BetweenSteps

T = TypeVar("T")
Enter = Callable[[], AbstractContextManager[Any]]
_END: Any = object()


def each_step(items: Iterable[T] | Callable[[], Iterable[T]], enter: Enter) -> Generator[T, None, None]:
    """Take each step of an iterable inside a block. Closing it is a step too.

    Args:
        items: The iterable, or a function that makes it, which is also called in a block.
        enter: Makes the block for one step.
    """
    with enter():
        steps = iter(items if isinstance(items, Iterable) else items())
    step = BetweenSteps()
    try:
        while True:
            with enter(), step:
                item = next(steps, _END)
            if item is _END:
                return
            yield item
    finally:
        if hasattr(steps, "close"):
            with enter(), step:
                steps.close()


async def aeach_step(
    items: AsyncIterable[T] | Callable[[], AsyncIterable[T]], enter: Enter
) -> AsyncGenerator[T, None]:
    """Like `each_step`, for an async iterable.

    Args:
        items: The iterable, or a function that makes it.
        enter: Makes the block for one step.
    """
    with enter():
        steps = aiter(items if isinstance(items, AsyncIterable) else items())
    step = BetweenSteps()
    try:
        while True:
            with enter(), step:
                item = await anext(steps, _END)
            if item is _END:
                return
            yield item
    finally:
        if hasattr(steps, "aclose"):
            with enter(), step:
                await steps.aclose()


@types.coroutine
def while_running(work: Awaitable[T], enter: Enter) -> Generator[Any, Any, T]:
    """Await `work` inside a block that is left whenever `work` waits, so no other task sees its effect.

    Args:
        work: What to await.
        enter: Makes the block, each time that `work` goes on.
    """
    steps = work.__await__()
    resume: Callable[[Any], Any] = steps.send
    given: Any = None
    while True:
        try:
            with enter():
                waits_for = resume(given)
        except StopIteration as end:
            result: T = end.value
            return result
        try:
            resume, given = steps.send, (yield waits_for)
        except BaseException as error:
            resume, given = steps.throw, error
