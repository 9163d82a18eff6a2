"""Put a `Stream` between an httpx response and its body."""

from collections.abc import AsyncIterator, Iterator
from functools import cache
from typing import Any

from loopbound.state.effects import adrive, drive
from loopbound.transports.exchange import Exchange
from loopbound.transports.stream import Stream


class _Body:
    def __init__(self, lib: Any, exchange: Exchange, response: Any) -> None:
        self._inner = response.stream
        self._decoder = lib.Response(200, headers=response.headers, stream=self._inner)
        self._is_encoded = "content-encoding" in response.headers
        self._watcher = Stream(exchange, self._decoder.headers)
        if exchange.is_async:
            self._watcher.disconnect_on_abort(self._inner.aclose)
        for name in ("content-encoding", "content-length"):
            response.headers.pop(name, None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


class _SyncBody(_Body):
    def __iter__(self) -> Iterator[bytes]:
        return self._watcher.watch(self._decoder.iter_bytes() if self._is_encoded else self._inner)

    def close(self) -> None:
        try:
            drive(self._watcher.close())
        finally:
            self._inner.close()


class _AsyncBody(_Body):
    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._watcher.awatch(self._decoder.aiter_bytes() if self._is_encoded else self._inner)

    async def aclose(self) -> None:
        try:
            await adrive(self._watcher.close())
        finally:
            await self._inner.aclose()


@cache
def _body_class(lib: Any, is_async: bool) -> type[_Body]:
    bases = (_AsyncBody, lib.AsyncByteStream) if is_async else (_SyncBody, lib.SyncByteStream)
    return type("WatchedStream", bases, {})


def watched_body(lib: Any, exchange: Exchange, response: Any) -> object:
    return _body_class(lib, exchange.is_async)(lib, exchange, response)
