"""Open connections, and the queue for them."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

C = TypeVar("C")


class Pool(Generic[C]):
    """Turns are handed over in order: with a semaphore, a busy thread can starve the rest into a timeout."""

    def __init__(self, size: int) -> None:
        self.idle: deque[C] = deque()
        self._free = size
        self._lock = threading.Lock()
        self._waiting: deque[threading.Event] = deque()

    def enter(self, deadline: Callable[[], float] | None) -> bool:
        """Wait for a turn. The deadline may move on meanwhile."""
        with self._lock:
            if self._free:
                self._free -= 1
                return True
            self._waiting.append(turn := threading.Event())
        try:
            while not turn.wait(deadline() - time.monotonic() if deadline else None):
                if deadline and deadline() <= time.monotonic():
                    break
        except BaseException:
            if self._stop_waiting(turn):
                self.leave()
            raise
        return self._stop_waiting(turn)

    def _stop_waiting(self, turn: threading.Event) -> bool:
        with self._lock:
            if not turn.is_set():
                self._waiting.remove(turn)
            return turn.is_set()

    def leave(self) -> None:
        with self._lock:
            if self._waiting:
                self._waiting.popleft().set()
            else:
                self._free += 1

    def take(self) -> C | None:
        try:
            return self.idle.pop()
        except IndexError:
            return None
