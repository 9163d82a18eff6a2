"""Watch a streamed reply on its way to the caller, whichever client reads it.

As a rule the caller does the reading. A thread or a task of loopbound's *reads ahead*, into a buffer, when
another call needs the stream's room. It also *reads on* after a close, if the seller bills the whole reply.
"""

import asyncio
import threading
import time
import weakref
from collections import deque
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
)
from contextlib import suppress
from contextvars import Context
from functools import partial

from loopbound.calls.lost_usage import is_billed_whole
from loopbound.dialects.base import StreamReader
from loopbound.lifecycle.watchdog import watchdog
from loopbound.state.effects import Do, Routine, adrive, calling, drive, on_thread
from loopbound.state.refusal import Refused, exceeded, refused
from loopbound.state.threads import caller, running_loop, spawn
from loopbound.transports.exchange import Exchange
from loopbound.values.outcome import ReplyCut

_LOOK_EVERY = 16 * 1024
"""Bytes of a stream between two looks at its text. A short stream is never looked at."""
_NOBODY = 0, 0
_PATIENCE = 0.25
"""How long a call waits for a stream to be read ahead, before it looks at its run again."""
_tasks: set[asyncio.Task[None]] = set()


def _abandon(exchange: Exchange, reader: StreamReader) -> None:
    with suppress(Refused, ReplyCut):  # nobody is here to be told
        drive(exchange.left_early(reader.reply()))


def _free_the_room(exchange: Exchange, reader: StreamReader) -> None:
    drive(exchange.charge_for_now(reader.reply()))


def _if_alive(stream: "weakref.ref[Stream]") -> Do | None:
    return Do(found._hurry, found._ahurry) if (found := stream()) else None


