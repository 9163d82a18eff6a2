"""Tell which of a client's requests need an exchange, and read and change one."""

from collections.abc import Iterable
from typing import Any

from loopbound.dialects import Dialect, dialect_for
from loopbound.transports.exchange import SENDING


def dialect_of(method: str, host: str, path: str, body: object) -> Dialect | None:
    """`body` is looked at only if it is bytes already, so that an upload is not read for nothing."""
    return dialect_for(path, host, body if isinstance(body, bytes) else b"") if method == "POST" else None


def is_counted(body: bytes) -> bool:
    """Whether one client is handing this on to another, and the first has counted it."""
    return (outer := SENDING.get()) is not None and body in outer.bodies


def read_all(body: Any) -> bytes:
    """A body as `http.client` takes it: nothing, text, bytes, a file, or pieces."""
    if isinstance(body, bytes):
        return body
    body = body.read() if hasattr(body, "read") else body or b""
    pieces = [body] if isinstance(body, str | bytes | bytearray | memoryview) else body
    return b"".join(piece.encode() if isinstance(piece, str) else piece for piece in pieces)


def with_changes(headers: Iterable[tuple[str, str]], changes: dict[str, str]) -> dict[str, str]:
    replaced = {*changes, "transfer-encoding"} if "content-length" in changes else changes
    return {name: value for name, value in headers if name.lower() not in replaced} | changes
