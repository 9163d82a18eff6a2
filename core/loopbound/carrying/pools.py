"""A pool's workers are in no run, since they outlast it. Each job brings its own."""

import inspect
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from loopbound.carrying.processes.starting import for_another_process
from loopbound.patching.optional import when_imported
from loopbound.patching.registry import patch
from loopbound.state.between_steps import call_leaving_no_run
from loopbound.state.lineage import LINEAGE, Lineage, own_lineage
from loopbound.state.refusal import JOB_THREAD, Halt
from loopbound.state.scope import call_within, current, to_carry
from loopbound.state.stand_in import is_relied_on, never_stood_in_for
from loopbound.values.outcome import BudgetExceeded

Function = Callable[..., Any]
_POOL = "multiprocessing.pool"
_PROCESS_EXECUTORS = ("concurrent.futures.process", "joblib.externals.loky.process_executor")
_TAKE_JOBS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")
_END: Any = object()


def install() -> None:
    patch(ThreadPoolExecutor, "__init__", _new_pool)
    patch(ThreadPoolExecutor, "submit", _submit)
    patch(Future, "add_done_callback", _add_callback)
    when_imported(_POOL, _multiprocessing)
    for module in _PROCESS_EXECUTORS:
        when_imported(module, _process_executors)


def _process_executors() -> None:
    for name in _PROCESS_EXECUTORS:
        if executor := getattr(sys.modules.get(name), "ProcessPoolExecutor", None):
            patch(executor, "__init__", _new_pool)
            patch(executor, "submit", _submit)


def _multiprocessing() -> None:
    pool = sys.modules[_POOL].Pool
    patch(pool, "__init__", _new_pool)
    for name in _TAKE_JOBS:
        patch(pool, name, _give_jobs)


def _new_pool(original: Function, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not current():
        return original(pool, *args, **kwargs)
    call = inspect.signature(original).bind(pool, *args, **kwargs)
    if callable(initializer := call.arguments.get("initializer")):
        call.arguments["initializer"] = partial(_initialize, _job_for(pool, initializer))
    return call_within(None, original, *call.args, **call.kwargs)


def _initialize(initializer: Function, *args: Any) -> None:
    """A pool replaces a worker whose initializer fails, again and again. The run has recorded its stop."""
    with suppress(BudgetExceeded):
        initializer(*args)


def _submit(original: Function, pool: Any, fn: Function, /, *args: Any, **kwargs: Any) -> Any:
    return call_within(None, original, pool, _job_for(pool, fn), *args, **kwargs)


def _add_callback(original: Function, future: Any, fn: Function) -> Any:
    """A pool's own thread calls it, and it may call a model or submit the next job."""
    return original(future, _as_job(fn) if current() else fn)


def _job_for(pool: object, fn: Function) -> Function:
    if isinstance(pool, ThreadPoolExecutor):
        return _as_job(partial(never_stood_in_for, fn) if is_relied_on(pool) else fn, keeps_halt=True)
    if isinstance(pool, getattr(sys.modules.get(_POOL), "ThreadPool", ())):
        return _as_job(fn)
    return for_another_process(scope, fn) if (scope := to_carry()) else fn


def _give_jobs(original: Function, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The pool's own threads call the callbacks, and read the input of `imap`."""
    call = inspect.signature(original).bind(pool, *args, **kwargs)
    given, scope = call.arguments, current()
    given["func"] = _job_for(pool, given["func"])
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
        token, in_job = LINEAGE.set(lineage.here()), JOB_THREAD.set(threading.get_ident())
        try:
            if scope:
                return call_within(scope, fn, *args, **kwargs)
            return call_leaving_no_run(fn, *args, **kwargs)
        except Halt as halt:
            if not (keeps_halt and scope and not scope.run.outcome):
                halt.soften()
            raise
        finally:
            JOB_THREAD.reset(in_job)
            LINEAGE.reset(token)

    return job
