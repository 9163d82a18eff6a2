"""A streamed kickoff does its work while it is read, so its run lasts from first chunk to last."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from contextlib import aclosing, closing, contextmanager
from pkgutil import resolve_name
from typing import Any

from loopbound import BudgetExceeded
from loopbound.adapter import Halt, aeach_step, each_step, optional, require
from loopbound_crewai._kickoff import Kickoff, moved
from loopbound_crewai._stops import aborting

_ITERATORS = ("_sync_iterator", "_async_iterator")


@optional("A reader who leaves a stream does not end its run")
def check() -> None:
    """If a stream lacks these fields, the run opens in the thread or task that feeds the stream."""
    require(resolve_name("crewai.types.streaming:CrewStreamingOutput")(), *_ITERATORS)


def streams_in(result: object) -> list[Any]:
    items = result if isinstance(result, list) else [result]
    return [each for each in items if all(name in getattr(each, "__dict__", ()) for name in _ITERATORS)]


class Reading:
    """Makes one run of the reading of a stream, or of all those from a `kickoff_for_each`."""

    def __init__(self, kickoff: Kickoff, streams: list[Any]) -> None:
        self._kickoff, self._unread, self._is_open = kickoff, len(streams), False
        self._results: list[object] = []
        for stream in streams:
            stream._sync_iterator = stream._sync_iterator and self._chunks(stream._sync_iterator)
            stream._async_iterator = stream._async_iterator and self._achunks(stream._async_iterator)

    @contextmanager
    def _feeding(self) -> Iterator[list[object]]:
        with moved(reading=None), aborting(Halt):
            yield self._results
        self._kickoff.run.value = self._results[0] if len(self._results) == 1 else self._results

    def feed(self, work: Callable[[], object]) -> object:
        with self._feeding() as results:
            results.append(result := self._kickoff.to_its_end(work))
        return result

    async def afeed(self, work: Callable[[], Awaitable[object]]) -> object:
        with self._feeding() as results:
            results.append(result := await self._kickoff.ato_its_end(work))
        return result

    @contextmanager
    def _active(self) -> Iterator[None]:
        with self._kickoff.active(), moved(reading=self):
            yield

    # Closing a source waits for the crew. So the run is not given the source to close, and ends first.
    def _chunks(self, source: Generator[Any, None, None]) -> Generator[Any, None, None]:
        kickoff = self._kickoff
        if kickoff.has_ended:
            raise BudgetExceeded(kickoff.run.outcome)
        if not self._is_open:
            self._is_open = bool(kickoff.open())
        with closing(source):
            try:
                yield from each_step((chunk for chunk in source), self._active)
            except BaseException as error:
                kickoff.close(error=error)
                raise
        self._unread -= 1
        if not self._unread or kickoff.run.stop:
            kickoff.close(kickoff.run.value)

    async def _achunks(self, source: AsyncGenerator[Any, None]) -> AsyncGenerator[Any, None]:
        steps = aeach_step((chunk async for chunk in source), lambda: moved(reading=self))
        async with aclosing(source), aclosing(self._kickoff.astream(steps)) as chunks:
            async for chunk in chunks:
                yield chunk
