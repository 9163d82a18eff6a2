"""Watch a streamed reply on its way to the caller."""

import time
import weakref
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

from loopbound.dialects.base import StreamReader
from loopbound.edges.http.exchange import Exchange
from loopbound.runtime.deadline import watchdog
from loopbound.runtime.effects import Steps, adrive, drive
from loopbound.runtime.refusal import Refused, exceeded
from loopbound.runtime.scope import caller


def _drop(exchange: Exchange, reader: StreamReader) -> None:
    with suppress(Refused):  # the stop is latched, and nobody is here to be told
        drive(exchange.dropped(reader.reply()))


class _Tap:
    def __init__(self, exchange: Exchange, response: Any) -> None:
        self._exchange, self._call, self._inner = exchange, exchange.call, response.stream
        self._head = exchange.lib.Response(200, headers=response.headers, stream=self._inner)
        self._encoded = "content-encoding" in response.headers
        self._reader = exchange.call.request.reader()
        self._open = True
        for name in ("content-encoding", "content-length"):
            response.headers.pop(name, None)
        self._call.idle_since = time.monotonic()
        abandon = partial(watchdog.orphans.put, partial(_drop, exchange, self._reader))
        exchange.on_idle_abort = abandon
        self._finalizer = weakref.finalize(self, abandon)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def _end(self, error: BaseException | None = None, *, early: bool = False) -> Steps[None]:
        if not self._open:
            return
        self._open = False
        self._finalizer.detach()
        exchange, reply = self._exchange, self._reader.reply()
        try:
            if error:
                yield from exchange.failed(error, reply)
            elif early:
                yield from exchange.dropped(reply)
            else:
                yield from exchange.finished(self._head, reply)
        except Refused as refusal:
            raise exceeded(exchange.run, refusal.latch) from None


class _SyncTap(_Tap):
    def __iter__(self) -> Iterator[bytes]:
        call, reader, exchange, now = self._call, self._reader, self._exchange, time.monotonic
        call.owner, call.idle_since = caller(), None
        try:
            for chunk in self._head.iter_bytes() if self._encoded else self._inner:
                shown = reader.feed(chunk)
                if reader.done:
                    drive(self._end())
                elif exchange.interrupted:
                    exchange.check_aborted()
                if shown:
                    call.idle_since = now()
                    yield shown
                    call.idle_since = None
        except GeneratorExit:
            raise
        except BaseException as error:
            drive(self._end(error))
            raise
        rest = reader.flush()
        drive(self._end())
        if rest:
            yield rest

    def close(self) -> None:
        try:
            drive(self._end(early=True))
        finally:
            self._inner.close()


class _AsyncTap(_Tap):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        call, reader, block, now = self._call, self._reader, self._exchange.block, time.monotonic
        assert block
        call.owner, call.idle_since = caller(), None
        chunks = aiter(self._head.aiter_bytes() if self._encoded else self._inner)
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
                    call.idle_since = now()
                    yield shown
                    call.idle_since = None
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

    async def aclose(self) -> None:
        try:
            await adrive(self._end(early=True))
        finally:
            await self._inner.aclose()


@cache
def _tap_class(lib: Any, is_async: bool) -> type[_Tap]:
    bases = (_AsyncTap, lib.AsyncByteStream) if is_async else (_SyncTap, lib.SyncByteStream)
    return type("WatchedStream", bases, {})


def tap(exchange: Exchange, response: Any, *, is_async: bool) -> None:
    response.stream = _tap_class(exchange.lib, is_async)(exchange, response)
