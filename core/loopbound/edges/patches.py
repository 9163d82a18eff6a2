"""The one registry of patched methods. Each goes in at the first run that needs it, and can be undone."""

import functools
import inspect
import threading
from collections.abc import Callable
from types import ClassMethodDescriptorType, FunctionType
from typing import Any

Method = Callable[..., Any]

_lock = threading.RLock()
_installed: dict[tuple[object, str], "_Patch"] = {}
_replaced: list[tuple[object, str, object]] = []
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


class _Patch:
    """Our wrappers on one method, which other libraries may wrap, replace and restore as well."""

    def __init__(self, owner: object, name: str) -> None:
        self.owner, self.name = owner, name
        self.wrappers: dict[str, Method] = {}
        self.live = [False]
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
        method, live = found.__func__ if is_bound_to_class else found, [True]
        for wrapper in self.wrappers.values():
            method = _wrap(method, wrapper, live)
        self.ours = type(found)(method) if is_bound_to_class else method
        setattr(holder, name, self.ours)
        self.live[0], self.live, self.top = False, live, vars(self.owner)[self.name]

    def mend(self) -> None:
        """Come back if another library has restored the method that it saved before we came."""
        found = self._place()[2]
        is_method = found is _INHERITED or isinstance(found, FunctionType | classmethod | staticmethod)
        if is_method and inspect.unwrap(found, stop=lambda each: each is self.ours) is not self.ours:
            self.put()
        self.top = vars(self.owner).get(self.name)

    def take_out(self) -> None:
        self.live[0] = False  # if another library has wrapped it since, it stays, and does nothing
        holder, name, found = self._place()
        if found is self.ours and self.before is _INHERITED:
            delattr(holder, name)
        elif found is self.ours:
            setattr(holder, name, self.before)

    def _place(self) -> tuple[Any, str, Any]:
        """Beneath wrapt's proxies, such as OpenTelemetry's: they work, and come off, only on top."""
        holder, name, found = self.owner, self.name, vars(self.owner).get(self.name, _INHERITED)
        while type(found) is not found.__class__ and hasattr(found, "_self_wrapper"):
            holder, name, found = found, "__wrapped__", found.__wrapped__
        return holder, name, found


def patch(owner: object, name: str, wrapper: Method) -> None:
    """Send calls of `owner.name` to `wrapper(original, *args, **kwargs)`. A second time does nothing."""
    key = f"{wrapper.__module__}.{getattr(wrapper, '__qualname__', '')}"
    with _lock:
        require(owner, name)
        entry = _installed.setdefault((owner, name), _Patch(owner, name))
        if key not in entry.wrappers:
            entry.wrappers[key] = wrapper
            entry.put()


def replace(owner: object, name: str, value: object) -> None:
    """Set an attribute that is no method, until `unpatch`."""
    with _lock:
        require(owner, name)
        _replaced.append((owner, name, getattr(owner, name)))
        setattr(owner, name, value)


def _next_in_line(owner: Any, name: str) -> Method:
    """Which class method comes after the owner's depends on the subclass, whose mixins may have one."""
    return lambda cls, /, *args, **kwargs: getattr(super(owner, cls), name)(*args, **kwargs)


def _wrap(original: Method, wrapper: Method, live: list[bool]) -> Method:
    def patched(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs) if live[0] else original(*args, **kwargs)

    async def apatched(*args: Any, **kwargs: Any) -> Any:
        return await (wrapper(original, *args, **kwargs) if live[0] else original(*args, **kwargs))

    return functools.wraps(original)(apatched if inspect.iscoroutinefunction(original) else patched)


def once(install: Callable[[], None]) -> None:
    """Run a function that makes patches, unless it has run since the last `unpatch`. Mend lost patches."""
    with _lock:
        if install not in _groups:
            install()
            _groups.add(install)
        for (owner, name), entry in _installed.items():
            if vars(owner).get(name) is not entry.top:
                entry.mend()


def unpatch() -> None:
    """Take out every patch. The next run puts back those that it needs."""
    with _lock:
        for entry in reversed(_installed.values()):
            entry.take_out()
        while _replaced:
            setattr(*_replaced.pop())
        _installed.clear()
        _groups.clear()
