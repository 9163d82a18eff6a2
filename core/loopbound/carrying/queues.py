"""Free a long-lived worker from the run that it happened to be born in.

A thread or task stays in the run that started it, even once that has ended. It shows itself to be a worker
by taking a job off a queue that is plainly not that run's. From then on it works for whoever sent each job.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from queue import Queue
from typing import Any, NamedTuple

from loopbound.patching.registry import patch
from loopbound.state.lineage import LINEAGE, own_lineage
from loopbound.state.run import RunState
from loopbound.state.scope import SCOPE, Scope, current, to_carry
from loopbound.state.threads import caller

_SENDERS = "_loopbound_senders"
_TAKEN: ContextVar[tuple[int, int]] = ContextVar("loopbound_taken", default=(0, 0))
"""The ids of the queue and the item that this code took last."""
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


class _Senders(deque[_Sender | None]):
    """One for each of a queue's newest items. None for one that was given back, such as a pooled client."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Senders, ()  # a copy of the queue does not copy runs


def install() -> None:
    # Queues that keep another order have their own of these two, so they are left alone.
    for kind in (Queue, asyncio.Queue):
        if kind.__module__ in ("queue", "asyncio.queues"):  # gevent puts in a class that cannot be patched
            patch(kind, "_put", _put)
            patch(kind, "_get", _get)


def _put(original: Callable[..., Any], queue: Any, item: object) -> None:
    original(queue, item)
    senders = vars(queue).get(_SENDERS) or vars(queue).setdefault(_SENDERS, _Senders())
    is_given_back = _TAKEN.get() == (id(queue), id(item))
    senders.append(None if is_given_back else _Sender(scope := to_carry(), Origin.of(scope)))
    while len(senders) > _size(queue):  # items were taken out in some other way
        senders.popleft()


def _get(original: Callable[..., Any], queue: Any) -> Any:
    item, senders = original(queue), vars(queue).get(_SENDERS, ())
    _TAKEN.set((id(queue), id(item)))
    if len(senders) > _size(queue) and (sender := senders.popleft()):
        _take_job(queue, sender)
    return item


def _size(queue: Any) -> int:
    return int(queue._qsize() if isinstance(queue, Queue) else queue.qsize())  # the former holds its lock


def _take_job(queue: object, sender: _Sender) -> None:
    scope = current()
    if _SERVES.get() == (id(queue), id(scope)) or (
        scope and is_anothers(sender.origin, scope.run) and scope.opener is not own_lineage()
    ):
        SCOPE.set(sender.scope)
        _SERVES.set((id(queue), id(sender.scope)))
        LINEAGE.set(None)
    elif scope and isinstance(queue, Queue) and (stopped := scope.run.stopped()):
        # Each job may be refused. A `Halt` would end the worker, and hang whoever waits for the queue.
        stopped.run.stopping.forget_refusals(caller())


def is_anothers(job: Origin, run: RunState) -> bool:
    """Whether the job is another tenant's, or was sent from outside after `run` and those above ended."""
    root = run.chain[-1]
    if job.root_id == root.id:
        return False
    if job.tenant and run.tenant and job.tenant != run.tenant:
        return True
    if not (root.outcome and all(each.outcome for each in run.chain)):
        return False
    return time.monotonic() - job.time < root.clock.elapsed() - root.outcome.usage.seconds