class Stream:
    """Give the decoded chunks to `watch` or `awatch` at once, and `close` it when the caller does.

    The reply has begun, so a stop is raised as `BudgetExceeded`. One that is dropped unclosed is settled too.
    """

    _chunks: Iterator[bytes] | None = None
    _achunks: AsyncIterator[bytes] | None = None
    _is_open = True
    """It has not been settled."""
    _is_at_end = _is_left = _is_read_on = False
    _thread: threading.Thread | None = None
    _task: asyncio.Task[None] | None = None
    """The one or the other reads it ahead."""
    _unseen_bytes = 0

    def __init__(self, exchange: Exchange, headers: Mapping[str, str]) -> None:
        self._exchange, self._headers, self._hold = exchange, headers, exchange.call.hold
        self._reader = exchange.call.request.reader()
        self._ahead: deque[bytes | Exception] = deque()
        """What has been read before the caller asked for it."""
        self._hold.idle_since = time.monotonic()
        # Others refer to it weakly, or a stream that its reader has dropped would never be collected.
        self._hold.read_ahead = partial(_if_alive, weakref.ref(self))
        exchange.on_idle_abort = partial(watchdog.jobs.append, partial(_abandon, exchange, self._reader))
        self._finalizer = weakref.finalize(self, exchange.on_idle_abort)
        self._is_billed_whole = is_billed_whole(exchange.call)
        if self._is_billed_whole:  # this reference is strong, so that it can be read even if it is dropped
            self._hold.on_unread = self._read_to_its_usage
        elif any(each.account.run_id is None for each in self._hold.accounts):  # other runs may wait
            self._hold.on_unread = partial(_free_the_room, exchange, self._reader)

    def disconnect_on_abort(self, aclose: Callable[[], Awaitable[object]]) -> None:
        """An abort that finds nobody reading has no task to cancel, and the provider would write on."""
        loop, stream, settle = asyncio.get_running_loop(), weakref.ref(self), self._exchange.on_idle_abort
        self._aclose = aclose

        async def disconnect() -> None:
            if found := stream():
                await found._aclose()

        def abandon() -> None:
            assert settle
            settle()
            if loop.is_running():
                asyncio.run_coroutine_threadsafe(disconnect(), loop)

        self._exchange.on_idle_abort = abandon

    def close(self, release: Callable[[], object] | None = None) -> Routine[None]:
        """`release` closes the connection, and may be async. With it, the stream can be read on first."""
        if self._is_left:
            return
        self._is_left = True
        if release and self._should_read_on():
            self._is_read_on, self._hold.owner, self._hold.idle_since = True, _NOBODY, None
            if self._chunks:
                spawn(partial(self._read_on, release), "stream")
            else:
                self._arrived.set()
                self._start(self._aread_on(release))
            return
        try:
            yield from self._end(early=True)
        finally:
            if release:
                yield calling(release)

    def _should_read_on(self) -> bool:
        """Where the seller bills the whole reply anyway, its usage is worth having."""
        can_read = self._chunks or (self._achunks and running_loop() is self._loop)
        is_unfinished = self._is_open and not self._exchange.interrupted
        return bool(can_read and is_unfinished and self._is_billed_whole)

    def _read_to_its_usage(self) -> None:
        if self._chunks:
            self._read_ahead()
        elif self._achunks and self._loop.is_running():
            self._loop.call_soon_threadsafe(self._reading_task)
        else:
            _free_the_room(self._exchange, self._reader)

    def _end(self, error: BaseException | None = None, *, early: bool = False) -> Routine[None]:
        if not self._is_open:
            return (yield from self._exchange.call.hear_more())
        self._is_open, self._hold.on_unread = False, None
        if not self._finalizer.detach():  # the garbage collector is closing it, and the watchdog settles
            return
        exchange, reply = self._exchange, self._reader.reply()
        try:
            if error:
                yield from exchange.failed(error, reply)
            elif early or (self._is_left and not reply.tokens):
                yield from exchange.left_early(reply)
            else:
                yield from exchange.finished(self._headers, reply)
        except Refused as refusal:
            raise exceeded(exchange.run, refusal.stopped) from None

    def _feed(self, chunk: bytes | None) -> tuple[bytes, Routine[None] | None]:
        """What to show of a chunk (None is the end), and what must be done first."""
        if chunk is None:
            self._is_at_end = True
            return self._reader.flush(), self._end()
        shown, has_looked_lately = self._reader.feed(chunk), self._unseen_bytes <= _LOOK_EVERY
        self._unseen_bytes = has_looked_lately * self._unseen_bytes + len(chunk)
        if self._reader.done:
            return shown, self._end()
        if self._exchange.interrupted:
            self._exchange.raise_if_aborted()
        return shown, None if has_looked_lately or self._is_left else self._show_plugins()

    def _show_plugins(self) -> Routine[None]:
        run, text = self._exchange.run, self._reader.new_text()
        if text and self._is_open and any(each.should_end(text) for each in self._exchange.call.hooks):
            yield from self._end(early=True)
            raise exceeded(run, refused(run).stopped)

    def _take_ahead(self) -> bytes:
        if isinstance(item := self._ahead.popleft(), Exception):
            raise item
        return item

    # With a sync client.

    def watch(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        if not self._chunks:
            self._chunks, self._lock = iter(chunks), threading.Lock()
        return self._watch()

    def _watch(self) -> Iterator[bytes]:
        hold = self._hold
        hold.owner = caller()
        try:
            while not self._is_read_on:
                hold.idle_since = None
                with self._lock:
                    if self._is_at_end and not self._ahead:
                        return
                    shown = self._take_ahead() if self._ahead else self._read()
                if shown:
                    hold.idle_since = time.monotonic()
                    yield shown
        finally:
            close = getattr(self._chunks, "close", None)
            if close and not (self._lock.locked() or self._should_read_on()):
                with suppress(ValueError):  # another thread has just begun to read ahead
                    close()

    def _read(self) -> bytes:
        assert self._chunks
        try:
            shown, first = self._feed(next(self._chunks, None))
            if first:
                drive(first)
        except BaseException as error:
            self._is_at_end = True
            drive(self._end(error))
            raise
        return shown

    def _hurry(self) -> bool:
        """Have it read ahead, and wait a moment for its end. Returns False if that is of no use."""
        if self._chunks and self._is_open and not self._thread:
            self._thread = spawn(self._read_ahead, "stream")
        if not (self._thread and self._thread.is_alive()):
            return False
        self._thread.join(_PATIENCE)
        return True

    def _read_ahead(self) -> None:
        with self._lock:
            try:
                while self._is_open and not self._is_at_end:
                    self._ahead.append(self._read())
            except Exception as error:  # it is for the stream's own reader
                self._ahead.append(error)

    def _read_on(self, release: Callable[[], object]) -> None:
        self._read_ahead()
        release()

    # With an async client.

    def awatch(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        if not self._achunks:
            self._achunks, self._loop = aiter(chunks), asyncio.get_running_loop()
            self._alock, self._arrived = asyncio.Lock(), asyncio.Event()
        return self._awatch()

    async def _awatch(self) -> AsyncIterator[bytes]:
        hold = self._hold
        hold.owner = caller()
        if self._is_billed_whole:  # to cancel a task that is reading would close the connection
            self._reading_task()
        try:
            while not self._is_read_on:
                hold.idle_since, shown = None, b""
                if self._ahead:
                    shown = self._take_ahead()
                elif self._task and not self._task.done():
                    self._arrived.clear()
                    await self._arrived.wait()
                elif self._is_at_end:
                    return
                else:
                    async with self._alock:
                        shown = await self._aread()
                if shown:
                    hold.idle_since = time.monotonic()
                    yield shown
        finally:
            aclose = getattr(self._achunks, "aclose", None)
            if aclose and not (self._alock.locked() or self._should_read_on()):
                await aclose()

    async def _aread(self) -> bytes:
        assert self._achunks
        try:
            with self._exchange.block:
                chunk = await anext(self._achunks, None)
            shown, first = self._feed(chunk)
            if first:
                await adrive(first)
        except GeneratorExit:
            raise
        except BaseException as error:
            self._is_at_end = True
            await adrive(self._end(error))
            raise
        return shown

    async def _ahurry(self) -> bool:
        if self._chunks:
            return await asyncio.wrap_future(on_thread(self._hurry))
        if not (self._achunks and running_loop() is self._loop) or self._reading_task().done():
            return False
        await asyncio.wait([self._reading_task()], timeout=_PATIENCE)
        return True

    def _reading_task(self) -> asyncio.Task[None]:
        if not self._task:
            self._task = self._start(self._aread_ahead())
            self._task.add_done_callback(lambda _: self._arrived.set())
        return self._task

    def _start(self, work: Coroutine[object, object, None]) -> asyncio.Task[None]:
        _tasks.add(task := self._loop.create_task(work, context=Context()))
        task.add_done_callback(_tasks.discard)
        return task

    async def _aread_ahead(self) -> None:
        async with self._alock:
            try:
                while self._is_open and not self._is_at_end:
                    self._ahead.append(await self._aread())
                    self._arrived.set()
            except Exception as error:  # it is for the stream's own reader
                self._ahead.append(error)
            except asyncio.CancelledError:
                self._ahead.append(ReplyCut("A stream was cut short, because every task was cancelled."))
                raise

    async def _aread_on(self, release: Callable[[], object]) -> None:
        try:
            await self._reading_task()
        finally:
            await calling(release).ado()
