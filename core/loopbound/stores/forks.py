"""Keeping a store whole across `fork`."""

import os
import threading
import weakref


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
_forking = threading.Lock()


def _before() -> None:
    _forking.acquire()
    for aware in _aware:
        aware.before_fork()


def _after(child: bool) -> None:
    for aware in _aware:
        aware.after_fork(child)
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before, after_in_parent=lambda: _after(False), after_in_child=lambda: _after(True)
    )
