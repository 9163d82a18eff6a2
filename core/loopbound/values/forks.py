"""Keeping locks, threads and connections whole across `fork`."""

import os
import threading
import weakref
from collections.abc import Callable


def in_child(reset: Callable[[], object]) -> None:
    """Call `reset` in each forked child, for a module's own state."""
    _resets.append(reset)


class ForkAware:
    """Once it has called `watch_forks`, it is told before a fork, and afterwards in each process."""

    def watch_forks(self) -> None:
        with _forking:
            _aware.add(self)

    def before_fork(self) -> None:
        pass

    def after_fork(self, child: bool) -> None:
        pass


_aware: weakref.WeakSet[ForkAware] = weakref.WeakSet()
_resets: list[Callable[[], object]] = []
_forking = threading.Lock()


def _before() -> None:
    _forking.acquire()
    for aware in _aware:
        aware.before_fork()


def _after(child: bool) -> None:
    for aware in _aware:
        aware.after_fork(child)
    _forking.release()
    for reset in _resets if child else ():
        reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before, after_in_parent=lambda: _after(False), after_in_child=lambda: _after(True)
    )
