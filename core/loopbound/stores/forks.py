"""Keeping a store whole across `fork`."""

import os
import weakref


class ForkAware:
    """Is told before a fork, and afterwards in each process."""

    def __init__(self) -> None:
        _AWARE.add(self)

    def before_fork(self) -> None:
        pass

    def after_fork(self, child: bool) -> None:
        pass


_AWARE: weakref.WeakSet[ForkAware] = weakref.WeakSet()


def _before() -> None:
    for aware in list(_AWARE):
        aware.before_fork()


def _after(child: bool) -> None:
    for aware in list(_AWARE):
        aware.after_fork(child)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before, after_in_parent=lambda: _after(False), after_in_child=lambda: _after(True)
    )
