"""The four shapes of a call under a budget: sync or async, whole or streamed."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextvars import copy_context
from typing import Any

from langgraph.pregel import Pregel

from loopbound.adapter import interruptible
from loopbound_langgraph._config import layers
from loopbound_langgraph._graphs import END
from loopbound_langgraph._invocation import Bounded, Call
from loopbound_langgraph._models import whole
from loopbound_langgraph._place import at


def _is_graph(bounded: Bounded) -> bool:
    return any(isinstance(layer, Pregel) for layer in layers(bounded.call.runnable))


def _until_deadline(bounded: Bounded, work: Callable[[], Any]) -> Any:
    """A graph keeps the deadline in each node, so that no checkpoint is written after it has returned."""
    with bounded.active():
        return work() if _is_graph(bounded) else interruptible("The invocation", work)


def call(bounded: Bounded, work: Callable[[Call], Any]) -> Any:
    bounded.open()
    try:
        value = _until_deadline(bounded, lambda: work(bounded.call))
    except BaseException as error:
        bounded.close(error=error)
        raise
    bounded.close(value)
    return value


async def acall(bounded: Bounded, work: Callable[[Call], Awaitable[Any]]) -> Any:
    await bounded.aopen()
    try:
        with bounded.active():
            value = await bounded.invocation.until_deadline(work(bounded.call))
    except BaseException as error:
        await bounded.aclose(error=error)
        raise
    await bounded.aclose(value)
    return value


def stream(bounded: Bounded, work: Callable[[Call], Any]) -> Generator[Any, None, None]:
    bounded.open()
    reading = _Reading(bounded)
    try:
        with bounded.active():
            context = copy_context()
        chunks = iter(context.run(work, bounded.call))
        while (chunk := _until_deadline(bounded, lambda: context.run(next, chunks, END))) is not END:
            try:
                yield from reading.add(chunk)
            except BaseException:
                context.run(getattr(chunks, "close", tuple))
                raise
    except BaseException as error:
        reading.fail(error)
        bounded.close(error=error)
        raise
    else:
        bounded.close(reading.value())
    finally:
        yield from reading.held


async def astream(bounded: Bounded, work: Callable[[Call], Any]) -> AsyncGenerator[Any, None]:
    await bounded.aopen()
    reading = _Reading(bounded)
    try:
        with bounded.active():
            chunks = aiter(work(bounded.call))
        while True:
            with at(bounded.place):
                chunk = await bounded.invocation.until_deadline(anext(chunks, END))
            if chunk is END:
                break
            try:
                for each in reading.add(chunk):
                    yield each
            except BaseException:
                if hasattr(chunks, "aclose"):
                    with bounded.active():
                        await chunks.aclose()
                raise
    except BaseException as error:
        reading.fail(error)
        await bounded.aclose(error=error)
        raise
    else:
        await bounded.aclose(reading.value())
    finally:
        for each in reading.held:
            yield each


class _Reading:
    """A stream's chunks on their way to its reader."""

    def __init__(self, bounded: Bounded) -> None:
        self._graphs = bounded.graphs if _is_graph(bounded) else None
        self._has_thread = bounded.saver is not None
        self._chunks: list[Any] = []
        self.held: list[Any] = []
        """Shown once the run has paused: a reader who sees the question leaves, asks or resumes at once."""

    def add(self, chunk: Any) -> list[Any]:
        """Returns what the reader gets now."""
        if self._graphs is None:
            self._chunks.append(chunk)
        self.held.append(chunk)
        if self._has_thread and self._graphs and self._graphs[-1].is_pausing():
            return []
        shown, self.held = self.held, []
        return shown

    def fail(self, error: BaseException) -> None:
        if not isinstance(error, Exception):  # a cancellation must not wait for the reader
            self.held.clear()

    def value(self) -> Any:
        """The result that the stream adds up to. A graph's is its last state."""
        if self._graphs:
            return self._graphs[-1].state
        last = self._chunks[-1] if self._chunks else None
        if isinstance(last, dict) and last.keys() >= {"event", "run_id", "data"}:
            return last["data"].get("output")
        return whole(self._chunks) if self._chunks else None
