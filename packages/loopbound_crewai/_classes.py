"""Patch a method that subclasses may override."""

from collections.abc import Callable
from typing import Any

from loopbound import current_run
from loopbound.adapter import patch, require

Method = Callable[..., Any]


def definer(cls: type, name: str) -> type:
    require(cls, name)
    return next(each for each in cls.__mro__ if name in vars(each))


def patch_family(base: type, wrappers: dict[str, Method]) -> None:
    """Wrap these methods in every subclass of `base`, also in those that are defined later.

    A wrapper is reached only in a run, and once a call however many overrides call `super()`.
    """

    def cover(cls: type[object]) -> None:
        for name, wrapper in wrappers.items():
            owner = definer(cls, name)
            patch(owner, name, _outermost(owner, name, wrapper))
        for child in cls.__subclasses__():
            cover(child)

    def subclassed(original: Method, cls: type, /, **kwargs: Any) -> None:
        original(cls, **kwargs)
        cover(cls)

    cover(base)
    patch(base, "__pydantic_init_subclass__", subclassed)


def _outermost(owner: type, name: str, wrapper: Method) -> Method:
    def call(original: Method, self: object, /, *args: Any, **kwargs: Any) -> Any:
        if current_run() and definer(type(self), name) is owner:
            return wrapper(original, self, *args, **kwargs)
        return original(self, *args, **kwargs)

    return call
