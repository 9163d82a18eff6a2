"""Patch a method in a class and in every subclass that has its own, whenever that is defined."""

import inspect
from collections.abc import Mapping
from typing import Any

from loopbound.patching.registry import patch, require
from loopbound.patching.wrapping import Method


def patch_family(base: type, wrappers: Mapping[str, Method], *, each_override: bool = False) -> None:
    """`patch` methods in a class and in all its subclasses, those that are defined later too.

    Args:
        base: The class.
        wrappers: A wrapper for each method, by the method's name.
        each_override: Reach the wrapper at every override that calls `super()`, and not once for a call.
    """
    require(base, *wrappers)

    def cover(cls: type) -> None:
        for name, wrapper in wrappers.items():
            owner = _definer(cls, name)
            method = vars(owner)[name]
            if inspect.isfunction(method) and not getattr(method, "__isabstractmethod__", False):
                patch(owner, name, wrapper if each_override else _outermost(owner, name, wrapper))

    def subclassed(original: Method, cls: type, /, **kwargs: Any) -> None:
        original(cls, **kwargs)
        cover(cls)

    subclassed.__qualname__ += repr([*map(_name_of, wrappers.items())])
    patch(base, "__init_subclass__", subclassed)
    family = [base]
    for cls in family:
        cover(cls)
        family += type.__subclasses__(cls)


def _name_of(item: tuple[str, Method]) -> str:
    """The registry tells wrappers apart by their names."""
    name, wrapper = item
    return f"{name}:{wrapper.__module__}.{getattr(wrapper, '__qualname__', '')}"


def _definer(cls: type, name: str) -> type:
    for each in cls.__mro__:
        if name in vars(each):
            return each
    return cls


def _outermost(owner: type, name: str, wrapper: Method) -> Method:
    def call(original: Method, self: object, /, *args: Any, **kwargs: Any) -> Any:
        if _definer(type(self), name) is owner:
            return wrapper(original, self, *args, **kwargs)
        return original(self, *args, **kwargs)

    call.__qualname__ = _name_of((name, wrapper))
    return call
