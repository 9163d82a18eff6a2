"""The one registry of patched methods. Each goes in at the first run that needs it, and can be undone."""

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any

Method = Callable[..., Any]

_lock = threading.RLock()
_installed: dict[tuple[object, str, str], tuple[Any, Any, list[bool]]] = {}
_groups: set[Callable[[], None]] = set()
_INHERITED = object()


class HookMissing(RuntimeError):
    """A library no longer has something that loopbound relies on, so a run could not be bounded."""


def require(owner: object, *names: str) -> None:
    for name in names:
        if not hasattr(owner, name):
            where = getattr(owner, "__qualname__", None) or getattr(owner, "__name__", type(owner).__name__)
            raise HookMissing(
                f"loopbound relies on {where}.{name}, which this version of that library does not have. "
                "Install a version that loopbound supports, or upgrade loopbound."
            )


def patch(owner: object, name: str, wrapper: Method) -> None:
    """Send calls of `owner.name` to `wrapper(original, *args, **kwargs)`. A second time does nothing."""
    key = (owner, name, f"{wrapper.__module__}.{getattr(wrapper, '__qualname__', '')}")
    with _lock:
        if key in _installed:
            return
        require(owner, name)
        found = inspect.getattr_static(owner, name)
        is_bound_to_class = isinstance(found, classmethod | staticmethod)
        live = [True]
        patched: Any = _wrap(found.__func__ if is_bound_to_class else found, wrapper, live)
        if is_bound_to_class:
            patched = type(found)(patched)
        _installed[key] = (vars(owner).get(name, _INHERITED), patched, live)
        setattr(owner, name, patched)


def _wrap(original: Method, wrapper: Method, live: list[bool]) -> Method:
    def patched(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs) if live[0] else original(*args, **kwargs)

    async def apatched(*args: Any, **kwargs: Any) -> Any:
        return await (wrapper(original, *args, **kwargs) if live[0] else original(*args, **kwargs))

    return functools.wraps(original)(apatched if inspect.iscoroutinefunction(original) else patched)


def once(install: Callable[[], None]) -> None:
    """Run a function that makes patches, unless it has run since the last `unpatch`."""
    if install not in _groups:
        with _lock:
            install()
            _groups.add(install)


def unpatch() -> None:
    """Take out every patch. The next run puts back those that it needs."""
    with _lock:
        for (owner, name, _), (before, patched, live) in reversed(_installed.items()):
            live[0] = False  # if another library has wrapped it since, it stays, and does nothing
            if vars(owner).get(name) is not patched:
                continue
            if before is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, before)
        _installed.clear()
        _groups.clear()
