"""Tell listeners and the log what happens in a run. A listener's fault never reaches the run."""

import asyncio
import inspect
import logging
import warnings
from collections.abc import Awaitable
from contextvars import Context
from typing import Any

from loopbound.state.run import Listener, RunState
from loopbound.state.scope import call_within
from loopbound.state.threads import running_loop, spawn
from loopbound.values.events import Event, EventKind
from loopbound.values.text import described, plain

log = logging.getLogger("loopbound")
log.addHandler(logging.NullHandler())

everywhere: list[Listener] = []
"""Listeners to every run of this process."""

_tasks: set[asyncio.Task[None]] = set()


def has_listeners(run: RunState) -> bool:
    return bool(run.listeners or everywhere)


def emit(run: RunState, kind: EventKind, **fields: Any) -> None:
    if not has_listeners(run):
        return
    parent_id = run.parent.id if run.parent else None
    fields.setdefault("run_id", run.id)
    deliver(run, Event(kind=kind, name=run.budget.name, parent_id=parent_id, tenant=run.tenant, **fields))


def deliver(run: RunState, event: Event) -> None:
    for listener in (*run.listeners, *everywhere):
        try:
            pending = call_within(None, listener, event)
        except Exception as error:
            log.error("An on_event listener failed on %s: %s", event.kind, described(error))
            continue
        if inspect.isawaitable(pending):
            _schedule(pending, event)


def warn(run: RunState, key: str, text: str, *, hard: bool = True, aloud: bool = False) -> None:
    """Add a warning, once for each key, to a run and those above it.

    `hard=False` clears their `hard`. `aloud` also gives a Python warning, for a mistake in the program.
    """
    with run.tree.lock:
        if key in run.tally.warnings:
            return
        for each in run.chain:
            each.tally.warnings.setdefault(key, text)
            if not hard:
                each.tally.hard = False
    log.warning("%s", plain(text), extra={"run_id": run.id})
    emit(run, "warning", subject=key.partition(":")[0], detail=text)
    run.note_late_change()
    if aloud:
        warnings.warn(text, stacklevel=2)


def announce_stop(run: RunState) -> None:
    """Tell of the run's stop, once."""
    if (reason := run.stopping.reason) and run.once("stopped"):
        stop, status = reason.stop, reason.status.value
        record = {"run_id": run.id, "budget": run.budget.name, "tenant": run.tenant, "status": status}
        record |= stop.model_dump(mode="json", exclude={"detail"})
        log.warning("Run %s: %s", plain(run.id), plain(stop.detail), extra=record)
        emit(run, "stopped", subject=stop.bound, detail=stop.detail, stop=stop)
        run.note_late_change()


def _schedule(pending: Awaitable[Any], event: Event) -> None:
    async def finish() -> None:
        try:
            await pending
        except Exception as error:
            log.error("An on_event listener failed on %s: %s", event.kind, described(error))

    if loop := running_loop():
        task = loop.create_task(finish(), context=Context())
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)
    else:
        spawn(lambda: asyncio.run(finish()), "listener").join(1)


class Flush:
    """An effect: give async listeners a moment, since the loop may close right after the run."""

    def do(self) -> None:
        return None

    async def ado(self) -> None:
        loop = asyncio.get_running_loop()
        if mine := {task for task in _tasks.copy() if task.get_loop() is loop} - {asyncio.current_task()}:
            await asyncio.wait(mine, timeout=0.2)
