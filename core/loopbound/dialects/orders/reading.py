"""What the readers of orders share: a request's fields, and the records in a reply."""

import re
from collections.abc import Callable
from typing import NamedTuple

from loopbound.dialects.shapes import Json, obj, parse, string
from loopbound.values.orders import News, Order

_PART = re.compile(rb'(?i)content-disposition:[^\r\n]*?\bname="?([^";\r\n]*)"?(; *filename)?')
_LONGEST_HEAD = 4096


class Asked(NamedTuple):
    """A request to one of the listed endpoints."""

    name: str
    """What the endpoint sells. It is the key in `prices` where no model's price applies."""
    path: str
    body: bytes
    data: Json
    """Its JSON, or its form: text for each field, and bytes for each file."""

    def text(self, *names: str) -> str:
        """The first of these fields that holds text."""
        return next(filter(None, (string(self.data.get(name)) for name in names)), "")


Hear = Callable[[Json, News], None]
"""Notes in the news what one record of a reply says."""

Reader = Callable[[Asked], tuple[Order, Hear | None] | None]
"""Gives the order and how to read its reply, or None if this request is free after all."""


def fields(body: bytes) -> Json:
    """The fields of a JSON object or of a multipart form."""
    if not body.startswith(b"--"):
        return obj(parse(body))
    found: Json = {}
    for part in body.split(b"\r\n" + body.partition(b"\r\n")[0]):
        head, _, value = part.partition(b"\r\n\r\n")
        if named := _PART.search(head[:_LONGEST_HEAD]):
            found[named[1].decode(errors="replace")] = value if named[2] else value.decode(errors="replace")
    return found


def number(value: object, default: float) -> float:
    """A size that a request or reply states, as a number or, in a form, as text."""
    if isinstance(value, str) and re.fullmatch(r"\d{1,9}(\.\d{1,9})?", value):
        return float(value)
    return value if isinstance(value, int | float) and 0 <= value < 10**9 else default


def last_segment(name: object) -> str:
    """The id in a name such as "files/abc"."""
    return string(name).rpartition("/")[2]


class Listener:
    """Reads a reply that is one JSON value, a JSON value on each line, or a stream of events."""

    status = 200

    def __init__(self, hear: Hear | None) -> None:
        """Without `hear` nothing is read, since the reply may be megabytes of audio."""
        self.news, self._hear = News(), hear
        self._line = bytearray()
        self._other: list[bytes] = []  # lines that are no record by themselves
        self._has_records = False
        self._known: object = self.news.state, "", None

    def feed(self, chunk: bytes) -> None:
        if not self._hear:
            return
        self._line += chunk
        if b"\n" in chunk:
            *lines, rest = bytes(self._line).split(b"\n")
            self._line = bytearray(rest)
            for line in lines:
                self._read(line)

    def end(self) -> None:
        """The reply has been fed whole."""
        self._read(bytes(self._line))
        self._line.clear()
        if not self._has_records:
            self._read(b" ".join(self._other).strip())

    def has_news(self) -> bool:
        """Whether more is known of a job than when this was last asked."""
        before, self._known = self._known, (self.news.state, self.news.results_in, self.news.spent)
        return self._known != before

    def _read(self, line: bytes) -> None:
        record = parse(line.removeprefix(b"data:")) if line.startswith((b"{", b"data:")) else None
        if self._hear and isinstance(record, dict):
            self._has_records = True
            self._hear(record, self.news)
        elif not self._has_records:
            self._other.append(line)
