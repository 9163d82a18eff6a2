"""Check, before any call needs them, the names that `hasattr` cannot see: fields and parameters."""

import inspect
from collections.abc import Collection
from typing import Any

from loopbound.patching.registry import HookMissing, require


def require_fields(kind: type, *names: str) -> None:
    """Raise `HookMissing` unless the class or a base declares each name, or uses it in its `__init__`.

    Args:
        kind: The class.
        *names: The attributes that its objects must have.
    """
    known: set[str] = set()
    for each in kind.__mro__:
        init = getattr(inspect.unwrap(vars(each).get("__init__", object.__init__)), "__code__", None)
        known.update(vars(each), inspect.get_annotations(each), init.co_names if init else ())
    _require_among(known, kind, names)


def require_parameters(owner: object, method: str, *names: str) -> None:
    """Raise `HookMissing` unless a class or a module has that function, with a parameter of each name.

    Args:
        owner: The class or module.
        method: The function's name.
        *names: The parameters that it must have.
    """
    require(owner, method)
    function = getattr(owner, method)
    _require_among(inspect.signature(function).parameters, function, names)


def _require_among(known: Collection[str], owner: Any, names: tuple[str, ...]) -> None:
    if missing := [name for name in names if name not in known]:
        raise HookMissing(f"this release's {owner.__qualname__} has no {missing[0]}.")
