"""A call's turn under its rates: book its worst case, or give its hold back and wait until that would fit."""

import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from loopbound.calls import wait_queue
from loopbound.calls.actions import store_failed, warn_instead
from loopbound.calls.call import Call
from loopbound.calls.hooks import Hooks, StartOver
from loopbound.features.rates.window import Booking, Load, Window
from loopbound.state import events
from loopbound.state.effects import Routine, StoreCall, Wait
from loopbound.state.refusal import refused
from loopbound.state.run import RunState
from loopbound.stores.ledger import CallRecord, StoreError
from loopbound.values.amounts import Amounts, Limits
from loopbound.values.outcome import Stop

_POLL = 0.2
"""How often the first call in a queue asks the store, since other processes cannot signal this one."""


class RunRate(NamedTuple):
    """A rate, with the run whose budget names it."""

    run: RunState
    key: str
    seconds: float
    limits: Limits

    @property
    def is_shadow(self) -> bool:
        return self.run.bounds.action("rate") == "warn"


class Turn(Hooks[Call]):
    def __init__(self, call: Call, rates: Sequence[RunRate]) -> None:
        self.call, self._rates = call, rates
        self._name = secrets.token_hex(6)
        self._since: dict[RunRate, float] = {}
        self._booked: dict[RunRate, Booking] = {}
        self._has_waited = False
        self._queue = tuple((rate.run.store, rate.key, rate.seconds) for rate in rates)

    def on_hold(self) -> Routine[None]:
        call, load = self.call, _load(self.call.hold.amounts)
        if call.began and self._booked:  # its last try was turned down, and was a request all the same
            yield from self._settle((load[0], 0, 0))
        if self._has_waited or self._queue not in wait_queue.queues:
            for rate in self._rates:
                if (yield from self._ask(rate, load, book=True)):
                    break
            else:
                return
        # Other runs may need the room that it holds, and a crash must not charge a call that never left.
        yield from self._settle((0, 0, 0))
        yield from call.hold.close(None) or ()
        yield from self._wait(load)
        raise StartOver

    def after(self, record: CallRecord | None) -> Routine[None]:
        return self._settle(self.load_of(record) if record else (0, 0, 0))

    def load_of(self, record: CallRecord) -> Load:
        return _load(record.amounts)

    def take_over(self, other: "Turn") -> None:
        if other._booked:
            self._booked, other._booked = other._booked, {}
            self._since, self._has_waited = other._since, True

    def _ask(self, rate: RunRate, load: Load, *, book: bool) -> Routine[float]:
        """Returns the seconds until the call would fit. Unless it is booked, it keeps its place."""
        wait, booking, before = 0.0, None, self._booked.pop(rate, None)

        def change(window: Window) -> None:
            nonlocal wait, booking
            since, booking = self._since.setdefault(rate, window.now), None
            if before:
                window.settle(before, (0, 0, 0))
            wait = window.wait_for(
                load, (rate.limits.model_calls, rate.limits.tokens, rate.limits.usd), self._name, since
            )
            if book and (rate.is_shadow or not wait):
                window.give_up_place(self._name)
                booking = window.book(load)
            elif not rate.is_shadow:
                window.keep_place(self._name, since, load)

        try:
            yield _change(rate, change)
        except StoreError as error:
            booking = None  # it may not have been written, and must not be taken off others' calls
            if store_failed(rate.run, error):
                raise refused(self.call.run) from None
            return 0
        finally:  # a cancelled task's booking is written all the same
            if booking:
                self._booked[rate] = booking
        if wait and book and rate.is_shadow:
            warn_instead(rate.run, Stop(bound="rate", detail=f'Calls would have waited for "{rate.key}".'))
        return 0 if rate.is_shadow else wait

    def _settle(self, load: Load) -> Routine[None]:
        while self._booked:
            rate, booking = self._booked.popitem()
            with suppress(StoreError):  # the worst case then stands until it leaves the span
                yield _change(rate, partial(Window.settle, booking=booking, load=load))
            if rate.limits.tokens or rate.limits.usd:  # most of its worst case has come free
                wait_queue.call_first(self._queue)

    def _wait(self, load: Load) -> Routine[None]:
        """Only the first call in this process asks the store, where it queues with other processes' first."""
        call, tree, began = self.call, self.call.run.tree, time.monotonic()
        waiter = wait_queue.Waiter(self._queue, tree.changed)
        tree.short_of_room[call] = 0
        self._has_waited, due, is_blocking = True, 0.0, False
        try:
            while (left := call.run.least_seconds_left()) > 0:
                version = tree.changed.version
                call.raise_if_stopped()
                if not (is_blocking or waiter.is_first()):
                    due = time.monotonic() + 1
                elif waiter.take_turn() or time.monotonic() >= due:
                    wait = 0.0
                    for rate in self._rates:
                        wait = max(wait, (yield from self._ask(rate, load, book=False)))
                    if not wait:
                        return
                    due = time.monotonic() + min(wait, _POLL)
                # Sync code on an event loop blocks the tasks ahead of it, so it must not wait for them.
                if is_blocking := not (yield Wait(tree.changed, version, min(left, due - time.monotonic()))):
                    time.sleep(min(left, _POLL))
                    due = 0
        finally:
            waiter.leave()
            call.hold.waited_for_room += time.monotonic() - began
            if call.run.least_seconds_left() <= 0:
                keys = ", ".join(f'"{rate.key}"' for rate in self._rates)
                events.warn(call.run, "rate:late", f"Time ran out while a call waited its turn under {keys}.")


def _load(amounts: Amounts) -> Load:
    return amounts.model_calls, amounts.tokens, amounts.usd


def _change(rate: RunRate, change: Callable[[Window], None]) -> StoreCall:
    def rewrite(text: str | None, now: float) -> str | None:
        change(window := Window(text, now, rate.seconds))
        return window.dump()

    store = rate.run.store
    return StoreCall(store.durable, store.update, (f"rate:{rate.seconds:g}:{rate.key}", rewrite))
