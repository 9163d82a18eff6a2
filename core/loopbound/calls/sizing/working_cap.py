"""The working cap: an output cap far below the model's maximum, and far above an ordinary reply.

Holding the maximum makes calls take turns, and makes a lost one dear. A lower cap is just as hard a bound.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from loopbound.calls.sizing.fit import FIRST_SPEND_FIELD, Fit, Held, Room
from loopbound.calls.sizing.recent import Lately
from loopbound.stores.ledger import Balance
from loopbound.values.amounts import Amounts

USUAL = 16_384
_USUAL_STREAM = 24_576
LOWEST = 8_192
"""A call goes down to this rather than wait."""
_PARTS, _PARTS_ALONE = 16, 4
"""A call may hold one of this many parts of the free room."""


class WorkingCap(NamedTuple):
    usual: int
    lowest: int
    lately: Lately
    side_by_side: int
    """Model calls of this tree that are waiting or in flight, this one included."""
    streamed: bool

    def choose(self, room: Room, stuck: Held, most: int) -> tuple[int, int]:
        """The lowest cap to go ahead with, and the cap to hold. `most` is all that could ever fit.

        Each account is shared out among the calls that spend from it, and the tightest decides.
        """
        cap = self.usual if self.lately.lost_a_call else most  # in an outage, each retry should cost little
        for each, balance in room.limited:
            most_calls = balance.limits.model_calls
            if (
                most_calls is not None
                and most_calls - balance.spent.model_calls - balance.held.model_calls < 2
            ):
                return most, most  # no call would be left to ask again with
            if any(limit is not None for limit in balance.limits[FIRST_SPEND_FIELD:]):
                fit = partial(room.fit, among=[(each, balance)])
                calls = max(self.side_by_side, balance.held.model_calls + 1)
                cap = min(cap, self._alone(fit) if calls == 1 else self._beside_others(fit, stuck, calls))
        return min(self.lowest, most), min(max(cap, self.lowest), most)

    def _alone(self, fit: Callable[..., Fit]) -> int:
        parts = _PARTS if self.lately.waited else 1 if self.streamed else _PARTS_ALONE
        share = fit(parts=parts)
        # A stream leaves one part for the calls that its reader makes, which could not wait for it.
        spare = (share.cap or 0) // _PARTS if parts == 1 and share.account else 0
        return max(self.usual, (share.cap or 0) - spare)

    def _beside_others(self, fit: Callable[..., Fit], stuck: Held, calls: int) -> int:
        usual, parts = self.usual, _PARTS
        if self.streamed:  # a cut stream is lost, so give many streams a high cap, not a few the most
            usual, parts = max(usual, min(_USUAL_STREAM, fit(parts=_PARTS_ALONE).cap or 0)), 2 * _PARTS
        cap = max(min(usual, fit(stuck, calls + 1).cap or 0), fit(parts=parts).cap or 0)
        if self.lately.awaited > self.lowest and (free := fit()).account:
            # Leave room for a call that waits for a higher cap, or new calls would keep going ahead of it.
            cap = min(cap, (free.cap or 0) - self.lately.awaited)
        return cap


def working_cap(lately: Lately, at_least: int, side_by_side: int, *, streamed: bool) -> WorkingCap:
    """One long reply raises the usual cap. It takes two to make calls wait for a higher one."""
    lowest = max(LOWEST, at_least, lately.second_longest * 5 // 4)
    usual = max(USUAL, lowest, at_least + LOWEST // 2, lately.longest * 3 // 2)
    return WorkingCap(usual, lowest, lately, side_by_side, streamed)


def is_within_share(amounts: Amounts, balances: Sequence[Balance]) -> bool:
    """Whether a hold takes so little of the free room that no call like it needs a working cap."""
    for spent, held, limits, _ in balances:
        for index in range(FIRST_SPEND_FIELD, len(amounts)):
            limit = limits[index]
            if limit is not None and amounts[index] * _PARTS > limit - spent[index] - held[index]:
                return False
    return True
