"""A streamed call under a budget: what its reader sees, and when."""

from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing
from functools import partial
from typing import Any

from loopbound_langgraph._ending import Ending
from loopbound_langgraph._invocation import Bounded

_END: Any = object()


def _steps(bounded: Bounded, work: Callable[[], Any]) -> Generator[Any, None, None]:
    chunks = iter(work())
    try:
        while (chunk := bounded.within_deadline(partial(next, chunks, _END))) is not _END:
            yield chunk
    except GeneratorExit:
        getattr(chunks, "close", tuple)()
        raise


def stream(bounded: Bounded, work: Callable[[], Any]) -> Generator[Any, None, None]:
    try:
        with closing(bounded.stream(_steps(bounded, work))) as chunks:
            for chunk in chunks:
                yield from bounded.show(chunk)
    except Exception as error:
        yield from bounded.held
        yield from Ending(bounded, error).stream()
    else:
        yield from bounded.held


async def astream(bounded: Bounded, work: Callable[[], Any]) -> AsyncGenerator[Any, None]:
    try:
        async with aclosing(bounded.astream(work)) as chunks:
            async for chunk in chunks:
                for each in bounded.show(chunk):
                    yield each
    except Exception as error:
        for each in bounded.held:
            yield each
        async for each in Ending(bounded, error).astream():
            yield each
    else:
        for each in bounded.held:
            yield each
