"""Get a hold: whole, or with a lower output cap, or after a wait for the calls that are in the way."""

import time
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from loopbound.calls.accounts import RunAccount
from loopbound.calls.call import Call
from loopbound.calls.sizing import recent
from loopbound.calls.sizing.fit import FIRST_SPEND_FIELD, Fit, Held, Room, Size, all_held
from loopbound.calls.sizing.working_cap import WorkingCap
from loopbound.calls.waiting import wait_for_room
from loopbound.state import events
from loopbound.state.breach import Breach, quantity
from loopbound.state.effects import Routine
from loopbound.state.threads import caller
from loopbound.stores.ledger import Balance
from loopbound.values.amounts import ZERO, Amounts


class Need(NamedTuple):
    size: Size
    least: int = 0
    most: int = 0
    accepted: int | None = None
    """A cap under `most` must be no higher than this."""
    working: WorkingCap | None = None
    first: int | None = None
    """With `working`: the cap to try before the balances are known."""
    nominal: bool = False
    """The hold only finds out whether anything is left. It never waits."""

    def allowed(self, cap: int) -> int:
        return max(self.least, min(cap, self.accepted)) if self.accepted and cap < self.most else cap


class Input(Protocol):
    """A call whose input is only bounded, not known."""

    def is_input_loose(self) -> bool: ...

    def recount(self, in_the_way: Fit) -> Routine[bool]:
        """Returns whether the input has turned out to be smaller."""


class Reserved(NamedTuple):
    cap: int
    lowered_by: Fit | None = None
    """Set if this cap takes all that an account has left, or nearly."""


class _Choice(NamedTuple):
    cap: int | None
    """None if the call cannot go now."""
    end: Fit
    """What fits once the calls that can be waited for have settled."""
    now: Fit

    def reserved(self, cap: int) -> Reserved:
        return Reserved(cap, self.end if self.is_at_end(cap) else None)

    def is_at_end(self, cap: int | None) -> bool:
        """Whether a reply that reaches this cap leaves too little of an account to go on with."""
        end = self.end
        return bool(end.account) and (cap or 0) * 10 >= (end.cap or 0) * 9

    def is_near(self, cap: int) -> bool:
        """Whether a hold with this cap is too like the chosen one to be worth another write."""
        if self.cap is None or self.cap == self.end.cap or self.is_at_end(self.cap):
            return cap == self.cap
        return 0.8 < cap / self.cap < 1.25


def reserve(
    call: Call, accounts: Sequence[RunAccount], need: Need, input_: Input | None = None
) -> Routine[Reserved | Breach | None]:
    """Returns None after a wait or a recount. The caller then starts over, as the run may have stopped."""
    is_guess, may_wait = need.working is not None, not need.nominal
    trying = Reserved(need.most if need.first is None else need.allowed(min(need.first, need.most)))
    while True:
        version = call.run.tree.changed.version
        verdict = yield from call.hold.take(accounts, need.size(trying.cap))
        if verdict.granted and not is_guess:
            return trying
        room = Room(need.size, need.least, need.most, accounts, verdict.balances)
        stuck = _unwaitable(call) if may_wait else all_held
        choice = _choose(need, room, stuck)
        if verdict.granted and choice.is_near(trying.cap):
            return choice.reserved(trying.cap)
        if choice.cap is None:
            yield from _give_back_room(call)
        if input_ and (tight := _in_the_way(choice)) and (yield from input_.recount(tight)):
            return None
        if choice.cap is not None:
            trying, is_guess = choice.reserved(choice.cap), False
        elif choice.end.cap is None:
            return _breach(choice.end, need, stuck, loose=bool(input_ and input_.is_input_loose()))
        elif may_wait := (yield from _wait(call, need, choice.now, version)):
            return None


def _choose(need: Need, room: Room, stuck: Held) -> _Choice:
    end = room.fit(stuck)
    if end.cap is None:
        return _Choice(None, end, end)
    lowest, wanted = need.working.choose(room, stuck, end.cap) if need.working else (end.cap, end.cap)
    now = room.fit()
    if now.cap is None or now.cap < need.allowed(lowest):
        return _Choice(None, end, now)
    return _Choice(need.allowed(max(need.least, min(wanted, now.cap))), end, now)


def _in_the_way(choice: _Choice) -> Fit | None:
    """What refuses the call, delays it, or leaves it less than it would take."""
    if choice.cap is None and choice.end.cap is not None:
        return choice.now._replace(cap=choice.now.cap or 0)
    return choice.end if choice.is_at_end(choice.cap) else None


def _give_back_room(call: Call) -> Routine[None]:
    """Keep only the call's count. Two calls that waited while they held room could wait for each other."""
    hold = call.hold
    if any(hold.amounts[FIRST_SPEND_FIELD:]):
        yield from hold.take(hold.accounts, Amounts(*hold.amounts[:FIRST_SPEND_FIELD]))


def _wait(call: Call, need: Need, full: Fit, version: int) -> Routine[bool]:
    assert full.account and full.balance
    recent.note_wait(full.account, need.working.lowest if need.working else 0)
    call.run.tree.short_of_room.add(call)  # until it is admitted or refused
    began = time.monotonic()
    if waited := (yield from wait_for_room(call, full.account, version)):
        call.hold.waited_for_room += time.monotonic() - began
        _warn_of_wait(call, need, full.account, full.balance)
    return waited


def _unwaitable(call: Call) -> Held:
    """The holds that will not be settled while this call waits, such as its caller's own unread stream."""
    me = caller()
    with call.run.tree.lock:
        stuck = [
            ({each.account[:2] for each in other.accounts}, other.amounts)
            for other in call.plan.holds
            if other is not call.hold and other.kind != "tool" and not other.is_waitable(me)
        ]

    def in_account(each: RunAccount, balance: Balance) -> Amounts:
        total = ZERO
        for keys, amounts in stuck:
            if each.account[:2] in keys:
                total = total.plus(amounts)
        return Amounts._make(map(min, total, balance.held))

    return in_account


def _breach(end: Fit, need: Need, stuck: Held, *, loose: bool) -> Breach:
    assert end.account and end.balance
    field, why = end.field, ""
    if getattr(end.account.account.keep, field) > 0:
        why = ", keeping the rest to wrap up"
    elif not (field.endswith("_calls") or need.nominal):
        why = f": the next call could take {quantity(field, getattr(need.size(need.least), field))}"
        if loose and field != "output_tokens":
            why += " (its input counted as a token a byte; Budget(token_counter=...) can count it exactly)"
        if held := getattr(stuck(end.account, end.balance), field):
            why += f", and calls that it cannot wait for hold {quantity(field, held)}"
    return end.account.breach(field, end.balance, why)


def _warn_of_wait(call: Call, need: Need, account: RunAccount, balance: Balance) -> None:
    if "waited" in call.run.tally.warnings or need.most == need.least:
        return
    calls = max(2, call.plan.traffic.side_by_side(), balance.held.model_calls + 1)
    uncounted = balance._replace(limits=balance.limits._replace(model_calls=None))
    cap = Room(need.size, need.least, need.most, [account], [uncounted]).fit(lambda *_: ZERO, calls).cap
    advice = (
        f"Budget(reply_tokens={cap}) would let {calls} of them run side by side."
        if cap
        else f"No reply_tokens would let {calls} of them run side by side; that takes a higher bound."
    )
    text = f"Calls took turns, because their worst cases do not fit the budget together. {advice}"
    events.warn(call.run, "waited", text)
