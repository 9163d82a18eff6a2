"""How the events of a stream become bytes."""

import json
import struct
import zlib
from collections.abc import Callable
from typing import NamedTuple

from ._values import Json


class Framing(NamedTuple):
    content_type: str
    frame: Callable[[Json | str], bytes]


def encode(body: Json | str) -> bytes:
    return json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode(errors="backslashreplace")


def _event(event: Json | str) -> bytes:
    return b"data: %b\n\n" % (event.encode() if isinstance(event, str) else encode(event))


def _named_event(event: Json | str) -> bytes:
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    return name.encode() + _event(event)


def _aws_message(event: Json | str) -> bytes:
    """An event is `{its name: its payload}`."""
    assert isinstance(event, dict)
    [(kind, payload)] = event.items()
    fields = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    body = headers + encode(payload)
    return _with_checksum(_with_checksum(struct.pack(">II", len(body) + 16, len(headers))) + body)


def _with_checksum(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(4)


EVENTS = Framing("text/event-stream; charset=utf-8", _event)
NAMED_EVENTS = Framing(EVENTS.content_type, _named_event)
LINES = Framing("application/x-ndjson", lambda event: encode(event) + b"\n")
AWS_EVENTS = Framing("application/vnd.amazon.eventstream", _aws_message)
