"""Requests that cost nothing, but whose replies say what earlier ones cost, or what a later one will."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from functools import partial

from loopbound.calls import late_usage
from loopbound.dialects.base import StreamReader
from loopbound.dialects.hosts import is_vendors
from loopbound.dialects.orders.endpoints import fetched_job
from loopbound.dialects.orders.reading import Listener
from loopbound.dialects.shapes import string
from loopbound.dialects.stored import fetched
from loopbound.orders import jobs
from loopbound.orders.notes import Job
from loopbound.state.effects import Routine, adrive, calling, drive
from loopbound.state.run import RunState
from loopbound.transports.messages import Request
from loopbound.values.orders import Order


class Tap:
    """Reads a reply on its way to the caller, and changes nothing. A client uses it as it uses a `Stream`."""

    def __init__(self, read: Callable[[bytes | None], Routine[None]]) -> None:
        """`read` takes each chunk, and then None if the reply came to its end."""
        self._read = read

    def read_whole(self, content: bytes) -> Routine[None]:
        yield from self._read(content)
        yield from self._read(None)

    def watch(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            drive(self._read(chunk))
            yield chunk
        drive(self._read(None))

    async def awatch(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        async for chunk in chunks:
            await adrive(self._read(chunk))
            yield chunk
        await adrive(self._read(None))

    def close(self, release: Callable[[], object] | None = None) -> Routine[None]:
        """A reply that is left unread settles nothing."""
        if release:
            yield calling(release)


def is_any_expected() -> bool:
    """Whether this process has ordered something that a request outside any run could settle."""
    return bool(late_usage.expected or jobs.ordered_here)


def tap_for(request: Request, run: RunState | None) -> Routine[Tap | None]:
    """A tap, if this request asks about a background reply or a job that is charged an estimate."""
    if late_usage.expected and (reply := fetched(request.path)) and reply[0] in late_usage.expected:
        return Tap(partial(_read_reply, *reply))
    if not (found := fetched_job(request.path, request.body)):
        return None
    name, listener = found
    run = yield from jobs.reader_of(name, run if is_vendors(request.host, request.headers) else None)
    return Tap(partial(_read_job, run, name, listener)) if run else None


def tap_for_upload(run: RunState, order: Order) -> Tap:
    """A tap that keeps what a file of requests would order, under the id that the provider gives the file."""
    listener = Listener(lambda record, news: setattr(news, "job", string(record.get("id"))))

    def read(chunk: bytes | None) -> Routine[None]:
        listener.end() if chunk is None else listener.feed(chunk)
        if chunk is None and listener.news.job:
            file = Job(items=order.items, unbounded=order.unbounded)
            yield from jobs.keep(run, listener.news.job, lambda _: file)

    return Tap(read)


def _read_reply(name: str, reader: StreamReader, chunk: bytes | None) -> Routine[None]:
    reader.feed(chunk or b"")
    if chunk is None or reader.done:  # the caller may leave at the last event
        yield from late_usage.settle_fetched(name, reader.reply())


def _read_job(run: RunState, name: str, listener: Listener, chunk: bytes | None) -> Routine[None]:
    listener.end() if chunk is None else listener.feed(chunk)
    if listener.has_news():
        yield from jobs.settle(run, name, listener.news)
