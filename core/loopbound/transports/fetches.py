"""Requests that fetch what was ordered earlier. The usage in their replies replaces its estimate."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from functools import partial

from loopbound.calls import late_usage
from loopbound.dialects import fetched
from loopbound.dialects.base import StreamReader
from loopbound.state.effects import Routine, adrive, calling, drive
from loopbound.values.prompt import Reply

expected = late_usage.expected
"""While this is empty, no request needs a look."""


class Tap:
    """Reads a reply on its way to the caller, and changes nothing. A client uses it as it uses a `Stream`."""

    def __init__(self, reader: StreamReader, settle: Callable[[Reply], Routine[None]]) -> None:
        self._reader, self._settle = reader, settle

    def _feed(self, chunk: bytes) -> Routine[None]:
        self._reader.feed(chunk)
        if self._reader.done:  # the caller may leave at this chunk
            yield from self._settle(self._reader.reply())

    def read_whole(self, content: bytes) -> Routine[None]:
        self._reader.feed(content)
        return self._settle(self._reader.reply())

    def watch(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            drive(self._feed(chunk))
            yield chunk
        drive(self.read_whole(b""))

    async def awatch(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        async for chunk in chunks:
            await adrive(self._feed(chunk))
            yield chunk
        await adrive(self.read_whole(b""))

    def close(self, release: Callable[[], object] | None = None) -> Routine[None]:
        """A reply that is left unread settles nothing."""
        if release:
            yield calling(release)


def tap_for(path: str) -> Tap | None:
    """A tap, if this path fetches a reply that is expected."""
    if not (found := fetched(path)) or found[0] not in expected:
        return None
    reply_id, reader = found
    return Tap(reader, partial(late_usage.settle_fetched, reply_id))
