"""Wrap a function in one of the same kind, since frameworks inspect that to decide how to call it."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

Method = Callable[..., Any]


class Switch:
    """Says which wrappers are in force. The others pass each call straight through."""

    on: frozenset[object] = frozenset()


def wrap(original: Method, wrapper: Method, switch: Switch, version: object) -> Method:
    def plain(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs) if version in switch.on else original(*args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await plain(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from plain(*args, **kwargs))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner = plain(*args, **kwargs)
        step = anext(inner)
        while True:
            try:
                item = await step
            except StopAsyncIteration:
                return
            try:
                sent = yield item
            except GeneratorExit:
                await inner.aclose()
                raise
            except BaseException as error:
                step = inner.athrow(error)
            else:
                step = anext(inner) if sent is None else inner.asend(sent)

    kinds: dict[Callable[[Any], bool], Method] = {
        inspect.iscoroutinefunction: coroutine,
        inspect.isgeneratorfunction: generator,
        inspect.isasyncgenfunction: async_generator,
    }
    same_kind = next((each for is_kind, each in kinds.items() if is_kind(original)), plain)
    return functools.wraps(original)(same_kind)
