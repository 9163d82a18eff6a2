"""A memory that does not grow."""

from collections import OrderedDict
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Newest(OrderedDict[K, V]):
    """Keeps the `size` entries that were put last. Threads need no lock: a race only drops an entry."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size = size

    def put(self, key: K, value: V) -> V:
        self[key] = value
        try:
            self.move_to_end(key)
            while len(self) > self._size:
                self.popitem(last=False)
        except KeyError:  # another thread has dropped it
            pass
        return value
