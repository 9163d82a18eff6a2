"""Put a watcher between an httpx response and its body."""

from collections.abc import AsyncIterator, Iterator
from functools import cache
from typing import Any

from loopbound.state.effects import adrive, drive
from loopbound.transports.messages import Watcher


class _Body:
    def __init__(self, lib: Any, response: Any, watcher: Watcher) -> None:
        self._inner, self._watcher = response.stream, watcher
        self._decoder = lib.Response(200, headers=response.headers, stream=self._inner)
        self._is_encoded = "content-encoding" in response.headers
        for name in ("content-encoding", "content-length"):
            response.headers.pop(name, None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


class _SyncBody(_Body):
    def __init__(self, lib: Any, response: Any, watcher: Watcher) -> None:
        super().__init__(lib, response, watcher)
        self._chunks = iter(self._decoder.iter_bytes() if self._is_encoded else self._inner)
        watcher.watch(self._chunks)  # so that it can be read ahead before the caller begins

    def __iter__(self) -> Iterator[bytes]:
        return self._watcher.watch(self._chunks)

    def close(self) -> None:
        drive(self._watcher.close(self._inner.close))


class _AsyncBody(_Body):
    def __init__(self, lib: Any, response: Any, watcher: Watcher) -> None:
        super().__init__(lib, response, watcher)
        self._chunks = aiter(self._decoder.aiter_bytes() if self._is_encoded else self._inner)
        watcher.awatch(self._chunks)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._watcher.awatch(self._chunks)

    async def aclose(self) -> None:
        await adrive(self._watcher.close(self._inner.aclose))


@cache
def _body_class(lib: Any, is_async: bool) -> type[_Body]:
    bases = (_AsyncBody, lib.AsyncByteStream) if is_async else (_SyncBody, lib.SyncByteStream)
    return type("WatchedStream", bases, {})


def watched(lib: Any, response: Any, watcher: Watcher, *, is_async: bool) -> Any:
    response.stream = _body_class(lib, is_async)(lib, response, watcher)
    return response
