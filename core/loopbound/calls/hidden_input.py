"""The hold of a request whose input it does not show: a file, a stored history, a hosted tool's results.

Its output cap is chosen as for any request, from its likely input. Then its hold is widened:

1. to its true bound, a context window for each time that the model reads, if that fits;
2. or else to one window, or to just over half of what is left, so that such calls go one at a time.

Where the provider can count the input, it is asked before the hold would take over half of the free room.
"""

from collections.abc import Sequence
from fractions import Fraction
from math import ceil

from loopbound.calls.model_call import ModelCall
from loopbound.calls.sizing.room import Fit, Limit, Need, Room
from loopbound.prices.lookup import context_window
from loopbound.state.accounts import RunAccount
from loopbound.state.open_hold import OpenHold
from loopbound.stores.ledger import Balance
from loopbound.values.amounts import FIRST_SPEND_FIELD, Amounts

_LARGEST_WINDOW = 2**21
"""Stands in for the window of a model that the price list lacks."""


class WideRoom(Room):
    def __init__(
        self, call: ModelCall, need: Need, accounts: Sequence[RunAccount], stuck: Sequence[OpenHold] | None
    ) -> None:
        super().__init__(need, accounts, stuck)
        prompt = call.prompt
        window = context_window(prompt.model, prompt.host, call.run.bounds.prices, prompt.path)
        self._call, self._has_bound = call, bool(window) and not prompt.unbounded
        # Some models bill an image as more tokens than it takes of the window.
        self._window = max((window or _LARGEST_WINDOW) + prompt.extra_input, call.input_tokens())

    def choose(self, balances: tuple[Balance, ...]) -> Amounts | None:
        likely, call, passes = super().choose(balances), self._call, self._call.prompt.passes
        limits = [
            Limit(each, balance, field, free)
            for each, balance in zip(self._accounts, balances, strict=True)
            for field, free in balance.room(each.account).items()
            if field >= FIRST_SPEND_FIELD
        ]
        self.unbounded = None if self._has_bound else call.input.hidden
        if likely is None or self.cap is None or not limits:
            return likely
        wanted = call.worst_case(self._window * passes, self.cap * passes)
        if call.input.can_reveal() and (full := _passed(limits, wanted.plus(wanted))):
            return self._refuse(full)
        at_the_end = [*map(self._after_waiting, limits)]
        # Several windows are far more than a call is likely to take, so it does not wait for them.
        if not self._has_bound or _passed(limits if passes > 1 else at_the_end, wanted):
            self.unbounded = (
                self.unbounded or f"{call.input.hidden}, and its worst case does not fit the budget"
            )
            wanted = _up_to_half(at_the_end, likely, call.worst_case(self._window, self.cap))
        full = _passed(limits, wanted)
        return self._refuse(full) if full else wanted

    def _refuse(self, full: Limit) -> Amounts | None:
        self.cap, self.now = None, Fit(None, full.account, Amounts._fields[full.field], full.balance)
        return None

    def cap_for_each_of(self, calls: int, each: RunAccount, balance: Balance) -> int | None:
        return None  # it is their input that does not fit


def _passed(limits: list[Limit], amounts: Amounts) -> Limit | None:
    return next((limit for limit in limits if amounts[limit.field] > limit.free), None)


def _up_to_half(limits: list[Limit], least: Amounts, most: Amounts) -> Amounts:
    """Go from `least` towards `most`, until just over half of some limit's room is taken."""
    span = most.minus(least)
    parts = [Fraction(free // 2 + 1 - least[at], span[at]) for _, _, at, free in limits if span[at] > 0]
    part = max(Fraction(0), min([*parts, Fraction(1)]))
    return least.plus(Amounts._make(ceil(part * each) for each in span))
