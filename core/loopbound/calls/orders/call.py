"""An order as a call: it is held for what it asks for, and charged by what its reply says."""

from functools import partial

from loopbound.calls.charges import stops_if_unpriced
from loopbound.calls.late_usage import Estimated
from loopbound.calls.model_call import ModelCall
from loopbound.calls.orders import jobs
from loopbound.calls.orders.jobs import CENT, Charge, Job, Session
from loopbound.calls.sizing.room import Need, Room
from loopbound.calls.take_hold import take_hold
from loopbound.dialects.orders.request import OrderRequest
from loopbound.prices.quotes import Quote, quote
from loopbound.state import events
from loopbound.state.effects import Routine
from loopbound.state.refusal import refused
from loopbound.state.scope import Scope
from loopbound.stores.ledger import CallRecord
from loopbound.values.amounts import Amounts, to_units
from loopbound.values.orders import Ceiling, Item, Order, Spent
from loopbound.values.prompt import Tokens

_ONE_CALL = Amounts(model_calls=1)
_MOST_CENTS = 9 * 10**8
_PARTS = 1000
_LIKELY_OUTPUT, _BYTES_PER_TOKEN = 1000, 4


class OrderCall(ModelCall):
    _session: Session | None = None
    """The hosted session as it will be once this request is answered, if loopbound can follow it."""
    _job = ""

    def __init__(self, scope: Scope, request: OrderRequest) -> None:
        super().__init__(scope, request.prompt, request)
        self._order, self._news = request.order, request.listener.news
        self._request = request

    def rates_of(self, model: str) -> None:
        """Its items have their own prices."""

    def worst_case(self, input_tokens: int, cap: int) -> Amounts:
        return self._most

    def _quote(self, items: list[Item] | None = None) -> Quote:
        found = quote(items or self._order.items, self.prompt.host, self.run.bounds.prices)
        return found._replace(amounts=found.amounts._replace(model_calls=1))

    def take_hold(self) -> Routine[None]:
        order = self._order
        if order.upload and (file := (yield from jobs.recall(self.run, order.upload))) and file.items:
            order = self._order = order._replace(items=file.items, unbounded=file.unbounded)
        self._quoted = self._quote()
        if order.ceiling and (yield from self._hold_session(order.ceiling)):
            self._quoted = Quote(self.hold.amounts)
        else:
            yield from take_hold(self, _need(self._quoted.amounts, order))
        self._most = self.hold.amounts
        if not order.is_trial:
            self._check_bound()

    def _hold_session(self, asked: Ceiling) -> Routine[bool]:
        """Hold what the session can still spend. Returns False if nothing limits that, and something must."""
        job = (yield from jobs.recall(self.run, asked.session)) if asked.session else None
        session = job.session if job else None
        yield from take_hold(self, Need(lambda _: _ONE_CALL))
        is_limited = bool(self.hold.limited_in("usd"))
        if not (session or asked.write):
            return False
        ceiling, covered = (
            asked.cents if asked.write else session and session.ceiling,
            session.covered if session else 0,
        )
        self._session = (session or Session())._replace(ceiling=ceiling)
        can_lower = is_limited and asked.write and not self.prompt.signed
        if ceiling is None and not can_lower:
            return not is_limited
        most = max((ceiling or _MOST_CENTS) - covered, 0)
        least = min(most, 1) if can_lower else most
        room = yield from take_hold(self, Need(_cents, least, most, _all_or_half))
        if asked.write:
            is_lowered = (room.cap or 0) < most
            ceiling = covered + (room.cap or 0) if is_lowered else ceiling
            self._session = self._session._replace(ceiling=ceiling, is_ours=is_lowered)
            self._request.body = asked.write(ceiling) if is_lowered and ceiling else None
        return True

    def _check_bound(self) -> None:
        """Refuse it if it has no price and must have one. Say so if its hold is no true bound."""
        order, why = self._order, self._order.unbounded
        if self._quoted.is_open_ended:
            why = why or f'the tokens of "{self.name}" are known only afterwards'
        if (item := self._quoted.unpriced) and not order.needs_price:
            why = why or f'"{item.model}" has no known price'
        elif item:
            what = "" if item.unit is None else f'"{item.model}"'
            if order.upload and item.unit:
                what = "a batch whose file was not uploaded in a run on this store"
            elif order.ceiling:
                what = "a session that was not given a ceiling in a run on this store"
            if stops_if_unpriced(self, item.model, item.unit, what=what):
                raise refused(self.run)
        if why:
            events.warn(
                self.run, f"hard:{why}", f"A request had no true upper bound, because {why}.", hard=False
            )

    def settle(self, record: CallRecord | None, likely: Amounts | None = None) -> Routine[None]:
        """`record` says only how the request went: answered, turned down, or lost."""
        if not self.hold.is_open:
            return
        order, news = self._order, self._news
        was_turned_down = record is not None and record.error is not None and not record.estimated
        if order.is_trial and (news.is_free or (record and _says_nothing_of_a_model(record.error))):
            record = None
        if record is None or was_turned_down:
            return (yield from super().settle(record))
        if order.is_trial:
            self._check_bound()
        charge, is_estimate = self._charge(record)
        record = record._replace(amounts=charge, estimated=is_estimate)
        likely = self._likely(charge)
        estimated = Estimated(self.hold, record, likely)
        yield from super().settle(record, likely)
        self._job = (order.ceiling and order.ceiling.session) or news.job
        if self._job and order.is_job and is_estimate:
            jobs.note_estimate(self.run, self._job, self.hold.id, estimated)
            yield from jobs.keep(self.run, self._job, partial(self._noted, Charge(self.hold.id, charge)))
        yield from self.hear_more()

    def hear_more(self) -> Routine[None]:
        if self._job and self._order.is_job and self._request.listener.has_news():
            yield from jobs.settle(self.run, self._job, self._news)

    def _charge(self, record: CallRecord) -> tuple[Amounts, bool]:
        """The charge, and whether it is an estimate."""
        order, news, held, quoted = self._order, self._news, self.hold.amounts, self._quoted
        if order.ceiling:  # more for a session that is at work is covered already
            session = self._session
            return held, bool(session and (held.usd or order.ceiling.write or not session.is_awake))
        if order.is_job:
            return held, True
        charge, is_estimate = held, record.estimated or quoted.is_open_ended or bool(order.unbounded)
        if news.items and (quoted.unpriced or not self._quote(news.items).unpriced):
            charge, is_estimate = self._quote(news.items).amounts, news.is_guess
        if news.usd is not None:
            charge, is_estimate = charge._replace(usd=to_units(news.usd)), False
        return charge, is_estimate

    def _likely(self, charge: Amounts) -> Amounts:
        """A fair guess, which is what the default bounds count."""
        if self._order.ceiling:
            return _ONE_CALL
        if not self._order.items[0].in_batch:
            return charge
        items = [
            each._replace(
                tokens=Tokens(each.tokens.input // _BYTES_PER_TOKEN, min(each.tokens.output, _LIKELY_OUTPUT))
            )
            for each in self._order.items
            if each.tokens
        ]
        return self._quote(items).amounts

    def _noted(self, charge: Charge, job: Job | None) -> Job:
        order, session = self._order, self._session
        if not (session and order.ceiling):
            prices = self.run.bounds.prices
            return Job(
                charges=[charge],
                host=self.prompt.host,
                prices=prices,
                pieces=order.pieces,
                upload=order.upload,
            )
        if job and job.session and order.ceiling.session:
            since, earlier = job.session.at_rest._replace(cents=job.session.covered), job.charges
            session = job.session._replace(ceiling=session.ceiling, is_ours=session.is_ours)
        else:  # what a session spent before loopbound knew of it is not this run's
            since, earlier = (order.ceiling.session and self._news.spent) or Spent(), []
            session = session._replace(at_rest=since)
        session = session._replace(covered=max(since.cents, session.ceiling or 0), is_awake=True)
        return Job(charges=[*earlier, charge._replace(since=since)], session=session)


def _says_nothing_of_a_model(error: str | None) -> bool:
    """An application answers with these too, and no provider bills them."""
    return error is not None and error.startswith("HTTP 4") and error != "HTTP 429"


def _need(most: Amounts, order: Order) -> Need:
    if not order.is_elastic:
        return Need(lambda _: most)
    return Need(lambda parts: Amounts._make(-(-each * parts // _PARTS) for each in most), 1, _PARTS)


def _cents(cents: int) -> Amounts:
    return Amounts(model_calls=1, usd=cents * CENT)


def _all_or_half(room: Room) -> tuple[int, int]:
    """The caller's ceiling if it fits, and else half of the free room, so that other work can follow."""
    if room.end.cap == room.need.most:
        return room.need.most, room.need.most
    return 1, room.part(0.5, 0.5)
