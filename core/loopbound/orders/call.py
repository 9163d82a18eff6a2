"""An order as a call: it is held for what it asks for, and charged by what its reply says."""

from collections.abc import Iterable
from functools import partial

from loopbound.calls.charges import stops_if_unpriced
from loopbound.calls.late_usage import Estimated
from loopbound.calls.model_call import ModelCall
from loopbound.calls.sizing.room import Need
from loopbound.calls.take_hold import take_hold
from loopbound.dialects.orders.request import OrderRequest
from loopbound.orders import jobs
from loopbound.orders.notes import Charge, Job
from loopbound.prices.quotes import Quote, quote
from loopbound.state import events
from loopbound.state.effects import Routine
from loopbound.state.refusal import refused
from loopbound.state.scope import Scope
from loopbound.stores.ledger import CallRecord
from loopbound.values.amounts import Amounts, to_units
from loopbound.values.orders import Item, Order
from loopbound.values.prompt import Reply, Tokens

ONE_CALL = Amounts(model_calls=1)
_PARTS = 1000
_LIKELY_OUTPUT, _BYTES_PER_TOKEN = 1000, 4


class OrderCall(ModelCall):
    job = ""
    """The id of the job that it is for, once that is known."""

    def __init__(self, scope: Scope, request: OrderRequest) -> None:
        super().__init__(scope, request.prompt, request)
        self.given_order, self._order, self.news = request, request.order, request.listener.news

    def rates_of(self, model: str) -> None:
        """Its items have their own prices."""

    def worst_case(self, input_tokens: int, cap: int) -> Amounts:
        return self._most

    def _quote(self, items: Iterable[Item]) -> Quote:
        found = quote(items, self.prompt.host, self.run.bounds.prices)
        return found._replace(amounts=found.amounts._replace(model_calls=1))

    def take_hold(self) -> Routine[None]:
        self._quoted = yield from self.hold_worst_case()
        self._most = self.hold.amounts
        if not self._order.is_trial:
            self._check_bound()

    def hold_worst_case(self) -> Routine[Quote]:
        order = self._order
        if order.upload and (file := (yield from jobs.recall(self.run, order.upload))) and file.items:
            order = self._order = order._replace(items=file.items, unbounded=file.unbounded)
        quoted = self._quote(order.items)
        yield from take_hold(self, _need(quoted.amounts, order))
        return quoted

    def _check_bound(self) -> None:
        """Refuse it if it has no price and must have one. Say so if its hold is no true bound."""
        why, item = self._order.unbounded, self._quoted.unpriced
        if self._quoted.is_open_ended:
            why = why or f'the tokens of "{self.name}" are known only afterwards'
        if item and not self._order.needs_price:
            why = why or f'"{item.model}" has no known price'
        elif item and stops_if_unpriced(self, item.model, item.unit, what=self.name_of_unpriced()):
            raise refused(self.run)
        if why:
            text = f"A request had no true upper bound, because {why}."
            events.warn(self.run, f"hard:{why}", text, hard=False)

    def name_of_unpriced(self) -> str:
        item = self._quoted.unpriced
        if not (item and item.unit):
            return ""
        is_unseen = bool(self._order.upload)
        return (
            "a batch whose file was not uploaded in a run on this store" if is_unseen else f'"{item.model}"'
        )

    def on_reply(self, reply: Reply, output_tokens: int = 0) -> None:
        """The reply has only what its headers state: a proxy's cost, or Bedrock's count."""
        self.news.usd = self.news.usd or reply.usd
        if self._order.is_model_call and reply.tokens and reply.tokens.input:
            self.news.items, self.news.is_guess = [self._order.items[0]._replace(tokens=reply.tokens)], False

    def settle(self, record: CallRecord | None, likely: Amounts | None = None) -> Routine[None]:
        """`record` says only how the request went: answered, turned down, or lost."""
        if not self.hold.is_open:
            return
        if self._order.is_trial and (
            self.news.is_free or (record and _says_nothing_of_a_model(record.error))
        ):
            record = None
        if record is None or (record.error and not record.estimated):  # it was turned down
            return (yield from super().settle(record))
        if self._order.is_trial:
            self._check_bound()
        charge, is_estimate = self.charge(record)
        record, likely = record._replace(amounts=charge, estimated=is_estimate), self.likely(charge)
        estimated = Estimated(self.hold, record, likely)
        yield from super().settle(record, likely)
        self.job = self.job or self.news.job
        if self.job and is_estimate:
            jobs.note_estimate(self.run, self.job, self.hold.id, estimated)
            yield from jobs.keep(self.run, self.job, partial(self.noted, Charge(self.hold.id, charge)))
        yield from self.hear_more()

    def hear_more(self) -> Routine[None]:
        if self.job and self.given_order.listener.has_news():
            yield from jobs.settle(self.run, self.job, self.news)

    def charge(self, record: CallRecord) -> tuple[Amounts, bool]:
        """The charge, and whether it is an estimate."""
        order, news, charge, quoted = self._order, self.news, self.hold.amounts, self._quoted
        if order.is_job:
            return charge, True
        is_estimate = record.estimated or quoted.is_open_ended or bool(order.unbounded)
        used = self._quote(news.items)
        if news.items and (quoted.unpriced or not used.unpriced):
            charge, is_estimate = used.amounts, news.is_guess
        if news.usd is not None:
            charge, is_estimate = charge._replace(usd=to_units(news.usd)), False
        return charge, is_estimate

    def likely(self, charge: Amounts) -> Amounts:
        """A fair guess at an estimated charge, which is what the default bounds count."""
        items = self._order.items
        return self._quote(map(_as_is_likely, items)).amounts if items[0].in_batch else charge

    def noted(self, charge: Charge, job: Job | None) -> Job:
        """The note for the store. `job` is what the store has under that id."""
        order, prices = self._order, self.run.bounds.prices
        return Job(
            charges=[charge], host=self.prompt.host, prices=prices, pieces=order.pieces, upload=order.upload
        )


def _as_is_likely(item: Item) -> Item:
    most = item.tokens or Tokens(0, 0)
    return item._replace(tokens=Tokens(most.input // _BYTES_PER_TOKEN, min(most.output, _LIKELY_OUTPUT)))


def _says_nothing_of_a_model(error: str | None) -> bool:
    """An application answers with these too, and no provider bills them."""
    return error is not None and error.startswith("HTTP 4") and error != "HTTP 429"


def _need(most: Amounts, order: Order) -> Need:
    if not order.is_elastic:
        return Need(lambda _: most)
    return Need(lambda parts: Amounts._make(-(-each * parts // _PARTS) for each in most), 1, _PARTS)
