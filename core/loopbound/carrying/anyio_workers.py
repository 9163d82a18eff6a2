"""Let an aborted run leave AnyIO's worker behind. From 4.17, a cancelled task waits for it to finish."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from loopbound.patching.optional import find, when_imported
from loopbound.patching.registry import patch
from loopbound.state.scope import current

_BACKEND = "anyio._backends._asyncio"
_LOOK_EVERY = 0.02


def install() -> None:
    when_imported(_BACKEND, _patch)


def _patch() -> None:
    if hasattr(pool := find(f"{_BACKEND}:WorkerThreadPool"), "submit"):
        patch(pool, "submit", _submit)


def _submit(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    job = original(*args, **kwargs)
    if not ((scope := current()) and (task := asyncio.current_task())):
        return job
    run, loop = scope.run, task.get_loop()

    def interrupt() -> None:
        with suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(_leave_once_cancelled, job, task)

    run.on_abort(interrupt)
    job.add_done_callback(lambda _: run.on_abort(interrupt, wanted=False))
    return job


def _leave_once_cancelled(job: "asyncio.Future[Any]", task: "asyncio.Task[Any]") -> None:
    """Any sooner, and the task would get a cancellation that nobody had sent it."""
    if task.cancelling():
        job.cancel()
    elif not job.done():
        task.get_loop().call_later(_LOOK_EVERY, _leave_once_cancelled, job, task)
