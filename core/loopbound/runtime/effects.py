"""Admission and endings are generators that yield what they need. These two drivers provide it."""

import asyncio
import os
import threading
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, TypeVar

from loopbound.runtime.scope import running_loop

T = TypeVar("T")


class Effect(Protocol):
    def do(self) -> Any: ...
    async def ado(self) -> Any: ...


Steps = Generator[Effect, Any, T]


def drive(steps: Steps[T]) -> T:
    resume: Callable[[Any], Effect] = steps.send
    answer = None
    while True:
        try:
            effect = resume(answer)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            resume, answer = steps.send, effect.do()
        except BaseException as error:
            resume, answer = steps.throw, error


async def adrive(steps: Steps[T]) -> T:
    resume: Callable[[Any], Effect] = steps.send
    answer = None
    while True:
        try:
            effect = resume(answer)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            resume, answer = steps.send, await effect.ado()
        except GeneratorExit:
            raise
        except BaseException as error:
            resume, answer = steps.throw, error


def _new_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(16, "loopbound-store")


_pool: ThreadPoolExecutor
_new_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)


class StoreCall(NamedTuple):
    blocks: bool
    method: Callable[..., Any]
    args: tuple[Any, ...]

    def do(self) -> Any:
        return self.method(*self.args)

    async def ado(self) -> Any:
        if not self.blocks:
            return self.do()
        future = asyncio.get_running_loop().run_in_executor(_pool, self.do)
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            # The write happens anyway, and whatever undoes it has to come after it.
            while not future.done():
                with suppress(asyncio.CancelledError, Exception):
                    await asyncio.shield(future)
            raise


class Signal:
    """Wakes the threads and tasks that wait for something in a tree of runs to change."""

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


class Wait(NamedTuple):
    """Sleep until the signal has passed `version`, at most `seconds`. False where that would block a loop."""

    signal: Signal
    version: int
    seconds: float

    def do(self) -> bool:
        if running_loop():
            return False
        self.signal.wait(self.version, self.seconds)
        return True

    async def ado(self) -> bool:
        await self.signal.await_(self.version, self.seconds)
        return True
