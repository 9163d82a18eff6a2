"""Realtime and Live sessions. They are charged at each usage event, and closed at a bound.

The server begins turns by itself, and no cap can be set for them. So each turn is a call off the wire.
"""

from collections.abc import Callable, Iterable
from functools import partial

from loopbound.calls import off_wire
from loopbound.calls.carry_out import admit_model
from loopbound.calls.charges import stops_if_unpriced
from loopbound.calls.model_call import ModelCall
from loopbound.calls.sizing.room import Need
from loopbound.calls.take_hold import take_hold
from loopbound.dialects.live import LiveEvent, live_event, models_in
from loopbound.dialects.orders.endpoints import shape_of
from loopbound.dialects.orders.reading import Listener
from loopbound.dialects.orders.request import OrderRequest
from loopbound.dialects.shapes import obj, parse
from loopbound.orders.call import OrderCall
from loopbound.prices.quotes import quote
from loopbound.state import events
from loopbound.state.effects import Routine
from loopbound.state.refusal import Refused, refused
from loopbound.state.scope import Scope
from loopbound.transports.sockets.session import Session, Where
from loopbound.values.amounts import ZERO, Amounts
from loopbound.values.orders import Item, Order
from loopbound.values.prompt import Prompt, Tokens

_SECONDS_AHEAD = 15
"""The least that is held for a session that is billed by time."""


class LiveSession(Session):
    _scope: Scope | None = None
    _turn: ModelCall | None = None
    _meter: ModelCall | None = None
    """Holds what is billed apart from turns: a session's time, or the transcription of what it hears."""
    _has_begun = False
    _seconds: float | None = None
    _transcriber = ""

    def __init__(self, where: Where, hang_up: Callable[[], object], model: str) -> None:
        super().__init__(where, hang_up)
        self._model = model

    def open_calls(self) -> Iterable[ModelCall]:
        return [each for each in (self._turn, self._meter) if each]

    def outgoing(self, scope: Scope, message: bytes) -> Routine[None]:
        return self.incoming(scope, message)

    def incoming(self, scope: Scope | None, message: bytes) -> Routine[None]:
        data = obj(parse(message))
        model, transcriber = models_in(data)
        self._model, self._transcriber = model or self._model, transcriber or self._transcriber
        is_run_open = self._scope and not self._scope.run.outcome
        self._scope = scope or (self._scope if is_run_open or self.open_calls() else None)
        if not self._scope:
            return
        try:
            yield from self._take(self._scope, live_event(data), is_last=data.get("type") == "session.closed")
        except Refused:
            self.hang_up()
            yield from self.closed()
            raise
        finally:
            self.calls_changed()

    def _take(self, scope: Scope, event: LiveEvent, *, is_last: bool) -> Routine[None]:
        is_billed_by_time = self._seconds is not None
        if (event.begins or event.reply or (event.asks and not is_billed_by_time)) and not self._turn:
            self._turn = yield from self._admit(scope, event.model or self._model, _hold_turn)
        self._has_begun |= event.begins
        if event.reply and (turn := self._turn):
            self._turn, self._has_begun = None, False
            yield from off_wire.settle_reply(turn, event.reply, turn.hold.id)
        if event.heard:
            yield from self._charge(scope, event.heard._replace(model=self._transcriber), calls=0)
        if event.seconds is not None and (self._model or event.seconds):  # an application's own has neither
            used = Item(self._model, "second", max(event.seconds - (self._seconds or 0), 0))
            self._seconds = max(event.seconds, self._seconds or 0)
            yield from self._charge(scope, used, calls=int(not is_billed_by_time))
            if not is_last:
                ahead = used._replace(number=max(used.number, _SECONDS_AHEAD))
                self._meter = yield from self._admit(scope, self._model, partial(_hold_item, ahead, 0))

    def _charge(self, scope: Scope, item: Item, *, calls: int) -> Routine[None]:
        meter, self._meter = self._meter, None
        if not meter:  # it is spent already, so it is charged whether or not it fits
            nothing = item._replace(number=0, tokens=item.tokens and Tokens(0, 0))
            meter = yield from self._admit(scope, item.model, partial(_hold_item, nothing, calls))
        cost = quote([item], self.where.host, scope.run.bounds.prices).amounts
        yield from meter.settle(meter.record(cost._replace(model_calls=calls)))

    def _admit(
        self, scope: Scope, model: str, hold: Callable[[ModelCall], Routine[None]]
    ) -> Routine[ModelCall]:
        call = ModelCall(scope, Prompt(model, b"", self.where.host, unknown_api=True))
        yield from admit_model(call, hold, is_async=False)
        return call

    def closed(self) -> Routine[None]:
        turn, meter, self._turn, self._meter = self._turn, self._meter, None, None
        if turn:
            yield from (
                off_wire.settle_failed(turn, ConnectionAbortedError())
                if self._has_begun
                else turn.settle(None)
            )
        if meter:
            yield from meter.settle(meter.record(meter.hold.amounts, estimated=True), ZERO)
        self.calls_changed()


def _hold_turn(call: ModelCall) -> Routine[None]:
    yield from off_wire.hold_call(call)
    if call.name and not call.rates_of(call.name) and stops_if_unpriced(call, call.name):
        raise refused(call.run)
    _clear_hard(call)


def _hold_item(item: Item, calls: int, call: ModelCall) -> Routine[None]:
    cost, unpriced, _ = quote([item], call.prompt.host, call.run.bounds.prices)
    yield from take_hold(call, Need(lambda _: Amounts(model_calls=calls, usd=cost.usd)))
    if unpriced and stops_if_unpriced(call, item.model, "second"):
        raise refused(call.run)
    _clear_hard(call)


def _clear_hard(call: ModelCall) -> None:
    events.warn(call.run, "hard:live", "A live session is charged only as it reports its usage.", hard=False)


class UnlistedSession(Session):
    """Another of a provider's sockets. It is one order, which only a price for each request can bound."""

    _is_counted = False

    def outgoing(self, scope: Scope, message: bytes) -> Routine[None]:
        if not self._is_counted:
            order = Order([Item(shape_of(self.where.path))])
            call = OrderCall(scope, OrderRequest(order, Listener(None), self.where.host))
            yield from admit_model(call, OrderCall.take_hold, is_async=False)
            self._is_counted = True
            yield from call.settle(call.record(ZERO))
