"""How long a reply can be, given what is left in each account."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from loopbound.state.accounts import RunAccount
from loopbound.state.open_hold import OpenHold
from loopbound.stores.ledger import Balance
from loopbound.values.amounts import FIRST_SPEND_FIELD, ZERO, Amounts

Size = Callable[[int], Amounts]
"""The worst case of a call, for an output cap."""


class Need(NamedTuple):
    """A call that can go with any output cap from `least` to `most`."""

    size: Size
    least: int = 0
    most: int = 0
    pick: "Callable[[Room], tuple[int, int]] | None" = None
    """Gives the lowest cap to go ahead with, and the cap to hold. Without it, both are all that can fit."""
    accepted: int | None = None
    """A cap under `most` must be no higher than this."""
    awaits: int = 0
    """While it waits, other calls of its run leave room for this cap."""

    def allowed(self, cap: int) -> int:
        return max(self.least, min(cap, self.accepted or cap)) if cap < self.most else self.most


class Fit(NamedTuple):
    cap: int | None
    """None when not even the least cap fits."""
    account: RunAccount | None = None
    """The tightest account, with the field and the balance that make it so."""
    field: str = ""
    balance: Balance | None = None


class Limit(NamedTuple):
    """One field of one account, and its free room: what is neither spent nor held."""

    account: RunAccount
    balance: Balance
    field: int
    free: int


class Room:
    """One try for a hold. The ledger calls `choose` in its transaction; the rest is what that found."""

    cap: int | None = None
    """The cap that was chosen. None if the call cannot go now."""
    now: Fit
    end: Fit
    """What fits once the calls that can be waited for have settled."""
    limits_spend = is_last_call = False
    unbounded: str | None = None
    """Why the hold is no true bound on the input, as a clause."""

    def __init__(self, need: Need, accounts: Sequence[RunAccount], stuck: Sequence[OpenHold] | None) -> None:
        """`stuck` are the holds that the call cannot wait for. None means all."""
        self.need, self._accounts, self._stuck = need, accounts, stuck
        self._largest = need.size(need.most)
        self._smallest: Amounts | None = None

    def choose(self, balances: tuple[Balance, ...]) -> Amounts | None:
        need, largest = self.need, self._largest
        self._tight: list[Limit] = []  # the limits of which the worst case takes more than half
        is_any_held = False
        for each, balance in zip(self._accounts, balances, strict=True):
            for field, free in balance.room(each.account).items():
                if wanted := largest[field]:
                    is_spend = field >= FIRST_SPEND_FIELD
                    self.limits_spend |= is_spend
                    self.is_last_call |= not is_spend and free == 1
                    if wanted * (1 + is_spend) > free:
                        self._tight.append(Limit(each, balance, field, free))
                        is_any_held |= balance.held[field] > 0
        self.now = self.end = self._fit(self._tight)
        if is_any_held:
            self.end = self._fit(map(self._after_waiting, self._tight))
        self.cap = None
        if self.end.cap is not None and self.now.cap is not None:
            lowest, wanted = need.pick(self) if need.pick else (need.most, need.most)
            if self.now.cap >= need.allowed(min(lowest, self.end.cap)):
                self.cap = need.allowed(min(wanted, self.now.cap))
        return None if self.cap is None else largest if self.cap == need.most else need.size(self.cap)

    def part(self, own: float, shared: float) -> int:
        """The largest cap within these parts of the free room, of a run's own bounds and of shared caps."""
        limits = [
            Limit(each, balance, field, int(free * (own if each.account.run_id else shared)))
            for each, balance, field, free in self._tight
            if field >= FIRST_SPEND_FIELD
        ]
        return self._fit(limits).cap or 0

    def equal_part(self, calls: int) -> int:
        """The cap with which so many such calls fit together, once those in flight have settled."""
        limits = (self._after_waiting(each) for each in self._tight if each.field >= FIRST_SPEND_FIELD)
        return self._fit(each._replace(free=each.free // calls) for each in limits).cap or 0

    def cap_for_each_of(self, calls: int, each: RunAccount, balance: Balance) -> int | None:
        """The cap with which so many such calls would fit an account together."""
        room = balance.room(each.account, ZERO).items()
        spend = [(field, free // calls) for field, free in room if field >= FIRST_SPEND_FIELD]
        return self._fit(Limit(each, balance, *limit) for limit in spend).cap

    def is_at_end(self) -> bool:
        """Whether a reply that reaches the chosen cap leaves too little of an account to go on with."""
        return bool(self.end.account) and (self.cap or 0) * 10 >= (self.end.cap or 0) * 9

    def in_the_way(self) -> Fit:
        """What refuses the call, delays it, or leaves it less than it would take."""
        is_delayed = self.cap is None and self.end.cap is not None
        return self.now._replace(cap=self.now.cap or 0) if is_delayed else self.end

    def stuck_in(self, each: RunAccount, balance: Balance) -> Amounts:
        """The part of an account's holds that waiting will not free."""
        if self._stuck is None:
            return balance.held
        total = ZERO
        for hold in self._stuck:
            if any(other[:2] == each.account[:2] for other in hold.drawn_on):
                total = total.plus(hold.amounts)
        return total.at_most(balance.held)

    def _after_waiting(self, limit: Limit) -> Limit:
        """Calls that others hold count as made, since waiting will not bring them back."""
        each, balance, field, _ = limit
        if field < FIRST_SPEND_FIELD:
            return limit
        return limit._replace(free=balance.room(each.account, self.stuck_in(each, balance))[field])

    def _fit(self, limits: Iterable[Limit]) -> Fit:
        size, least, most = self.need[:3]
        best, largest = Fit(most), self._largest
        for each, balance, field, free in limits:
            if largest[field] <= max(free, 0):
                continue
            smallest = self._smallest = self._smallest or size(least)
            if smallest[field] > free:
                return Fit(None, each, Amounts._fields[field], balance)
            # The worst case is convex in the cap, so the line between its two ends is never below it.
            cap = least + (free - smallest[field]) * (most - least) // (largest[field] - smallest[field])
            if best.cap is not None and cap < best.cap:
                best = Fit(cap, each, Amounts._fields[field], balance)
        return best
