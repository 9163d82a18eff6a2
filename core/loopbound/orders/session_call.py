"""A request that creates a hosted session, changes its ceiling, or wakes it.

Each is held for what the session can still spend: its ceiling, less what is charged for it already.
"""

from loopbound.calls.sizing.room import Need, Room
from loopbound.calls.take_hold import take_hold
from loopbound.dialects.orders.request import OrderRequest
from loopbound.orders import jobs
from loopbound.orders.call import ONE_CALL, OrderCall
from loopbound.orders.notes import CENT, Charge, Job, Session
from loopbound.prices.quotes import Quote
from loopbound.state.effects import Routine
from loopbound.state.scope import Scope
from loopbound.stores.ledger import CallRecord
from loopbound.values.amounts import Amounts
from loopbound.values.orders import Ceiling, Spent

_MOST_CENTS = 9 * 10**8


class SessionCall(OrderCall):
    _session: Session | None = None
    """The session as it will be once this request is answered, if loopbound can follow it."""

    def __init__(self, scope: Scope, request: OrderRequest, asked: Ceiling) -> None:
        super().__init__(scope, request)
        self._asked, self.job = asked, asked.session

    def hold_worst_case(self) -> Routine[Quote]:
        name, own, write = self._asked
        job = (yield from jobs.recall(self.run, name)) if name else None
        yield from take_hold(self, Need(lambda _: ONE_CALL))  # to learn whether any money bound is in force
        is_limited, session = bool(self.hold.limited_in("usd")), job.session if job else None
        self._session = (session or Session())._replace(ceiling=own, is_ours=False) if write else session
        can_lower = is_limited and not self.prompt.signed and write
        if not self._session or (is_limited and not (self._session.ceiling or can_lower)):
            return (yield from super().hold_worst_case())  # only a price for each request can bound it
        ceiling, covered = self._session.ceiling or (_MOST_CENTS if can_lower else 0), self._session.covered
        most = max(ceiling - covered, 0)
        room = yield from take_hold(
            self, Need(_cents, min(most, 1) if can_lower else most, most, _all_or_half)
        )
        self.given_order.body = None
        if can_lower and room.cap and room.cap < most:
            self._session = self._session._replace(ceiling=covered + room.cap, is_ours=True)
            self.given_order.body = can_lower(covered + room.cap)
        return Quote(self.hold.amounts)

    def name_of_unpriced(self) -> str:
        return "a session that was not given a ceiling in a run on this store"

    def charge(self, record: CallRecord) -> tuple[Amounts, bool]:
        held, session = self.hold.amounts, self._session
        is_covered = session and session.is_awake and not (held.usd or self._asked.write)
        return held, bool(session and not is_covered)

    def likely(self, charge: Amounts) -> Amounts:
        return ONE_CALL

    def noted(self, charge: Charge, job: Job | None) -> Job:
        session = self._session
        assert session
        if self._asked.session and job and job.session:
            since, earlier = job.session.at_rest._replace(cents=job.session.covered), job.charges
            session = job.session._replace(ceiling=session.ceiling, is_ours=session.is_ours)
        else:  # what a session spent before loopbound knew of it is not this run's
            since, earlier = (self._asked.session and self.news.spent) or Spent(), []
            session = session._replace(at_rest=since)
        session = session._replace(covered=max(since.cents, session.ceiling or 0), is_awake=True)
        return Job(charges=[*earlier, charge._replace(since=since)], session=session)


def _cents(cents: int) -> Amounts:
    return Amounts(model_calls=1, usd=cents * CENT)


def _all_or_half(room: Room) -> tuple[int, int]:
    """The caller's ceiling if it fits, and else half of the free room, so that other work can follow."""
    if room.end.cap == room.need.most:
        return room.need.most, room.need.most
    return 1, room.part(0.5, 0.5)


def call_for(scope: Scope, request: OrderRequest) -> OrderCall:
    asked = request.order.ceiling
    return SessionCall(scope, request, asked) if asked else OrderCall(scope, request)
