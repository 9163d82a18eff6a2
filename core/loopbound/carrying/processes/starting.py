"""A process is in the run that started it, and its `multiprocessing` queues can free it as a thread's do."""

import os
import sys
from collections.abc import Callable
from typing import Any

from loopbound.carrying.queues import Origin, is_anothers
from loopbound.patching.optional import when_imported
from loopbound.patching.registry import patch
from loopbound.state.scope import SCOPE, Scope, call_within, current, to_carry

Function = Callable[..., Any]
_PROCESS, _QUEUES = "multiprocessing.process", "multiprocessing.queues"
_install_in_child: Callable[[], object]
_has_children = False


def install(install_in_child: Callable[[], object]) -> None:
    """`install_in_child` puts all of loopbound's patches in, which a spawned process lacks."""
    global _install_in_child
    _install_in_child = install_in_child
    when_imported(_PROCESS, _processes)
    when_imported(_QUEUES, _queues)
    if hasattr(os, "fork"):
        patch(os, "fork", _fork)


def _processes() -> None:
    patch(sys.modules[_PROCESS].BaseProcess, "start", _start)


def _queues() -> None:
    for name in ("Queue", "JoinableQueue", "SimpleQueue"):
        patch(getattr(sys.modules[_QUEUES], name), "put", _put)


def for_another_process(scope: Scope, fn: Function) -> Function:
    from loopbound.carrying.processes.jobs import Job  # here, since few programs need all that it imports

    return Job(scope, fn, _install_in_child)


def _start(original: Function, process: Any) -> Any:
    global _has_children
    if not (scope := to_carry()):
        return original(process)
    fields, _has_children = vars(process), True
    own = {"run": fields["run"]} if "run" in fields else {}
    fields["run"] = for_another_process(scope, own.get("run") or _Run(process))
    try:
        return call_within(None, original, process)
    finally:
        del fields["run"]
        fields.update(own, _loopbound_run=scope.run)


class _Run:
    """A process's own `run`. A bound method would be looked up by name again in a spawned child."""

    def __init__(self, process: Any) -> None:
        self._process = process

    def __call__(self) -> None:
        type(self._process).run(self._process)


def _fork(original: Callable[[], int]) -> int:
    if not (scope := to_carry()):
        return original()
    job = for_another_process(scope, current)
    if not (pid := original()):
        SCOPE.set(job())
    return pid


def _put(original: Function, queue: Any, obj: object, *args: Any, **kwargs: Any) -> Any:
    is_plain = _has_children and type(queue).__module__ == _QUEUES  # a subclass may look at its items
    return original(queue, _Letter(obj) if is_plain else obj, *args, **kwargs)


class _Letter:
    """An item with where it comes from. It is unpickled as the item alone."""

    def __init__(self, item: object) -> None:
        self._contents = item, Origin.of(current())

    def __reduce__(self) -> tuple[Any, ...]:
        return _open_letter, self._contents


def _open_letter(item: object, origin: Origin) -> object:
    scope = current()
    if (
        scope
        and origin.root_id != scope.run.chain[-1].id
        and catch_up(scope)
        and is_anothers(origin, scope.run)
    ):
        SCOPE.set(None)
    return item


def catch_up(scope: Scope) -> bool:
    """If the run is a mirror, learn whether it has ended. Returns whether it is one."""
    if mirror := getattr(scope.run.chain[-1].store, "mirror", None):
        mirror.sync()
    return bool(mirror)
