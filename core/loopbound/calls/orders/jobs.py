"""Work that goes on after its request: a batch, a video or a hosted session.

A job is charged its hold when it is ordered, and a note in the store says which charge that was. So any run
on that store, in any process, can put the real cost in its place when it reads the job.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from loopbound.calls import retry_queue
from loopbound.calls.late_usage import Estimated
from loopbound.prices.quotes import quote
from loopbound.state.effects import Routine, in_store
from loopbound.state.run import RunState
from loopbound.stores.ledger import CallRecord, Ledger, StoreError
from loopbound.values.amounts import UNITS_PER_USD, ZERO, Amounts, dollars, to_units, to_usd
from loopbound.values.newest import Newest
from loopbound.values.orders import Item, News, Spent
from loopbound.values.outcome import Stop
from loopbound.values.price import Price

CENT = UNITS_PER_USD // 100
_KEY = "job:{}"


class Charge(NamedTuple):
    hold_id: str
    amounts: Amounts
    since: Spent = Spent()
    """For a session: it pays for what is spent beyond this, up to where the next charge begins."""


class Session(NamedTuple):
    ceiling: int | None = None
    """In cents, as is `covered`."""
    is_ours: bool = False
    """loopbound chose the ceiling."""
    covered: int = 0
    """How far its spend is charged for."""
    at_rest: Spent = Spent()
    """What it had spent when it last came to rest."""
    is_awake: bool = True


class Job(BaseModel):
    """The note in the store. An uploaded file of requests has one too, with only `items` and `unbounded`."""

    model_config = ConfigDict(defer_build=True)

    charges: list[Charge] = []
    host: str = ""
    prices: dict[str, Price | str] = {}
    """Those of the budget that ordered it."""
    pieces: int = 1
    upload: str = ""
    session: Session | None = None
    items: Sequence[Item] = ()
    unbounded: str | None = None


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
    revised: list[tuple[str, CallRecord]] = []
    before: Job | None = None

    def change(job: Job | None) -> Job | None:
        nonlocal before
        before, revised[:] = job, []
        if job and job.session:
            return _after_reading_session(job, job.session, news, revised)
        if job and job.charges and news.state == "ended" and (cost := _cost(job, news)):
            revised.append((job.charges[0].hold_id, CallRecord(cost)))
            return None
        return None if news.results_in else job

    try:
        yield in_store(run, _change, run.ledger, name, change)
    except StoreError:
        return
    ordered = ordered_here.get(name)
    if before and news.results_in:  # reading that file is what will settle it
        yield from keep(run, news.results_in, lambda _: before)
        if ordered:
            ordered_here.put(news.results_in, ordered)
    for hold_id, record in revised:
        yield from _revise(run, ordered, hold_id, record)
    if before and before.upload and news.items:
        yield from keep(run, before.upload, lambda _: None)
    if news.results_in or (news.state == "ended" and revised):
        ordered_here.pop(name, None)
    if before and before.session and news.spent:
        _stop_if_cut_short(run, before.session, news.spent)


def _revise(run: RunState, ordered: _Ordered | None, hold_id: str, record: CallRecord) -> Routine[None]:
    if estimated := ordered and ordered.estimates.get(hold_id):
        yield from estimated.replace(record)
        estimated.record, estimated.likely = record, record.amounts
        return
    try:
        yield in_store(run, run.ledger.revise, hold_id, record)
    except StoreError:
        retry_queue.retry(run.ledger, partial(run.ledger.revise, hold_id, record))


def _cost(job: Job, news: News) -> Amounts | None:
    """What a batch or a video that has ended cost. None if that cannot be told."""
    cost = held = job.charges[0].amounts
    if news.items:
        cost, unpriced, _ = quote(news.items, job.host, job.prices)
        if unpriced and held.usd:
            return None
    elif news.delivered is not None:
        cost = Amounts._make(each * min(news.delivered, job.pieces) // job.pieces for each in held)
    return cost._replace(
        model_calls=held.model_calls, usd=cost.usd if news.usd is None else to_units(news.usd)
    )


def _after_reading_session(
    job: Job, session: Session, news: News, revised: list[tuple[str, CallRecord]]
) -> Job | None:
    """While it works it is charged up to its ceiling, and at rest what it has spent."""
    spent, has_ended = news.spent, news.state == "ended"
    if spent is None or (news.state == "resting" and spent == session.at_rest):
        return job  # a session that has just been sent more may not have begun on it
    is_working = news.state == "working"
    covered = spent._replace(cents=max(spent.cents, session.ceiling or 0)) if is_working else spent
    ends, charges = [*(each.since for each in job.charges[1:]), covered], []
    for charge, end in zip(job.charges, ends, strict=True):
        cents, taken, given = (
            max(min(pair) - since, 0) for since, *pair in zip(charge.since, end, covered, strict=True)
        )
        amounts = ZERO._replace(model_calls=1, usd=cents * CENT).plus(
            Amounts(0, 0, taken, given, taken + given)
        )
        is_open = is_working or (charge is job.charges[-1] and not has_ended)
        if amounts != charge.amounts or not is_open:
            revised.append((charge.hold_id, CallRecord(amounts, estimated=is_open)))
        if is_open:
            since = charge.since if is_working else Spent._make(map(min, charge.since, spent))
            charges.append(Charge(charge.hold_id, amounts, since))
    session = session._replace(covered=covered.cents, is_awake=is_working)
    session = session if is_working else session._replace(at_rest=spent)
    return job.model_copy(update={"charges": charges, "session": session}) if charges else None


def _stop_if_cut_short(run: RunState, session: Session, spent: Spent) -> None:
    """Its work is not whole, so the run must not look finished."""
    if session.is_ours and session.is_awake and session.ceiling and spent.cents >= session.ceiling:
        ceiling = to_usd(session.ceiling * CENT)
        detail = (
            f"Stopped because a hosted session reached its ceiling of {dollars(ceiling)}, which is half of "
            "what was left. Raise the money bound, or give the session a ceiling of its own that fits."
        )
        if not run.outcome:
            run.stop(Stop(bound="usd", limit=ceiling, used=to_usd(spent.cents * CENT), detail=detail))
