"""Streams that are not server-sent events: AWS's binary messages, and lines of JSON."""

import re
from base64 import b64decode
from contextlib import suppress

from loopbound.dialects.shapes import obj, parse, string
from loopbound.dialects.sse import EventReader
from loopbound.values.prompt import Reply

_EVENT_TYPE = re.compile(rb"\x0b:event-type\x07\x00(.)", re.DOTALL)
_FRAMING = 16


class AwsEventReader(EventReader):
    """A message is two lengths, a checksum, headers, JSON and a checksum.

    `take` gets `{the event's type: its JSON}`, or the model's own event where a chunk wraps one.
    """

    def feed(self, chunk: bytes) -> bytes:
        unread = self._unread
        unread += chunk
        while len(unread) >= (size := max(int.from_bytes(unread[:4]), _FRAMING)):
            message = bytes(unread[:size])
            del unread[:size]
            self._any_event = True
            self._take_message(message)
        return chunk

    def _take_message(self, message: bytes) -> None:
        start = 12 + int.from_bytes(message[4:8])
        payload = obj(parse(message[start:-4]))
        if "bytes" in payload:
            with suppress(ValueError):
                self.take(obj(parse(b64decode(string(payload["bytes"])))))
        elif kind := _EVENT_TYPE.search(message, 12, start):
            self.take({message[kind.end() : kind.end() + ord(kind[1])].decode(errors="replace"): payload})

    def reply(self) -> Reply:
        return self.measured() if self._any_event else self._read_whole(bytes(self._unread))


class LineReader(EventReader):
    """Each line is one JSON object."""

    def feed(self, chunk: bytes) -> bytes:
        unread = self._unread
        unread += chunk
        if b"\n" in chunk:
            *lines, rest = bytes(unread).split(b"\n")
            unread[:] = rest
            for line in lines:
                self.take(obj(parse(line)))
        return chunk

    def reply(self) -> Reply:
        if event := obj(parse(bytes(self._unread))):  # the last line needs no line break
            self._unread.clear()
            self.take(event)
        return self.measured()
