"""A thread that does a worker's jobs in its place, so that a deadline can free the worker.

A worker keeps its stand-in for as long as it lives. So what one job puts in a `threading.local`, such as a
connection or an open transaction, is there for the next, as it would be on the worker itself.
"""

import queue
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

from loopbound.state.effects import as_job, on_thread
from loopbound.state.threads import running_loop, spawn

T = TypeVar("T")
_Job = Callable[[], None]
_worker = threading.local()


class _StandIn:
    """Its thread ends when nothing refers to it any more."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        jobs = self._jobs
        self.thread = spawn(lambda: _work_off(jobs), "stand-in")
        self.thread.name = f"{threading.current_thread().name} (stand-in)"
        weakref.finalize(self, jobs.put, None)

    def start(self, fn: Callable[[], T]) -> Future[T]:
        job, future = as_job(fn)
        self._jobs.put(job)
        return future


def _work_off(jobs: "queue.SimpleQueue[_Job | None]") -> None:
    while job := jobs.get():
        job()
        del job  # or an idle thread would keep the job's run alive


def is_relied_on(pool: Any) -> bool:
    """Whether the program has made `pool` its event loop's executor, and knows what its threads hold."""
    is_default = pool is getattr(running_loop(), "_default_executor", None)
    return is_default and bool(pool._initializer or pool._max_workers == 1)


def never_stood_in_for(fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call `fn` on a worker of such a pool."""
    _worker.is_relied_on = True
    return fn(*args, **kwargs)


def can_stand_in() -> bool:
    return not getattr(_worker, "is_relied_on", False)


@contextmanager
def on_a_stand_in(fn: Callable[[], T]) -> Iterator[Future[T]]:
    """Start `fn` in this context. If the block raises, the stand-in is left to it, and gets no other job."""
    if threading.current_thread() is threading.main_thread():  # its stand-in would never end
        yield on_thread(fn)
        return
    stand_in: _StandIn | None = vars(_worker).pop("stand_in", None)
    if not (stand_in and stand_in.thread.is_alive()):  # a forked child has no other thread
        stand_in = _StandIn()
    try:
        yield stand_in.start(fn)
        _worker.stand_in = stand_in
    finally:
        del stand_in  # an error's traceback keeps this frame
