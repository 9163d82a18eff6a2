"""Which thread and task is running, and threads of loopbound's own."""

import asyncio
import threading
from collections.abc import Callable
from contextvars import Context

Caller = tuple[int, int]
"""A thread's id, and a task's or 0."""

running_loop: Callable[[], asyncio.AbstractEventLoop | None] = asyncio._get_running_loop


def caller() -> Caller:
    task = asyncio.current_task(loop) if (loop := running_loop()) else None
    return threading.get_ident(), id(task) if task else 0


def spawn(job: Callable[[], object], name: str) -> threading.Thread:
    """Start `job` outside any run. Hold no lock meanwhile: under gevent, starting a thread runs it."""
    thread = threading.Thread(target=Context().run, args=(job,), name=f"loopbound-{name}", daemon=True)
    thread.start()
    return thread
