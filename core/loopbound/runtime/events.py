"""Deliver events to listeners. A listener's fault never reaches the run."""

import asyncio
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable, Iterable
from contextvars import Context
from typing import Any

from loopbound.runtime.scope import call_within, running_loop
from loopbound.values.events import Event

Listener = Callable[[Event], Any]

log = logging.getLogger("loopbound")
log.addHandler(logging.NullHandler())

everywhere: list[Listener] = []
"""Listeners that hear every run of this process."""

_tasks: set[asyncio.Task[None]] = set()


def deliver(listeners: Iterable[Listener], event: Event) -> None:
    for listener in listeners:
        try:
            pending = call_within(None, listener, event)
        except Exception:
            log.exception("An on_event listener failed on %s.", event.kind)
            continue
        if inspect.isawaitable(pending):
            _schedule(pending, event)


def _schedule(pending: Awaitable[Any], event: Event) -> None:
    async def finish() -> None:
        try:
            await pending
        except Exception:
            log.exception("An on_event listener failed on %s.", event.kind)

    if loop := running_loop():
        task = loop.create_task(finish(), context=Context())
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)
    else:
        thread = threading.Thread(target=Context().run, args=(asyncio.run, finish()), daemon=True)
        thread.start()
        thread.join(1)


class Flush:
    """An effect: give async listeners a moment, since the loop may close right after the run."""

    def do(self) -> None:
        return None

    async def ado(self) -> None:
        loop = asyncio.get_running_loop()
        if mine := {task for task in _tasks.copy() if task.get_loop() is loop} - {asyncio.current_task()}:
            await asyncio.wait(mine, timeout=0.2)
