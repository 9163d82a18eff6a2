"""Where the running code is: in which run, under which label, inside which call."""

from loopbound.state.frame_walk import (
    CHOSEN,
    from_the_stack,
    in_generators,
    is_left_over,
    nearest_frame,
    take_back,
)
from loopbound.state.scope_variable import SCOPE, OpenCall, Scope, call_within
from loopbound.values.forks import in_child

__all__ = ["SCOPE", "OpenCall", "Scope", "Within", "call_within", "current", "current_if_deeper", "to_carry"]


def current() -> Scope | None:
    scope = SCOPE.get()
    block = scope.block if scope else None
    if block and block.may_be_left_over and (take_back(scope) or block.leave_context()):
        return current()
    return from_the_stack(scope) if in_generators else scope


def to_carry() -> Scope | None:
    """The current scope, for work that may outlast the `with` block which opened the run."""
    scope = current()
    return scope._replace(block=None) if scope and scope.block else scope


def current_if_deeper(scope: Scope | None) -> Scope | None:
    """`scope`, or the current one if that has an open run nested in it. Any run is nested in None."""
    now = current()
    is_deeper = now and not now.run.outcome and (not scope or scope.run in now.run.chain[1:])
    return now if is_deeper else scope


class Within:
    """A `with` block in which `scope` is current. A hook or a generator may leave it in another context."""

    __slots__ = ("_before", "_chosen", "_scope")

    def __init__(self, scope: Scope | None) -> None:
        self._scope = scope

    def __enter__(self) -> None:
        if in_generators:
            take_back(SCOPE.get())
        self._before, self._chosen = SCOPE.get(), CHOSEN.get()
        SCOPE.set(self._scope)
        if in_generators:
            CHOSEN.set((self._scope, id(nearest_frame())))

    def __exit__(self, *_: object) -> None:
        if (found := SCOPE.get()) is self._scope or is_left_over(found, self._scope and self._scope.block):
            SCOPE.set(self._before)
            if CHOSEN.get() is not self._chosen:
                CHOSEN.set(self._chosen)


def _leave_every_run() -> None:
    """A forked worker outlives the run that happened to start it."""
    SCOPE.set(None)
    in_generators.clear()


in_child(_leave_every_run)
