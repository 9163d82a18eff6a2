"""Read and change a request that is on its way through `http.client`, or a client like it."""

from collections.abc import Iterable
from typing import Any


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
