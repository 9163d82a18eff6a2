"""A block in a sync FastAPI dependency, which a worker thread enters in a copy of the request's context."""

import asyncio
from concurrent.futures import Future
from contextvars import Context
from types import FrameType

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
    # The task's wake-up is a callback of the future that it awaits, and runs in the task's own context.
    callbacks: Future[list[tuple[object, Context]] | None] = Future()
    loop = awaited.get_loop()
    loop.call_soon_threadsafe(lambda: callbacks.set_result(getattr(awaited, "_callbacks", None)))
    for callback, context in callbacks.result() or ():
        if isinstance(getattr(callback, "__self__", None), asyncio.Task):
            return loop, context
    raise RuntimeError(_REMEDY)
