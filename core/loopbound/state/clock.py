"""A run's time, less the time that it spends paused."""

import time


class Clock:
    """Changed only under the tree's lock. Reading needs none."""

    def __init__(self) -> None:
        self._state: tuple[float, float | None] = (0, time.monotonic())
        self._pauses = 0

    def elapsed(self) -> float:
        banked, since = self._state
        return banked if since is None else banked + time.monotonic() - since

    def set(self, seconds: float) -> None:
        self._state = (seconds, None if self._pauses else time.monotonic())

    def pause(self) -> None:
        self._pauses += 1
        self._state = (self.elapsed(), None)

    def resume(self) -> None:
        self._pauses -= 1
        self.set(self.elapsed())
