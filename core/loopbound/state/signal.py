"""Wake the threads and tasks that wait for something to change."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress


class Signal:
    """A waiter reads `version`, finds that it must wait, and sleeps unless the version has moved since."""

    def __init__(self) -> None:
        self.version = 0
        self._wakers: set[Callable[[], object]] = set()

    def fire(self) -> None:
        self.version += 1
        for wake in self._wakers.copy():
            with suppress(RuntimeError):  # its loop is closed
                wake()

    def wait(self, version: int, seconds: float) -> None:
        event = threading.Event()
        self._wakers.add(event.set)
        try:
            if self.version == version:
                event.wait(seconds)
        finally:
            self._wakers.discard(event.set)

    async def await_(self, version: int, seconds: float) -> None:
        loop, event = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            loop.call_soon_threadsafe(event.set)

        self._wakers.add(wake)
        timer = loop.call_later(seconds, event.set)
        try:
            if self.version == version:
                await event.wait()
        finally:
            timer.cancel()
            self._wakers.discard(wake)
