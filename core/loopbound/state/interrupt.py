"""Give control back from work that outlasts its run."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, NamedTuple, Self, TypeVar

from loopbound.state import events
from loopbound.state.effects import on_thread
from loopbound.state.in_place import Interruptible, calls_on
from loopbound.state.refusal import Refused, refused
from loopbound.state.run import RunState
from loopbound.state.scope import Scope, Within, call_within
from loopbound.state.stand_in import can_stand_in, on_a_stand_in
from loopbound.state.threads import running_loop
from loopbound.values.outcome import BudgetExceeded

T = TypeVar("T")
_AGAIN = 0.15


class Cancellable:
    """Blocks of async code that `interrupt` cancels. The block then raises `Refused`.

    With `grace`, blocks inside this one get that long to end the work in their own way.
    """

    def __init__(self, run: RunState, grace: float = 0) -> None:
        self._run, self._grace = run, grace
        self._loop = asyncio.get_running_loop()
        self._task: asyncio.Task[Any] | None = None
        self._due, self._sent = False, 0

    def interrupt(self) -> None:
        with suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(self._loop.call_later, self._grace, self._begin)

    def _begin(self) -> None:
        if not self._due:
            self._due = True
            self._cancel()

    def _cancel(self) -> None:
        """Keep cancelling, because a `finally` block may go on to wait for the work that hangs."""
        if self._task:
            self._sent += self._task.cancel()
            self._loop.call_later(_AGAIN, self._cancel)

    def __enter__(self) -> Self:
        if self._due:
            raise refused(self._run)
        self._task = asyncio.current_task()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        task, self._task = self._task, None
        if self._sent and task:
            while self._sent:
                self._sent -= 1
                task.uncancel()
            if not task.cancelling() and kind and issubclass(kind, asyncio.CancelledError):
                raise refused(self._run) from None


async def cancellable(run: RunState, work: Awaitable[T], grace: float = 0) -> T:
    block = Cancellable(run, grace)
    run.on_abort(block.interrupt)
    try:
        with block:
            return await work
    finally:
        run.on_abort(block.interrupt, wanted=False)


def interruptible(
    run: RunState,
    what: str,
    fn: Callable[[], T],
    grace: float = 0,
    on_left: Callable[[Refused], object] = lambda refusal: None,
) -> T:
    """Call `fn` on this thread. Under a deadline that the user set, an abort interrupts it here."""
    if run.is_aborted():
        raise refused(run)
    return Interruptible(run, what, grace, on_left).call(fn) if run.has_set_deadline() else fn()


def handed_over(run: RunState, what: str, fn: Callable[[], T], grace: float = 0) -> T:
    """Call `fn`, which a framework has handed to this thread, in the way that the program will not notice."""
    return (leavable if can_stand_in() else interruptible)(run, what, fn, grace)


def leavable(run: RunState, what: str, fn: Callable[[], T], grace: float = 0) -> T:
    """Call `fn`. Under a deadline that the user set, it runs on a thread that is left behind if need be."""
    if not run.has_set_deadline():
        return fn()
    threads: list[int] = []

    def work() -> T:
        threads.append(threading.get_ident())
        return fn()

    with on_a_stand_in(work) as future:
        if not _ends_in_time(run, future, grace):
            calls = [call for thread in threads for call in calls_on(thread)]
            left_behind(run, calls[0].what if calls else what)
            for call in calls:
                with suppress(BudgetExceeded):  # which is how a model step ends
                    call.on_left(refused(run))
            raise refused(run)
    return future.result()


def _ends_in_time(run: RunState, future: Future[T], grace: float = 0) -> bool:
    woken = threading.Event()
    future.add_done_callback(lambda _: woken.set())
    run.on_abort(woken.set)
    try:
        woken.wait()
    finally:
        run.on_abort(woken.set, wanted=False)
    return bool(wait([future], grace).done)


def left_behind(run: RunState, what: str) -> None:
    events.warn(
        run, f"abandoned:{what}", f"{what} was still running when the run ended, and was left on its thread."
    )


class UserCall(NamedTuple):
    """An effect: call a user's function, sync or async, in `scope`. An abort of `run` stops the wait."""

    what: str
    fn: Callable[..., Any]
    args: tuple[Any, ...]
    scope: Scope | None
    run: RunState | None = None

    def _begin(self) -> Any:
        return call_within(self.scope, self.fn, *self.args)

    async def _finish(self, pending: Awaitable[Any]) -> Any:
        with Within(self.scope):
            return await pending

    def do(self) -> Any:
        run = self.run
        result = interruptible(run, self.what, self._begin) if run and self.scope else self._begin()
        if not inspect.isawaitable(result):
            return result
        future: Future[Any]
        if run and run.loop and run.loop.is_running() and run.loop is not running_loop():
            future = asyncio.run_coroutine_threadsafe(self._finish(result), run.loop)
        else:
            future = on_thread(lambda: asyncio.run(self._finish(result)))
        if run and not _ends_in_time(run, future):
            left_behind(run, self.what)
            raise refused(run)
        return future.result()

    async def ado(self) -> Any:
        return await (cancellable(self.run, self._ado()) if self.run else self._ado())

    async def _ado(self) -> Any:
        is_async = inspect.iscoroutinefunction(self.fn)
        result = self._begin() if is_async else await asyncio.wrap_future(on_thread(self._begin))
        return await self._finish(result) if inspect.isawaitable(result) else result
