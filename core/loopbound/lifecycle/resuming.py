"""A run that resumes takes the unnamed runs around it along.

A server opens a new run for each request, so the one that paused with a framework's run would otherwise
stay paused for ever, and its counts would start afresh.
"""

import itertools
from weakref import WeakSet

from loopbound.calls.actions import store_failed
from loopbound.calls.grants import grant
from loopbound.lifecycle.opening import carry_on
from loopbound.lifecycle.record import write_start
from loopbound.state import events, report
from loopbound.state.effects import Routine, in_store
from loopbound.state.run import RunState
from loopbound.stores.ledger import RunEnd, RunFinished, StoreError
from loopbound.stores.stored_run import RESUME
from loopbound.values.decision import Decision
from loopbound.values.outcome import Status

unnamed: WeakSet[RunState] = WeakSet()
"""The runs that neither a `run_id` nor a framework will resume."""


def _key(run: RunState, depth: int) -> str:
    return f"{RESUME}above:{depth}:{run.id}"


def note_those_above(run: RunState) -> Routine[None]:
    """For a run that has paused."""
    try:
        for depth, above in enumerate(_unnamed_above(run)):
            yield in_store(run, above.store.update, _key(run, depth), lambda *_, run_id=above.id: run_id)
    except StoreError as error:
        store_failed(run, error)


def resume_those_above(run: RunState, decision: Decision | None) -> Routine[list[RunState]]:
    """Before `run` opens: each unnamed run above it becomes the one that it paused in. Returns those."""
    around, resumed = dict(enumerate(_unnamed_above(run))), []
    try:
        for depth in itertools.count():
            above = around.get(depth)
            store = (above or run).store
            if not (earlier := (yield in_store(run, store.get, _key(run, depth)))[0]):
                break
            yield in_store(run, store.compare_and_set, _key(run, depth), earlier, None)
            if any(each.id == earlier for each in run.chain):
                continue
            if above and above.once("resumed") and (yield from _become(above, earlier, decision)):
                resumed.append(above)
                continue
            end = RunEnd(earlier, Status.COMPLETE.value, None, 0, True, amends=True)
            yield in_store(run, store.close_run, end)  # its work goes on without it
    except StoreError as error:
        store_failed(run, error)
    return resumed


def _unnamed_above(run: RunState) -> list[RunState]:
    return [each for each in reversed(run.chain[1:]) if each in unnamed and not each.outcome]


def _become(run: RunState, earlier: str, decision: Decision | None) -> Routine[bool]:
    """What the run has done so far keeps a record of its own, and is taken off the earlier run's bounds."""
    if run.postponed:
        yield from run.postponed()
    so_far, used = report.outcome(run, Status.COMPLETE), run.tally.spent.plus(run.tally.held())._asdict()
    run.id = earlier
    try:
        saved = yield from write_start(run)
    except RunFinished:
        run.id = so_far.run_id
        return False
    end = RunEnd(so_far.run_id, so_far.status.value, None, so_far.usage.seconds, so_far.hard)
    yield in_store(run, run.store.close_run, end)
    events.emit(run, "run_ended", run_id=so_far.run_id, outcome=so_far)
    run.tally.by_label.clear()
    yield from carry_on(run, saved, decision)
    yield from grant(run, {field: -used[field] for field in run.bounds.base if used.get(field)})
    return True
