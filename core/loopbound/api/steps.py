"""Take each step of an iterable inside a block, and leave the block before the reader gets the item."""

from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

T = TypeVar("T")
Enter = Callable[[], AbstractContextManager[Any]]
_END: Any = object()


def each_step(items: Iterable[T], enter: Enter) -> Generator[T, None, None]:
    """Closing is a step too."""
    with enter():
        steps = iter(items)
    try:
        while True:
            with enter():
                item = next(steps, _END)
            if item is _END:
                return
            yield item
    finally:
        if hasattr(steps, "close"):
            with enter():
                steps.close()


async def aeach_step(items: AsyncIterable[T], enter: Enter) -> AsyncGenerator[T, None]:
    with enter():
        steps = aiter(items)
    try:
        while True:
            with enter():
                item = await anext(steps, _END)
            if item is _END:
                return
            yield item
    finally:
        if hasattr(steps, "aclose"):
            with enter():
                await steps.aclose()
