"""The calls of this process that wait for room in an account, in the order in which they came."""

import threading
from collections.abc import Iterable

from loopbound.state.accounts import RunAccount
from loopbound.state.signal import Signal
from loopbound.values.forks import in_child

queues: "dict[object, dict[Waiter, None]]" = {}
"""Each account's queue. An empty one is removed."""


def queue_of(each: RunAccount) -> object:
    return each.run.store, each.account.run_id, each.account.key, each.account.period


class Waiter:
    """A call's place in a queue, which it keeps from one try to the next. `signal` wakes the call."""

    def __init__(self, queue: object, signal: Signal) -> None:
        self.queue, self._signal, self._is_called = queue, signal, False
        with _lock:
            self._others = queues.setdefault(queue, {})
            self._others[self] = None

    def is_first(self) -> bool:
        with _lock:
            return next(iter(self._others), None) is self

    def queue_length(self) -> int:
        return len(self._others)

    def take_turn(self) -> bool:
        """Whether it has been told to try again since this was last asked."""
        with _lock:
            was_called, self._is_called = self._is_called, False
        return was_called

    def leave(self) -> None:
        with _lock:
            was_first = self.is_first()
            self._others.pop(self, None)
            if not self._others and queues.get(self.queue) is self._others:
                del queues[self.queue]
        if was_first:  # there may be room for the next one too
            call_first(self.queue)


def room_was_freed(accounts: Iterable[RunAccount]) -> None:
    for each in accounts:
        call_first(queue_of(each))


def call_first(queue: object) -> None:
    with _lock:
        if not (first := next(iter(queues.get(queue, ())), None)):
            return
        first._is_called = True
    first._signal.fire()


def _reset() -> None:
    global _lock
    _lock = threading.RLock()  # the garbage collector can end a call, and so leave a queue, at any moment
    queues.clear()


_lock: threading.RLock
_reset()
in_child(_reset)
