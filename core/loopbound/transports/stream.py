"""Watch a streamed reply on its way to the caller, whichever client reads it."""

import asyncio
import time
import weakref
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial

from loopbound.dialects.base import StreamReader
from loopbound.features.loops.stream_watch import CHECK_EVERY, PassageWatch
from loopbound.lifecycle.watchdog import watchdog
from loopbound.state.effects import Routine, adrive, drive
from loopbound.state.refusal import Refused, exceeded, refused
from loopbound.state.threads import caller
from loopbound.transports.exchange import Exchange
from loopbound.values.outcome import ReplyCut


def _abandon(exchange: Exchange, reader: StreamReader) -> None:
    with suppress(Refused, ReplyCut):  # nobody is here to be told
        drive(exchange.left_early(reader.reply()))


def _free_the_room(exchange: Exchange, reader: StreamReader) -> None:
    drive(exchange.charge_for_now(reader.reply()))


class Stream:
    """Pass the decoded chunks through `watch` or `awatch`, and `close` when the caller does.

    The reply has begun, so a stop is raised as `BudgetExceeded`. One that is dropped unclosed is settled too.
    """

    _passages: PassageWatch | None = None

    def __init__(self, exchange: Exchange, headers: Mapping[str, str]) -> None:
        self._exchange, self._headers, self._hold = exchange, headers, exchange.call.hold
        self._reader = exchange.call.request.reader()
        self._is_open = True
        self._hold.idle_since = time.monotonic()
        exchange.on_idle_abort = partial(watchdog.jobs.append, partial(_abandon, exchange, self._reader))
        self._finalizer = weakref.finalize(self, exchange.on_idle_abort)
        if any(each.bound in ("tenant_usd", "caps") for each in self._hold.accounts):  # other runs may wait
            self._hold.on_unread = partial(_free_the_room, exchange, self._reader)

    def disconnect_on_abort(self, aclose: Callable[[], Awaitable[object]]) -> None:
        """An abort that finds nobody reading has no task to cancel, and the provider would write on."""
        # Held weakly, or a stream that its reader has dropped would never be collected.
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

    def close(self) -> Routine[None]:
        return self._end(early=True)

    def _end(self, error: BaseException | None = None, *, early: bool = False) -> Routine[None]:
        if not self._is_open:
            return
        self._is_open = False
        if not self._finalizer.detach():  # the garbage collector is closing it, and the watchdog settles
            return
        exchange, reply = self._exchange, self._reader.reply()
        try:
            if error:
                yield from exchange.failed(error, reply)
            elif early:
                yield from exchange.left_early(reply)
            else:
                yield from exchange.finished(self._headers, reply)
        except Refused as refusal:
            raise exceeded(exchange.run, refusal.stopped) from None

    def _end_if_looping(self) -> Routine[None]:
        run = self._exchange.run
        self._passages = self._passages or PassageWatch(run, self._reader)
        if self._is_open and self._passages.stops_a_run():
            yield from self.close()
            raise exceeded(run, refused(run).stopped)

    def watch(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        hold, reader, exchange, now = self._hold, self._reader, self._exchange, time.monotonic
        hold.owner, hold.idle_since = caller(), None
        unchecked = 0
        try:
            for chunk in chunks:
                shown = reader.feed(chunk)
                if reader.done:
                    drive(self._end())
                elif exchange.interrupted:
                    exchange.raise_if_aborted()
                if shown:
                    hold.idle_since = now()
                    yield shown
                    hold.idle_since = None
                if (unchecked := unchecked + len(chunk)) > CHECK_EVERY:
                    unchecked = 0
                    drive(self._end_if_looping())
        except GeneratorExit:
            raise
        except BaseException as error:
            drive(self._end(error))
            raise
        rest = reader.flush()
        drive(self._end())
        if rest:
            yield rest

    async def awatch(self, source: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        hold, reader, block, now = self._hold, self._reader, self._exchange.block, time.monotonic
        hold.owner, hold.idle_since = caller(), None
        chunks, unchecked = aiter(source), 0
        try:
            while True:
                with block:
                    chunk = await anext(chunks, None)
                if chunk is None:
                    break
                shown = reader.feed(chunk)
                if reader.done:
                    await adrive(self._end())
                if shown:
                    hold.idle_since = now()
                    yield shown
                    hold.idle_since = None
                if (unchecked := unchecked + len(chunk)) > CHECK_EVERY:
                    unchecked = 0
                    await adrive(self._end_if_looping())
        except GeneratorExit:
            raise
        except BaseException as error:
            await adrive(self._end(error))
            raise
        finally:
            if hasattr(chunks, "aclose"):
                await chunks.aclose()
        rest = reader.flush()
        await adrive(self._end())
        if rest:
            yield rest
