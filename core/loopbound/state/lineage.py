"""Which threads and tasks started the one that is running."""

import time
import weakref
from contextvars import ContextVar
from threading import get_ident
from typing import NamedTuple

from loopbound.state.collector import is_collecting
from loopbound.state.threads import caller

_MOST_STARTERS = 16
STARTING = -1
"""In place of a task's id, until `create_task` returns. An eager task is running by then."""


class Start(NamedTuple):
    """Who started some work, and when."""

    by: "weakref.ref[Lineage]"
    time: float


class Lineage:
    """One thread, task or job of a pool."""

    __slots__ = ("__weakref__", "starters", "task", "thread")

    def __init__(self, starter: "Lineage | None", task: int = 0) -> None:
        self.thread, self.task = get_ident(), task
        self.starters: tuple[Start, ...] = ()
        """Its own start, then that of its starter, and so on."""
        if starter:
            own = Start(weakref.ref(starter), time.perf_counter())
            self.starters = (own, *starter.starters[:_MOST_STARTERS])

    def here(self) -> "Lineage":
        """Work that was started as this was, and runs on the calling thread."""
        work = Lineage(None)
        work.starters = (Start(*self.starters[0]), *self.starters[1:])
        return work


LINEAGE: ContextVar[Lineage | None] = ContextVar("loopbound_lineage", default=None)


def own_lineage() -> Lineage:
    """The running code's. Code that was only handed a copy of another's context counts as started by it."""
    found, (thread, task) = LINEAGE.get(), caller()
    if found and (found.task in (task, STARTING) if task else (found.thread, found.task) == (thread, 0)):
        return found
    new = Lineage(found, task)
    if not is_collecting():
        LINEAGE.set(new)
    return new
