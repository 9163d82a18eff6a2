"""Find the tasks that wait for a future, which asyncio shows only through the future's callbacks."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from contextvars import Context
from functools import partial
from types import FunctionType
from typing import Any

_FURTHEST = 300


def waiting_for(awaited: "asyncio.Future[Any]") -> "Iterator[tuple[asyncio.Task[Any], Context]]":
    """Those that wait directly, or through `gather`, `wait` and their like, the nearest first.

    Each comes with the context of the callback that leads to it. For a wake-up, that is the task's own.
    """
    futures = [awaited]
    for future in futures:
        for callback, context in getattr(future, "_callbacks", None) or ():
            owner = getattr(callback, "__self__", None)
            near = [owner, getattr(owner, "_parent_task", None)]
            near += callback.args if isinstance(callback, partial) else ()
            for cell in callback.__closure__ or () if isinstance(callback, FunctionType) else ():
                with suppress(ValueError):  # its variable has not been set yet
                    near.append(cell.cell_contents)
            for each in near:
                if isinstance(each, asyncio.Future) and each not in futures and len(futures) < _FURTHEST:
                    futures.append(each)
                    if isinstance(each, asyncio.Task):
                        yield each, context
