"""Turn a coroutine that emits items into a stream."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any

Emit = Callable[[Any], None]


async def relay(work: Callable[[Emit], Coroutine[Any, Any, Any]]) -> AsyncGenerator[Any, None]:
    """Yield what `work` emits, then its result. A reader that leaves cancels it, and waits for its end.

    The work has its own task, so its context never reaches the reader.
    """
    queue: asyncio.Queue[Any] = asyncio.Queue()
    task = asyncio.create_task(work(queue.put_nowait))
    task.add_done_callback(queue.put_nowait)
    try:
        while (item := await queue.get()) is not task:
            yield item
    finally:
        if task.cancel():
            await asyncio.wait([task])
        if not task.cancelled():
            task.exception()  # a reader that has left is not told
    yield task.result()
