"""Free a long-lived worker from the run that it happened to be born in.

A thread or task stays in the run that started it, even once that has ended. It shows itself to be a worker
by taking a job off a queue that is plainly not that run's. From then on it works for whoever sent each job.
A queue may also be a pool, of connections say. Whoever borrows from one stays in their own run.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from queue import Empty, Queue
from typing import Any, NamedTuple

from loopbound.patching.registry import patch
from loopbound.state.collector import is_collecting
from loopbound.state.lineage import LINEAGE, own_lineage
from loopbound.state.run import RunState
from loopbound.state.scope import SCOPE, Scope, current, to_carry
from loopbound.state.threads import caller

_SENDERS = "_loopbound_senders"
_TAKEN: ContextVar[tuple[tuple[int, int], ...]] = ContextVar("loopbound_taken", default=())
"""The ids of the queue and the item, for the latest few that this code took and has not given back."""
_MOST_TAKEN = 8
_NOTHING = 0
"""In place of an item's id, if the queue was empty. A pool then makes a new item, and gives that back."""
_SERVES: ContextVar[tuple[int, int]] = ContextVar("loopbound_serves", default=(0, 0))
"""For a worker: the ids of its queue, and of the scope that its job gave it."""


class Origin(NamedTuple):
    """From which outermost run and tenant a job was sent, and when."""

    root_id: str | None
    tenant: str | None
    time: float

    @classmethod
    def of(cls, scope: Scope | None) -> "Origin":
        return cls(scope and scope.run.chain[-1].id, scope and scope.run.tenant, time.monotonic())


class _Sender(NamedTuple):
    scope: Scope | None
    origin: Origin
    gave_it_back: bool


class _Senders(deque[_Sender]):
    """One for each of a queue's newest items."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Senders, ()  # a copy of the queue does not copy runs


def install() -> None:
    # Queues that keep another order have their own of these two, so they are left alone.
    for kind, may_find_nothing in ((Queue, "get"), (asyncio.Queue, "get_nowait")):
        if kind.__module__ in ("queue", "asyncio.queues"):  # gevent puts in a class that cannot be patched
            patch(kind, "_put", _put)
            patch(kind, "_get", _get)
            patch(kind, may_find_nothing, _ask)


def _put(original: Callable[..., Any], queue: Any, item: object) -> None:
    original(queue, item)
    senders = vars(queue).get(_SENDERS) or vars(queue).setdefault(_SENDERS, _Senders())
    gave_it_back = _forget((id(queue), id(item))) or _forget((id(queue), _NOTHING))
    senders.append(_Sender(scope := to_carry(), Origin.of(scope), gave_it_back))
    while len(senders) > _size(queue):  # items were taken out in some other way
        senders.popleft()


def _get(original: Callable[..., Any], queue: Any) -> Any:
    item, senders = original(queue), vars(queue).get(_SENDERS, ())
    if len(senders) > _size(queue):
        _take_job(queue, senders.popleft())
    _note((id(queue), id(item)))
    return item


def _ask(original: Callable[..., Any], queue: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(queue, *args, **kwargs)
    except (Empty, asyncio.QueueEmpty):
        _note((id(queue), _NOTHING))
        raise


def _note(taken: tuple[int, int]) -> None:
    if not is_collecting():
        _TAKEN.set((taken, *_TAKEN.get()[: _MOST_TAKEN - 1]))


def _forget(taken: tuple[int, int]) -> bool:
    """Returns whether this code had taken it."""
    if taken not in (all_taken := _TAKEN.get()) or is_collecting():
        return False
    at = all_taken.index(taken)
    _TAKEN.set(all_taken[:at] + all_taken[at + 1 :])
    return True


def _size(queue: Any) -> int:
    return int(queue._qsize() if isinstance(queue, Queue) else queue.qsize())  # the former holds its lock


def _take_job(queue: object, sender: _Sender) -> None:
    if is_collecting():
        return
    scope = current()
    if _SERVES.get() == (id(queue), id(scope)) or (
        scope and is_anothers(sender.origin, scope.run) and _is_a_worker(queue, sender, scope)
    ):
        SCOPE.set(sender.scope)
        _SERVES.set((id(queue), id(sender.scope)))
        LINEAGE.set(None)
    elif scope and isinstance(queue, Queue) and (stopped := scope.run.stopped()):
        # Each job may be refused. A `Halt` would end the worker, and hang whoever waits for the queue.
        stopped.run.stopping.forget_refusals(caller())


def _is_a_worker(queue: object, sender: _Sender, scope: Scope) -> bool:
    """Not if the item was given back to a pool, or is the first of a stock that is older than its taker."""
    if sender.gave_it_back or scope.opener is (taker := own_lineage()):
        return False
    is_older = bool(taker.starters) and (
        time.monotonic() - sender.origin.time > time.perf_counter() - taker.starters[0].time
    )
    return not is_older or any(of == id(queue) and item != _NOTHING for of, item in _TAKEN.get())


def is_anothers(job: Origin, run: RunState) -> bool:
    """Whether the job is another tenant's, or was sent from outside after `run` and those above ended."""
    root = run.chain[-1]
    if job.root_id == root.id:
        return False
    if job.tenant and run.tenant and job.tenant != run.tenant:
        return True
    return job.time > root.ended_at and all(each.outcome for each in run.chain)
