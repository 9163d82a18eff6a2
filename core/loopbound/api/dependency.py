"""A block in a sync FastAPI dependency, which a worker thread enters in a copy of the request's context."""

import asyncio
from concurrent.futures import Future
from contextvars import Context
from types import FrameType

from loopbound.state.awaiters import waiting_for

_REMEDY = (
    "A run that is opened in this sync dependency would not reach the endpoint. "
    "Use an `async def` dependency with `async with`, or loopbound.asgi.BudgetMiddleware."
)


def request_of(frame: FrameType | None) -> tuple[asyncio.AbstractEventLoop, Context] | None:
    """If `frame` is AnyIO's worker, entering a block for a task: that task's loop and context."""
    if not (frame and frame.f_globals.get("__name__", "").startswith(("anyio.", "trio."))):
        return None
    if not isinstance(awaited := frame.f_locals.get("future"), asyncio.Future):
        raise RuntimeError(_REMEDY)
    found: Future[tuple[object, Context] | None] = Future()
    loop = awaited.get_loop()
    loop.call_soon_threadsafe(lambda: found.set_result(next(waiting_for(awaited), None)))
    if not (waiter := found.result()):
        raise RuntimeError(_REMEDY)
    return loop, waiter[1]
