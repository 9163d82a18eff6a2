"""Keep a run that a generator has opened away from the code that runs between its steps."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from loopbound.state.scope import SCOPE, Scope

P = ParamSpec("P")
T = TypeVar("T")


class BetweenSteps:
    """A block for each step of a generator. A run that one step leaves open is current again in the next."""

    _left_open: Scope | None = None

    def __enter__(self) -> None:
        self._before = SCOPE.get()
        if _has_open_block(self._left_open):
            SCOPE.set(self._left_open)

    def __exit__(self, *_: object) -> None:
        found, was_open = SCOPE.get(), self._left_open
        self._left_open = found if found is not self._before and _has_open_block(found) else None
        if was_open or self._left_open:
            SCOPE.set(self._before)


def _has_open_block(scope: Scope | None) -> bool:
    return bool(scope and scope.block and scope.block.is_open_in_generator())


def call_leaving_no_run(fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call `fn` on a pool's thread. If it steps a generator, that one's run must not reach the next job."""
    with BetweenSteps():
        return fn(*args, **kwargs)
