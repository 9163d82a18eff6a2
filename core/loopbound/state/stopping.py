"""A run's stop, and the work that it must interrupt."""

import math
import time
from collections import Counter
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from loopbound.state.threads import Caller
from loopbound.state.tree import Tree
from loopbound.values.outcome import Stop

MOST_CALLERS = 2000


class Refusals(NamedTuple):
    """How often a stopped run has refused one caller, how many it has refused, and for how long."""

    of_caller: int
    callers: int
    seconds: float


S = TypeVar("S")


class StopState(Generic[S]):
    due: Stop | None = None
    """A bound has been reached, and the run stops once it has made one last call."""
    has_last_call = False
    """That call has been chosen."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.reason: S | None = None
        """Why the run stopped. The first reason stays."""
        self.aborted = False
        """Work in flight is being interrupted."""
        self._interrupts: set[Callable[[], None]] = set()
        self._refusals: Counter[Caller] = Counter()
        self._first_refusal = math.inf

    def set(self, reason: S) -> bool:
        """Returns whether this was the first."""
        with self._tree.lock:
            if self.reason:
                return False
            self.reason = reason
        self._tree.changed.fire()
        return True

    def make_due(self, stop: Stop) -> None:
        with self._tree.lock:
            self.due = self.due or stop

    def abort(self) -> None:
        self.aborted = True
        self._tree.changed.fire()
        for interrupt in self._interrupts.copy():
            interrupt()

    def watch(self, interrupt: Callable[[], None], *, wanted: bool) -> None:
        """Begin or cease to call `interrupt` on an abort."""
        if wanted:
            self._interrupts.add(interrupt)
        else:
            self._interrupts.discard(interrupt)

    def count_refusal(self, who: Caller) -> Refusals:
        now = time.monotonic()
        with self._tree.lock:
            self._first_refusal = min(self._first_refusal, now)
            if len(self._refusals) < MOST_CALLERS:
                self._refusals[who] += 1
            return Refusals(self._refusals[who], len(self._refusals), now - self._first_refusal)

    def forget_refusals(self, who: Caller) -> None:
        with self._tree.lock:
            self._refusals.pop(who, None)
