"""A run's record in the store: its start, its end, and what its leftover work changes afterwards."""

import json
import os
from functools import partial

from loopbound.calls.actions import store_failed
from loopbound.lifecycle.watchdog import watchdog
from loopbound.state import events, report, retry_queue
from loopbound.state.bounds import as_figure
from loopbound.state.effects import Routine, in_store
from loopbound.state.run import RunState
from loopbound.state.saved import dump
from loopbound.stores.ledger import RunEnd, RunStart, SavedRun, StoreError
from loopbound.values.outcome import Outcome, Status


def write_start(run: RunState) -> Routine[SavedRun]:
    """A store that fails stops the run and raises nothing. A finished run's id raises."""
    above, ledger = run.stored_chain[1:], run.store
    root_id, parent_id = (above[-1].id, above[0].id) if above else (run.id, None)
    limits = {field: str(as_figure(field, units)) for field, units in run.bounds.base.items()}
    start = RunStart(run.id, root_id, parent_id, run.budget.name, run.task, run.tenant, limits, run.seed)
    try:
        saved: SavedRun = yield in_store(run, _open, run, start)
    except StoreError as error:
        if not store_failed(run, error):
            retry_queue.retry(ledger, partial(ledger.open_run, start))
            run.start_record = run.start_record or "queued"
        return SavedRun()
    return saved


def _open(run: RunState, start: RunStart) -> SavedRun:
    saved = run.store.open_run(start)
    run.start_record = "written"  # noted here, since a cancelled task never gets the result
    return saved


def write_end(run: RunState, outcome: Outcome) -> Routine[None]:
    ledger, amend = run.store, partial(_amend, run)
    run.end(outcome, amend)
    if os.getpid() != run.pid:  # a forked child is leaving the block, and the run is still its parent's
        return
    with run.tree.lock:
        memory = dump(run) if outcome.status is Status.PAUSED else None
    end = _end_of(outcome)._replace(memory=memory)
    try:
        if run.start_record == "written" and not (outcome.stop and outcome.stop.bound == "store"):
            saved: SavedRun = yield in_store(run, ledger.close_run, end)
            run.end(_with_other_processes(run.outcome or outcome, saved), partial(_amend, run, saved))
        elif run.start_record:
            retry_queue.retry(ledger, partial(ledger.close_run, end))
    except StoreError as error:
        retry_queue.retry(ledger, partial(ledger.close_run, end))
        text = f"The end of the run is not recorded yet, because the store failed: {error}"
        events.warn(run, "store:close", text)
        run.end(outcome.model_copy(update={"warnings": tuple(run.tally.warnings.values())}), amend)
    finally:
        watchdog.forget_if_over(run)


def _amend(run: RunState, saved: SavedRun | None = None) -> None:
    """A stream or a task that outlives its run can still spend, reach a bound, or lose its usage."""
    if run.tally.holds:
        watchdog.watch(run)
    with run.tree.lock:
        before, ledger, changes = run.outcome, run.store, report.accounting(run)
        assert before
        changes["usage"] = changes["usage"].model_copy(update={"seconds": before.usage.seconds})
        if reason := run.stopping.reason if before.status is Status.COMPLETE else None:
            status = Status.INCOMPLETE if reason.status is Status.PAUSED else reason.status
            changes |= {"status": status, "stop": reason.stop, "value": None, "partial": before.value}
        after = _with_other_processes(before.model_copy(update=changes), saved)
        run.end(after, partial(_amend, run, saved))
    if not reason and before.hard == after.hard:  # the store has each charge already
        return
    write = partial(ledger.close_run, _end_of(after)._replace(amends=True))
    try:
        write()
    except StoreError:
        retry_queue.retry(ledger, write)


def _end_of(outcome: Outcome) -> RunEnd:
    status, seconds = outcome.status.value, outcome.usage.seconds
    end = RunEnd(outcome.run_id, status, outcome.stop, seconds, outcome.hard, warnings=outcome.warnings)
    found = outcome.diagnosis
    return end._replace(diagnosis=json.dumps(found.model_dump(), default=str)) if found else end


def _with_other_processes(outcome: Outcome, saved: SavedRun | None) -> Outcome:
    """Another process, or work left from an earlier try, may have spent from the same run id."""
    usage = outcome.usage
    if not saved or saved.used.model_calls + saved.used.tool_calls <= usage.model_calls + usage.tool_calls:
        return outcome
    return outcome.model_copy(update={"usage": usage._of(saved.used, usage.seconds, saved.estimated)})
