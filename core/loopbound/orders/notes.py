"""The note that the store keeps of a job, and what reading the job makes of its charges."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from loopbound.prices.quotes import quote
from loopbound.stores.ledger import CallRecord
from loopbound.values.amounts import UNITS_PER_USD, Amounts, to_units
from loopbound.values.orders import Item, News, Spent
from loopbound.values.price import Price

CENT = UNITS_PER_USD // 100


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
    """An uploaded file of requests has such a note too, with only `items` and `unbounded`."""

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


Revised = dict[str, CallRecord]
"""New figures for charges, by the ids of their holds."""


def after_reading(job: Job, news: News) -> tuple[Job | None, Revised]:
    """The note to keep, if any, and the charges to revise."""
    if job.session:
        return _after_reading_session(job, job.session, news)
    if job.charges and news.state == "ended" and (cost := _cost(job, news)):
        return None, {job.charges[0].hold_id: CallRecord(cost)}
    return job, {}


def _cost(job: Job, news: News) -> Amounts | None:
    """What a batch or a video that has ended cost. None if that cannot be told."""
    cost = held = job.charges[0].amounts
    if news.items:
        cost, unpriced, _ = quote(news.items, job.host, job.prices)
        if unpriced and held.usd:
            return None
    elif news.delivered is not None:
        cost = Amounts._make(each * min(news.delivered, job.pieces) // job.pieces for each in held)
    usd = cost.usd if news.usd is None else to_units(news.usd)
    return cost._replace(model_calls=held.model_calls, usd=usd)


def _after_reading_session(job: Job, session: Session, news: News) -> tuple[Job | None, Revised]:
    """While it works it is charged up to its ceiling, and at rest what it has spent."""
    spent, is_working = news.spent, news.state == "working"
    if spent is None or (news.state == "resting" and spent == session.at_rest):
        return job, {}  # a session that has just been sent more may not have begun on it
    covered = spent._replace(cents=max(spent.cents, session.ceiling or 0)) if is_working else spent
    ends, still_open, revised = [*(each.since for each in job.charges[1:]), covered], [], {}
    for charge, end in zip(job.charges, ends, strict=True):
        amounts = _between(charge.since, _lower(end, covered))
        # The last charge stays open at rest, since a message that is on its way may wake the session.
        is_open = is_working or (charge is job.charges[-1] and news.state != "ended")
        if amounts != charge.amounts or not is_open:
            revised[charge.hold_id] = CallRecord(amounts, estimated=is_open)
        if is_open:
            since = charge.since if is_working else _lower(charge.since, spent)
            still_open.append(Charge(charge.hold_id, amounts, since))
    at_rest = session.at_rest if is_working else spent
    session = session._replace(covered=covered.cents, at_rest=at_rest, is_awake=is_working)
    return Job(charges=still_open, session=session) if still_open else None, revised


def _lower(one: Spent, other: Spent) -> Spent:
    return Spent._make(map(min, one, other))


def _between(start: Spent, end: Spent) -> Amounts:
    cents, taken, given = (max(after - before, 0) for before, after in zip(start, end, strict=True))
    return Amounts(1, 0, taken, given, taken + given, cents * CENT)
