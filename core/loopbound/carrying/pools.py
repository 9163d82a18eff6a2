"""A pool's workers are in no run, since they outlast it. Each job brings its own."""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from loopbound.carrying.processes.starting import for_another_process
from loopbound.patching.optional import when_imported
from loopbound.patching.registry import patch
from loopbound.state.between_steps import call_leaving_no_run
from loopbound.state.lineage import LINEAGE, Lineage, own_lineage
from loopbound.state.refusal import Halt
from loopbound.state.scope import call_within, to_carry

Function = Callable[..., Any]
_POOL = "multiprocessing.pool"
_PROCESS_EXECUTORS = ("concurrent.futures.process", "joblib.externals.loky.process_executor")
_TAKE_JOBS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")
_END: Any = object()


def install() -> None:
    patch(ThreadPoolExecutor, "submit", _submit)
    when_imported(_POOL, _multiprocessing)
    for module in _PROCESS_EXECUTORS:
        when_imported(module, _process_executors)


def _process_executors() -> None:
    for name in _PROCESS_EXECUTORS:
        if executor := getattr(sys.modules.get(name), "ProcessPoolExecutor", None):
            patch(executor, "submit", _submit_to_a_process)


def _multiprocessing() -> None:
    pool = sys.modules[_POOL].Pool
    patch(pool, "__init__", _outside_any_run)
    for name in _TAKE_JOBS:
        patch(pool, name, _give_jobs)


def _submit(original: Function, pool: Any, fn: Function, /, *args: Any, **kwargs: Any) -> Any:
    return call_within(None, original, pool, _as_job(fn, keeps_halt=True), *args, **kwargs)


def _submit_to_a_process(original: Function, pool: Any, fn: Function, /, *args: Any, **kwargs: Any) -> Any:
    job = for_another_process(scope, fn) if (scope := to_carry()) else fn
    return call_within(None, original, pool, job, *args, **kwargs)


def _outside_any_run(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    return call_within(None, original, *args, **kwargs)


def _give_jobs(original: Function, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The pool's own threads call the callbacks, and read the input of `imap`."""
    call = inspect.signature(original).bind(pool, *args, **kwargs)
    given, scope = call.arguments, to_carry()
    if isinstance(pool, sys.modules[_POOL].ThreadPool):
        given["func"] = _as_job(given["func"])
    elif scope:
        given["func"] = for_another_process(scope, given["func"])
    if scope:
        given |= {name: _as_job(given[name]) for name in ("callback", "error_callback") if given.get(name)}
        if original.__name__.startswith("imap"):
            given["iterable"] = _read_with(_as_job(next), given["iterable"])
    result = original(*call.args, **call.kwargs)
    # Its jobs may outlive the run, and must still reach it. So the result keeps the run alive.
    if scope and inspect.isgenerator(result):
        return _read_with(_as_job(next), result)
    if scope and not isinstance(result, list):
        result._loopbound_run = scope.run
    return result


def _read_with(take_next: Function, iterable: Iterable[Any]) -> Iterator[Any]:
    items = iter(iterable)
    while (item := take_next(items, _END)) is not _END:
        yield item


def _as_job(fn: Function, *, keeps_halt: bool = False) -> Function:
    """`fn` for another thread: each call of it is in the current run, and leaves nothing on that thread.

    A future hands a `Halt` to its submitter. In other pools one would kill the worker, and hang the rest.
    """
    scope, lineage = to_carry(), Lineage(own_lineage())

    def job(*args: Any, **kwargs: Any) -> Any:
        token = LINEAGE.set(lineage.here())
        try:
            if scope:
                return call_within(scope, fn, *args, **kwargs)
            return call_leaving_no_run(fn, *args, **kwargs)
        except Halt as halt:
            if not (keeps_halt and scope and not scope.run.outcome):
                halt.soften()
            raise
        finally:
            LINEAGE.reset(token)

    return job
