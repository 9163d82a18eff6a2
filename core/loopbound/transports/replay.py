"""Make an `http.client` response of a reply that has been read already, or that is being watched."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from http.client import HTTPResponse
from itertools import chain
from types import SimpleNamespace
from typing import Any

from loopbound.state.effects import drive
from loopbound.transports.messages import Watcher

_FRAMING = ("content-length", "content-encoding", "transfer-encoding")

Headers = Mapping[str, str]


class _Socket(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes], on_close: Callable[[], object]) -> None:
        self._pieces, self._on_close = pieces, on_close
        self._piece = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (size := self._piece.readinto(buffer)):
            self._piece = io.BytesIO(next(self._pieces, b""))
            size = self._piece.readinto(buffer)
        return size

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._on_close()


def whole(status: int, reason: str, headers: Headers, body: bytes) -> HTTPResponse:
    head = _head(status, reason, headers, f"content-length: {len(body)}")
    return _parsed(_Socket(iter([head + body]), tuple))


def streamed(
    response: Any, stream: Watcher, chunks: Iterable[bytes], on_close: Callable[[], object] = tuple
) -> HTTPResponse:
    """`chunks` is the decoded body of `response`, which is urllib's or urllib3's."""

    def close() -> None:
        drive(stream.close(response.close))
        on_close()

    head = _head(response.status, response.reason, response.headers, "transfer-encoding: chunked")
    framed = (b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in stream.watch(chunks))
    return _parsed(_Socket(chain([head], framed, [b"0\r\n\r\n"]), close))


def _head(status: int, reason: str, headers: Headers, framing: str) -> bytes:
    lines = [f"{name}: {value}" for name, value in headers.items() if name.lower() not in _FRAMING]
    return "\r\n".join([f"HTTP/1.1 {status} {reason}", *lines, framing, "", ""]).encode("latin-1")


def _parsed(source: _Socket) -> HTTPResponse:
    socket: Any = SimpleNamespace(makefile=lambda mode: io.BufferedReader(source))
    response = HTTPResponse(socket, method="POST")
    response.begin()
    return response
