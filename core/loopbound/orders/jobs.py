"""Work that goes on after its request: a batch, a video or a hosted session.

A job is charged its hold when it is ordered, and a note in the store says which charge that was. So any run
on that store, in any process, can put the real cost in its place when it reads the job.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from loopbound.calls.late_usage import Estimated
from loopbound.orders.notes import CENT, Job, Revised, Session, after_reading
from loopbound.state import retry_queue
from loopbound.state.effects import Routine, in_store
from loopbound.state.run import RunState
from loopbound.stores.ledger import CallRecord, Ledger, StoreError
from loopbound.values.amounts import dollars, to_usd
from loopbound.values.newest import Newest
from loopbound.values.orders import News, Spent
from loopbound.values.outcome import Stop

_KEY = "job:{}"


class _Ordered(NamedTuple):
    run: RunState
    estimates: dict[str, Estimated]


ordered_here: Newest[str, _Ordered] = Newest(1000)
"""This process's jobs by their ids, so that a read settles their runs' tallies too, even outside any run."""


def recall(run: RunState, name: str) -> Routine[Job | None]:
    text, _ = yield in_store(run, run.ledger.get, _KEY.format(name))
    return Job.model_validate_json(text) if text else None


def _change(ledger: Ledger, name: str, change: Callable[[Job | None], Job | None]) -> None:
    def as_text(old: str | None, clock: float) -> str | None:
        job = change(Job.model_validate_json(old) if old else None)
        return job.model_dump_json(exclude_defaults=True) if job else None

    ledger.update(_KEY.format(name), as_text)


def keep(run: RunState, name: str, change: Callable[[Job | None], Job | None]) -> Routine[None]:
    """Change a job's note. `change` may be called again, if another process changes the note too."""
    try:
        yield in_store(run, _change, run.ledger, name, change)
    except StoreError:
        retry_queue.retry(run.ledger, partial(_change, run.ledger, name, change))


def note_estimate(run: RunState, name: str, hold_id: str, estimated: Estimated) -> None:
    earlier = ordered_here.get(name)
    is_same = earlier is not None and earlier.run.ledger is run.ledger
    ordered_here.put(
        name, _Ordered(run, (earlier.estimates if earlier and is_same else {}) | {hold_id: estimated})
    )


def reader_of(name: str, run: RunState | None) -> Routine[RunState | None]:
    """The run through whose store a read of this job can settle it. None if nothing is owed for it."""
    if ordered := ordered_here.get(name):
        return ordered.run
    with suppress(StoreError):  # the estimate stays, and a later read replaces it
        if run and (job := (yield from recall(run, name))) and job.charges:
            return run
    return None


def settle(run: RunState, name: str, news: News) -> Routine[None]:
    """Put what a reply says in place of the job's charges."""
    if not (news.state == "ended" or news.results_in or news.spent):
        return
    before: Job | None = None
    revised: Revised = {}

    def change(job: Job | None) -> Job | None:
        nonlocal before, revised
        before, (kept, revised) = job, after_reading(job, news) if job else (None, {})
        return None if news.results_in else kept

    try:
        yield in_store(run, _change, run.ledger, name, change)
    except StoreError:
        return
    ordered = ordered_here.get(name)
    if news.results_in or (news.state == "ended" and revised):
        ordered_here.pop(name, None)
    if not before:
        return
    if news.results_in:  # reading that file is what will settle it
        yield from keep(run, news.results_in, lambda _: before)
        if ordered:
            ordered_here.put(news.results_in, ordered)
    for hold_id, record in revised.items():
        yield from _revise(run, ordered, hold_id, record)
    if before.upload and news.items:
        yield from keep(run, before.upload, lambda _: None)
    if ordered and before.session and news.spent:
        _stop_if_cut_short(ordered.run, before.session, news.spent)


def _revise(run: RunState, ordered: _Ordered | None, hold_id: str, record: CallRecord) -> Routine[None]:
    if estimated := ordered and ordered.estimates.get(hold_id):
        yield from estimated.replace(record)
        estimated.record, estimated.likely = record, record.amounts
        return
    try:
        yield in_store(run, run.ledger.revise, hold_id, record)
    except StoreError:
        retry_queue.retry(run.ledger, partial(run.ledger.revise, hold_id, record))


def _stop_if_cut_short(run: RunState, session: Session, spent: Spent) -> None:
    """Its work is not whole, so the run that set it to work must not look finished."""
    if session.is_ours and session.is_awake and session.ceiling and spent.cents >= session.ceiling:
        ceiling = to_usd(session.ceiling * CENT)
        detail = (
            f"Stopped because a hosted session reached its ceiling of {dollars(ceiling)}, which is half of "
            "what was left. Raise the money bound, or give the session a ceiling of its own that fits."
        )
        if not run.outcome:
            run.stop(Stop(bound="usd", limit=ceiling, used=to_usd(spent.cents * CENT), detail=detail))
