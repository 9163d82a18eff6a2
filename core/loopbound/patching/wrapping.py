"""Wrap a function in one of the same kind, since frameworks inspect that to decide how to call it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, cast

Method = Callable[..., Any]


class Switch:
    """Says which wrappers are in force. The others pass each call straight through."""

    on: frozenset[object] = frozenset()


def wrap(original: Method, wrapper: Method, switch: Switch, version: object) -> Method:
    def plain(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs) if version in switch.on else original(*args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await plain(*args, **kwargs)

    def proxied(wrapped: Method, instance: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if version not in switch.on:
            return wrapped(*args, **kwargs)
        return plain(*args, **kwargs) if instance is None else plain(instance, *args, **kwargs)

    if inspect.isgeneratorfunction(original) or inspect.isasyncgenfunction(original):
        from wrapt import FunctionWrapper

        # A generator of our own would reach the wrapper only at its first step, perhaps outside the run.
        return cast(Method, FunctionWrapper(original, proxied))
    return functools.wraps(original)(coroutine if inspect.iscoroutinefunction(original) else plain)
