"""Admission and endings are written once, as generators that yield what they must wait for.

Such a generator is a routine, and what it yields is an effect. `drive` does each effect by blocking,
and `adrive` by awaiting.
"""

import asyncio
import inspect
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any, NamedTuple, Protocol, TypeVar

from loopbound.state.run import RunState
from loopbound.state.signal import Signal
from loopbound.state.threads import running_loop
from loopbound.values.forks import in_child

T = TypeVar("T")


class Effect(Protocol):
    def do(self) -> Any: ...
    async def ado(self) -> Any: ...


Routine = Generator[Effect, Any, T]


def drive(routine: Routine[T]) -> T:
    resume: Callable[[Any], Effect] = routine.send
    answer = None
    while True:
        try:
            effect = resume(answer)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            resume, answer = routine.send, effect.do()
        except BaseException as error:
            resume, answer = routine.throw, error


async def adrive(routine: Routine[T]) -> T:
    resume: Callable[[Any], Effect] = routine.send
    answer = None
    while True:
        try:
            effect = resume(answer)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            resume, answer = routine.send, await effect.ado()
        except GeneratorExit:
            raise
        except BaseException as error:
            resume, answer = routine.throw, error


class Do(NamedTuple):
    """An effect that is just a function, in its sync and its async form."""

    do: Callable[[], Any]
    ado: Callable[[], Any]


def calling(fn: Callable[[], Any]) -> Do:
    """The effect of calling a function. Async code awaits its result, if that is awaitable."""

    async def ado() -> Any:
        return await result if inspect.isawaitable(result := fn()) else result

    return Do(fn, ado)


def as_job(fn: Callable[[], T]) -> tuple[Callable[[], None], Future[T]]:
    """A job that calls `fn` in this context, on any thread, and the future that it completes."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(fn())
        except BaseException as error:
            future.set_exception(error)

    context = copy_context()
    return lambda: context.run(work), future


def on_thread(fn: Callable[[], T]) -> Future[T]:
    """Start `fn` in this context on a thread that will not keep the process alive."""
    job, future = as_job(fn)
    threading.Thread(target=job, name="loopbound-worker", daemon=True).start()
    return future


def _new_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(16, "loopbound-store")


_pool: ThreadPoolExecutor
_new_pool()
in_child(_new_pool)


class StoreCall(NamedTuple):
    """Call a ledger's method. One that blocks is kept off the event loop."""

    blocks: bool
    method: Callable[..., Any]
    args: tuple[Any, ...]

    def do(self) -> Any:
        return self.method(*self.args)

    async def ado(self) -> Any:
        if not self.blocks:
            return self.do()
        try:
            future = asyncio.wrap_future(_pool.submit(self.do))
        except RuntimeError:  # pools take no work once the main thread has ended
            future = asyncio.wrap_future(on_thread(self.do))
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            # The write happens anyway, and whatever undoes it has to come after it.
            while not future.done():
                with suppress(asyncio.CancelledError, Exception):
                    await asyncio.shield(future)
            raise


def in_store(run: RunState, method: Callable[..., Any], *args: Any) -> StoreCall:
    return StoreCall(run.ledger.durable, method, args)


class Wait(NamedTuple):
    """An effect: sleep until the signal has passed `version`, for at most `seconds`.

    Sync code on an event loop must not sleep, and gets False at once.
    """

    signal: Signal
    version: int
    seconds: float = 0.25

    def do(self) -> bool:
        if running_loop():
            return False
        self.signal.wait(self.version, self.seconds)
        return True

    async def ado(self) -> bool:
        await self.signal.await_(self.version, self.seconds)
        return True
