"""Note who starts each asyncio task. The run itself gets there in the task's copy of the context."""

import asyncio
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from loopbound.patching.optional import when_imported
from loopbound.patching.registry import patch
from loopbound.state.collector import is_collecting
from loopbound.state.lineage import LINEAGE, STARTING, Lineage, own_lineage
from loopbound.state.scope import current
from loopbound.state.threads import caller, running_loop


def install() -> None:
    patch(asyncio.BaseEventLoop, "create_task", _create_task)
    when_imported("uvloop", _uvloop)


def _uvloop() -> None:
    patch(sys.modules["uvloop"].Loop, "create_task", _create_task)


def _create_task(original: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    if is_collecting():
        return original(*args, **options)
    lineage = Lineage(_starter(), STARTING)
    if (context := options.get("context")) is not None:
        with suppress(RuntimeError):  # it is the context that is running
            context.run(LINEAGE.set, lineage)
            if not running_loop():
                context.run(current)  # which drops a run that was copied out of its block
    token = LINEAGE.set(lineage)
    try:
        task = original(*args, **options)
    finally:
        LINEAGE.reset(token)
    lineage.task = id(task)
    return task


def _starter() -> Lineage | None:
    thread, task = caller()
    if task or not running_loop():
        return own_lineage()
    # A callback. A server's may have the context of an earlier request, which has no part in this one.
    found = LINEAGE.get()
    return found if found and found.thread != thread else None
