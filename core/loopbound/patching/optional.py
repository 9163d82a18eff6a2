"""Patches that a run can do without, and patches for a library that may be imported later."""

import sys
from collections.abc import Callable, Collection
from functools import cache, partial
from typing import Any

from loopbound.patching.registry import HookMissing, is_installed, once

Install = Callable[[], object]


class OptionalPatch:
    """A group of patches. Calling it installs them, and returns whether the library had all their hooks."""

    def __init__(self, install: Install, lost: str, needed_by: Collection[str], hard: bool) -> None:
        self._install, self._lost, self.needed_by, self.hard = install, lost, needed_by, hard
        self._missing: str | None = None

    @property
    def missing(self) -> str | None:
        """If a hook was missing when these were installed: which, and what that costs."""
        return self._missing if self._missing and is_installed(self._try) else None

    def __call__(self) -> bool:
        if not is_installed(self._try):
            once(self._try)
        return self.missing is None

    def _try(self) -> None:
        try:
            self._install()
        except (HookMissing, ImportError, AttributeError) as error:
            self._missing = f"{self._lost.rstrip('.')}. A hook is missing: {error}"
        else:
            self._missing = None


def optional(
    lost: str, *, needed_by: Collection[str] = (), hard: bool = True
) -> Callable[[Install], OptionalPatch]:
    """Mark a function that imports and patches as one whose hooks may be missing.

    Args:
        lost: What a run then goes without, for its warning.
        needed_by: Fields of `Budget`. One that sets any of them is then refused.
        hard: False if calls may then spend unseen.
    """
    return lambda install: OptionalPatch(install, lost, needed_by, hard)


def find(name: str, default: object = ()) -> Any:
    """An object that only some releases of a library have.

    Args:
        name: Where it is, as "module:path".
        default: What to return without it. `()` is false, and matches no class.
    """
    from pkgutil import resolve_name

    try:
        return resolve_name(name)
    except (ImportError, AttributeError):
        return default


def when_imported(module: str, install: Install) -> None:
    """Call `install` now if `module` is imported, or else as soon as it is.

    Args:
        module: The module's full name.
        install: A function that makes patches.
    """
    if module in sys.modules:
        __import__(module)  # waits, if another thread is still in the middle of importing it
        once(install)
    else:
        _await_import(module, install)


@cache
def _await_import(module: str, install: Install) -> None:
    from wrapt import register_post_import_hook

    register_post_import_hook(partial(_imported, install), module)


def _imported(install: Install, module: object) -> None:
    once(install)
