"""Server-sent events, read in batches so that a chunk costs little more than a search."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

from loopbound.dialects.base import StreamReader
from loopbound.dialects.shapes import Json, parse, string
from loopbound.values.prompt import Reply

BATCH = 64 * 1024
_OVERLAP = 32  # longer than any `ending`, which a chunk may split
_BLANK_LINES = (b"\n\n", b"\n\r\n", b"\r\r")


def end_of_events(data: bytes | bytearray, start: int) -> int:
    """Where the last whole event ends, looking from `start` on; 0 if none does."""
    end, start = 0, max(start, 0)
    for blank in _BLANK_LINES:
        if (at := data.rfind(blank, start)) >= 0:
            end = at + len(blank)
            start = end - 1
    return end


def data_of(event: bytes) -> bytes:
    name, _, data = event.partition(b"data:")
    if data.find(b"\n") < 0 and (not name or name.endswith(b"\n")):  # the usual event, with one data line
        return data
    return b"\n".join([line[5:] for line in event.splitlines() if line.startswith(b"data:")])


class EventReader(StreamReader):
    ending: ClassVar[bytes]
    """Bytes that announce the end. From there on each event is read as it arrives, to keep `done` true."""

    def __init__(self, read_whole: Callable[[bytes], Reply]) -> None:
        self._read_whole = read_whole
        self._unread = bytearray()
        self._searched = 0
        self._ending = False
        self._any_event = False
        self._other_bytes = 0
        self._text: list[str] = []
        self._text_given = 0
        self._besides: list[str] = []
        """Reasoning and tool arguments that `new_text` has not given yet."""

    @abstractmethod
    def take(self, event: Json) -> None: ...

    @abstractmethod
    def gathered(self) -> Reply: ...

    def saw(self, text: object, *, is_prose: bool = True) -> None:
        """Note output that is billed but is not in the reply's text or calls, such as reasoning."""
        if isinstance(text, str):
            self._other_bytes += len(text.encode())
            if is_prose:
                self._besides.append(text)

    def add_arguments(self, parts: list[str], piece: object) -> None:
        """Add the next piece of a tool call's arguments to its earlier `parts`."""
        parts.append(string(piece))
        self._besides.append(parts[-1])

    def new_text(self) -> str:
        text = "".join(self._besides + self._text[self._text_given :])
        self._besides, self._text_given = [], len(self._text)
        return text

    def measured(self) -> Reply:
        reply = self.gathered()
        shown = [reply.text, *[str(call.arguments or "") for call in reply.calls]]
        reply.seen_bytes = self._other_bytes + len("".join(shown).encode())
        return reply

    def feed(self, chunk: bytes) -> bytes:
        unread = self._unread
        unread += chunk
        if self._ending or unread.find(self.ending, -len(chunk) - _OVERLAP) >= 0:
            self._ending = True
            self._read_whole_events()
        elif len(unread) > BATCH:
            self._read_whole_events()
        return chunk

    def flush(self) -> bytes:
        return b""

    def reply(self) -> Reply:
        self._read_whole_events()
        rest = bytes(self._unread)
        self._read(rest)
        if not self._any_event:  # a server may answer a request for a stream with plain JSON
            return self._read_whole(rest)
        if parse(data_of(rest)) is not None:
            self._unread.clear()
        return self.measured()

    def _read_whole_events(self) -> None:
        unread = self._unread
        if end := end_of_events(unread, self._searched - 2):
            self._read(bytes(unread[:end]))
            del unread[:end]
        self._searched = len(unread)

    def _read(self, events: bytes) -> None:
        if b"\r" in events:
            events = events.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        self.read_events(events)

    def read_events(self, events: bytes) -> None:
        """Read whole events whose lines end in LF."""
        for event in events.split(b"\n\n"):
            if not event:
                continue
            data = data_of(event)
            if isinstance(parsed := parse(data), dict):
                self._any_event = True
                self.take(parsed)
            elif data.strip() == b"[DONE]":
                self.done = True
