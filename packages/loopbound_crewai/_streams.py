"""A streamed kickoff does its work while it is read, so its run lasts from first chunk to last."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from contextlib import aclosing, closing, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from crewai.types.streaming import StreamingOutputBase, StreamSessionBase

from loopbound import BudgetExceeded
from loopbound.adapter import Halt, interruptible, require, setting
from loopbound_crewai._kickoff import Kickoff
from loopbound_crewai._stops import aborting

T = TypeVar("T")
_END: Any = object()

READING: ContextVar["Reading | None"] = ContextVar("loopbound_crewai_reading", default=None)
"""Set until CrewAI's own thread or task, which feeds the stream, calls the plain kickoff."""


def streams_in(result: object) -> list[Any]:
    items = result if isinstance(result, list) else [result]
    return [each for each in items if isinstance(each, StreamingOutputBase | StreamSessionBase)]


class Reading:
    """Makes one run of the reading of a stream, or of all those from a `kickoff_for_each`."""

    def __init__(self, kickoff: Kickoff, streams: list[Any]) -> None:
        self._kickoff = kickoff
        self._unread = len(streams)
        self._is_open = False
        self._results: list[object] = []
        for stream in streams:
            require(stream, "_sync_iterator", "_async_iterator")
            if stream._sync_iterator is not None:
                stream._sync_iterator = self._chunks(stream._sync_iterator)
            if stream._async_iterator is not None:
                stream._async_iterator = self._achunks(stream._async_iterator)

    def feed(self, work: Callable[[], T]) -> T:
        with setting(READING, None), aborting(Halt):
            result = interruptible("The kickoff", lambda: self._kickoff.to_its_end(work))
        self._results.append(result)
        return result

    async def afeed(self, work: Callable[[], Awaitable[T]]) -> T:
        with setting(READING, None), aborting(Halt):
            result = await self._kickoff.ato_its_end(work)
        self._results.append(result)
        return result

    def _value(self) -> object:
        return self._results[0] if len(self._results) == 1 else self._results

    @contextmanager
    def _active(self) -> Iterator[None]:
        with self._kickoff.active(), setting(READING, self):
            yield

    def _chunks(self, source: Generator[Any, None, None]) -> Generator[Any, None, None]:
        kickoff = self._kickoff
        if kickoff.ended:
            raise BudgetExceeded(kickoff.invocation.run.outcome)
        if not self._is_open:
            self._is_open = True
            kickoff.invocation.open()
        with closing(source):  # that waits for the crew, so a reader who leaves ends the run first
            try:
                while (chunk := self._pull(source)) is not _END:
                    yield chunk
            except BaseException as error:
                kickoff.close(error=error)
                raise
        self._unread -= 1
        if not self._unread or kickoff.invocation.run.stop:
            kickoff.close(self._value())

    def _pull(self, source: Generator[Any, None, None]) -> Any:
        with self._active():
            return next(source, _END)

    async def _achunks(self, source: AsyncGenerator[Any, None]) -> AsyncGenerator[Any, None]:
        kickoff = self._kickoff
        await kickoff.invocation.aopen()
        async with aclosing(source):
            try:
                while (chunk := await self._apull(source)) is not _END:
                    yield chunk
            except BaseException as error:
                await kickoff.aclose(error=error)
                raise
        await kickoff.aclose(self._value())

    async def _apull(self, source: AsyncGenerator[Any, None]) -> Any:
        with self._active():
            return await self._kickoff.invocation.until_deadline(anext(source, _END))
