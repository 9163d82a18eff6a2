"""What the runs that are going on now have used, and are doing."""

from collections import defaultdict
from decimal import Decimal

from loopbound.reports.records import RunRecord, StepRecord, run_record, step_records
from loopbound.stores.backend import FoundRun, FoundStep
from loopbound.stores.text import readable
from loopbound.values.base import Report


class LiveRecord(Report):
    """An outermost run that is running, together with the runs inside it."""

    run: RunRecord
    """The outermost run's record."""
    limits: dict[str, Decimal]
    """Its bounds, with what has been granted since it started."""
    calls: list[StepRecord]
    """Those in flight, oldest first. Each one's `usage` is its hold and its time so far."""
    waiting: list[str]
    """What it is waiting for. This can be a few seconds old."""


def live_records(running: list[FoundRun], open_calls: list[FoundStep]) -> list[LiveRecord]:
    top_of = {found.run.start.run_id: found.run.start.root_id for found in running}
    calls, waits = defaultdict(list), defaultdict(set)
    for call in open_calls:
        calls[top_of.get(call.run_id)].append(call)
    for found in running:
        if found.run.waiting:
            waits[found.run.start.root_id].add(readable(found.run.waiting))
    records = []
    for found in running:
        if found.run.start.parent_id is None:
            run = run_record(found)
            doing, waiting = step_records(calls[run.run_id]), sorted(waits[run.run_id])
            records.append(LiveRecord(run=run, limits=run._limits_now(), calls=doing, waiting=waiting))
    return records
