"""A program's request and the reply to it, whichever version of HTTP the program speaks."""

import json
import sys
import zlib
from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple

from aiohttp import ClientResponse
from multidict import CIMultiDict
from yarl import URL

from loopbound.features import gateway_caps
from loopbound.transports.messages import Watcher
from loopbound.values.text import in_full
from loopbound.values.urls import without_keys

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_BODY = 100_000_000
TOO_LARGE = f"a model call's body can have up to {MAX_BODY:,} bytes."
OF_RAW_BODY = ("content-length", "content-encoding")
_OF_ONE_HOP = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te"}
    | {"trailer", "transfer-encoding", "upgrade", "expect", "alt-svc", "http2-settings", gateway_caps.HEADER}
)


class Incoming(NamedTuple):
    method: str
    url: URL
    """Where it is going."""
    headers: CIMultiDict[str]
    """Those to send on."""
    body: bytes | AsyncIterator[bytes]
    """As the program encoded it: all of it, or its chunks, still unread."""
    charged: str | None
    """What a run in the program says that it is charging for this call."""
    server: URL | None
    """The server in `Routes` that it is for, if it came to a replaced base URL."""


class Relayed(NamedTuple):
    """What goes back to the program."""

    status: int
    headers: CIMultiDict[str]
    body: bytes | ClientResponse
    """All of it, or the upstream's response, still unread."""
    stream: Watcher | None = None
    """What the chunks of an unread response must pass through."""


class Problem(Exception):
    """The gateway answers a request with an error of its own, in a form that every SDK reads."""

    def __init__(self, status: int, text: str, headers: Mapping[str, str] = {}) -> None:
        self.reply = Relayed(
            status, CIMultiDict({"content-type": "application/json", **headers}), error(text)
        )


def unreachable(url: URL, failure: Exception) -> Problem:
    return Problem(502, f"the request to {url.origin()} failed. {without_keys(in_full(failure))}")


def error(text: str) -> bytes:
    fields = {"type": "gateway_error", "message": f"loopbound's gateway: {text}"}
    return json.dumps({"type": "error", "error": fields}).encode()


def passed_on(headers: Mapping[str, str], *without: str) -> CIMultiDict[str]:
    dropped = _OF_ONE_HOP.union(without, headers.get("connection", "").lower().replace(",", " ").split())
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in dropped)


async def read_whole(request: Incoming) -> bytes:
    if isinstance(request.body, bytes):
        return request.body
    if int(request.headers.get("content-length", 0)) > MAX_BODY:
        raise Problem(413, TOO_LARGE)
    body = bytearray()
    async for chunk in request.body:
        body += chunk
        if len(body) > MAX_BODY:
            raise Problem(413, TOO_LARGE)
    return bytes(body)


def decoded(body: bytes, encoding: str) -> bytes:
    if encoding == "identity":
        return body
    if encoding not in ("gzip", "deflate", "zstd"):
        raise Problem(415, "a model call's encoding must be gzip, deflate or zstd.")
    decoder = zstd.ZstdDecompressor() if encoding == "zstd" else zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        body = decoder.decompress(body, MAX_BODY + 1)
    except (zlib.error, zstd.ZstdError):
        body = b""
    if len(body) > MAX_BODY:
        raise Problem(413, TOO_LARGE)
    if not decoder.eof or decoder.unused_data:
        raise Problem(400, "the request's body could not be decoded.")
    return body
