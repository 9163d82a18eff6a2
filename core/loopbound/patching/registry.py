"""The one registry of patched methods. Each goes in at the first run that needs it, and can be undone."""

import inspect
import sys
import threading
from collections.abc import Callable
from types import ClassMethodDescriptorType, FunctionType, ModuleType
from typing import Any
from weakref import WeakValueDictionary

from loopbound.patching.wrapping import Method, Switch, wrap
from loopbound.values.forks import in_child

_lock = threading.RLock()
_patches: "WeakValueDictionary[tuple[int, str], _Patch]" = WeakValueDictionary()
"""By the owner's id and the method's name. A patch lives as long as the function that it put on its owner."""
_lasting: "list[_Patch]" = []
"""The patches of owners that a module keeps alive anyway. These are mended if they are removed."""
_replaced: list[tuple[object, str, object]] = []
_installed: set[Callable[[], object]] = set()
_INHERITED = object()


class HookMissing(RuntimeError):
    """A library no longer has something that loopbound relies on, so a run could not be bounded."""


def require(owner: object, *names: str) -> None:
    """Raise `HookMissing` unless `owner` has each of these attributes.

    Args:
        owner: A class, a module or an object.
        *names: The attributes.
    """
    for name in names:
        if not hasattr(owner, name):
            where = getattr(owner, "__qualname__", None) or getattr(owner, "__name__", type(owner).__name__)
            raise HookMissing(
                f"loopbound relies on {where}.{name}, which this version of that library does not have. "
                "Install a version that loopbound supports, or upgrade loopbound."
            )


class _Patch(Switch):
    """Our wrappers on one method, which other libraries may wrap, replace and restore as well."""

    def __init__(self, owner: object, name: str) -> None:
        self.owner, self.name = owner, name
        self.wrappers: dict[str, Method] = {}
        self.before: Any = None
        self.ours: Any = object()
        self.top: Any = None  # what the owner held at the last look

    def put(self) -> None:
        """Put the wrappers on, in place of any earlier ones, with no moment in which neither works."""
        holder, name, found = self._place()
        if found is not self.ours:
            self.before = found
        found = self.before
        if found is _INHERITED:
            bases = inspect.getmro(self.owner)[1:] if isinstance(self.owner, type) else ()
            source = next((base for base in bases if name in vars(base)), self.owner)
            found = inspect.getattr_static(source, name)
            if isinstance(found, classmethod | ClassMethodDescriptorType):
                found = classmethod(_next_in_line(self.owner, name))
        is_bound_to_class = isinstance(found, classmethod | staticmethod)
        method, version = found.__func__ if is_bound_to_class else found, object()
        for wrapper in self.wrappers.values():
            method = wrap(method, wrapper, self, version)
        self.ours = type(found)(method) if is_bound_to_class else method
        self.on = self.on | {version}
        setattr(holder, name, self.ours)
        self.on, self.top = frozenset({version}), vars(self.owner)[self.name]

    def mend(self) -> None:
        """Come back if another library has restored the method that it saved before we came."""
        found = self._place()[2]
        is_method = found is _INHERITED or isinstance(found, FunctionType | classmethod | staticmethod)
        if is_method and inspect.unwrap(found, stop=lambda each: each is self.ours) is not self.ours:
            self.put()
        self.top = vars(self.owner).get(self.name)

    def take_out(self) -> None:
        self.on = frozenset()  # if another library has wrapped it since, it stays, and does nothing
        holder, name, found = self._place()
        if found is self.ours and self.before is _INHERITED:
            delattr(holder, name)
        elif found is self.ours:
            setattr(holder, name, self.before)

    def _place(self) -> tuple[Any, str, Any]:
        """Where our wrapper goes: under any wrapt proxies (OpenTelemetry's), which must stay outermost."""
        holder, name, found = self.owner, self.name, vars(self.owner).get(self.name, _INHERITED)
        while (
            found is not self.ours and type(found) is not found.__class__ and hasattr(found, "_self_wrapper")
        ):
            holder, name, found = found, "__wrapped__", found.__wrapped__
        return holder, name, found


def patch(owner: object, name: str, wrapper: Method) -> None:
    """Send calls of `owner.name` to `wrapper(original, *args, **kwargs)`. A second time does nothing.

    Args:
        owner: A class, a module or an object.
        name: The function or method to wrap.
        wrapper: Gets the original, and then the call's arguments.
    """
    key = f"{wrapper.__module__}.{getattr(wrapper, '__qualname__', '')}"
    with _lock:
        require(owner, name)
        if not (entry := _patches.get((id(owner), name))):
            entry = _patches[id(owner), name] = _Patch(owner, name)
            if _is_global(owner):
                _lasting.append(entry)
        if key not in entry.wrappers:
            entry.wrappers[key] = wrapper
            entry.put()


def _is_global(owner: object) -> bool:
    module = sys.modules.get(getattr(owner, "__module__", ""))
    named = vars(module).get(getattr(owner, "__qualname__", "")) if module else None
    return named is owner or isinstance(owner, ModuleType)


def replace(owner: object, name: str, value: object) -> None:
    """Set an attribute that is no method, until `unpatch`.

    Args:
        owner: A class, a module or an object.
        name: The attribute, which must exist.
        value: Its new value.
    """
    with _lock:
        require(owner, name)
        _replaced.append((owner, name, getattr(owner, name)))
        setattr(owner, name, value)


def _next_in_line(owner: Any, name: str) -> Method:
    """Which class method comes after the owner's depends on the subclass, whose mixins may have one."""
    return lambda cls, /, *args, **kwargs: getattr(super(owner, cls), name)(*args, **kwargs)


def once(install: Callable[[], object]) -> None:
    """Run a function that makes patches, unless it has run since the last `unpatch`. Mend lost patches.

    Args:
        install: The function.
    """
    if install not in _installed:
        install()  # without the lock: it may import, and an import on another thread may be patching
        _installed.add(install)
    with _lock:
        for entry in _lasting:
            if vars(entry.owner).get(entry.name) is not entry.top:
                entry.mend()


def _new_lock() -> None:
    global _lock
    _lock = threading.RLock()


in_child(_new_lock)


def is_installed(install: Callable[[], object]) -> bool:
    return install in _installed


def unpatch() -> None:
    """Take out every patch. The next run puts back those that it needs."""
    with _lock:
        for entry in reversed(list(_patches.values())):
            entry.take_out()
        while _replaced:
            setattr(*_replaced.pop())
        _patches.clear()
        _lasting.clear()
        _installed.clear()
