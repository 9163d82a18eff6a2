"""Get a hold: whole, or with a lower output cap, or after a wait for the calls that are in the way."""

import time
from collections.abc import Callable

from loopbound.calls.call import Call
from loopbound.calls.hooks import StartOver
from loopbound.calls.sizing.input_size import AN_ESTIMATE
from loopbound.calls.sizing.room import Fit, Need, Room
from loopbound.calls.waiting import read_ahead, unwaitable, wait_for_other_threads, wait_for_room
from loopbound.state import events
from loopbound.state.accounts import RunAccount
from loopbound.state.breach import Breach, quantity
from loopbound.state.effects import Routine
from loopbound.stores.ledger import Balance
from loopbound.values.amounts import FIRST_SPEND_FIELD, Amounts

Recount = Callable[[Fit], Routine[bool]]
"""Given what is in a call's way, returns whether more is now known of its input."""


def take_hold(
    call: Call,
    need: Need,
    recount: Recount | None = None,
    *,
    loose: bool = False,
    new_room: Callable[..., Room] = Room,
) -> Routine[Room]:
    """Raises `Breach` if the call can never fit, and `StartOver` after a wait, as the run may have stopped.

    `loose` says that most of the input was counted as a token a byte.
    """
    may_wait = True
    while True:
        version = call.run.tree.changed.version
        has_others = len(call.run.chain[-1].tally.holds) > call.hold.is_open
        stuck = unwaitable(call.run, call.hold, may_wait=may_wait) if has_others else []
        room = new_room(need, call.accounts, stuck if may_wait else None)
        is_held = yield from call.hold.take(call.accounts, room.choose)
        if is_held and not room.is_at_end():
            return room
        if not is_held and room.cap is not None:  # the balances changed under it
            continue
        if not is_held:
            yield from _give_back_room(call)
        tight = room.in_the_way()
        if not tight.field.endswith("_calls") and (
            (yield from read_ahead(call.run, stuck)) or (recount and (yield from recount(tight)))
        ):
            raise StartOver
        if is_held:
            return room
        if room.end.cap is None:
            raise _breach(room, loose=loose)
        if may_wait := (yield from _wait(call, room, version)):
            raise StartOver
        yield from wait_for_other_threads(call)


def _give_back_room(call: Call) -> Routine[None]:
    """Keep only the call's count. Two calls that waited while they held room could wait for each other."""
    hold = call.hold
    if any(hold.amounts[FIRST_SPEND_FIELD:]):
        counts = Amounts(*hold.amounts[:FIRST_SPEND_FIELD])
        yield from hold.take(hold.accounts, lambda _: counts)


def _wait(call: Call, room: Room, version: int) -> Routine[bool]:
    full = room.now
    assert full.account and full.balance
    call.run.tree.short_of_room[call] = room.need.awaits  # until it is admitted or refused
    began = time.monotonic()
    if waited := (yield from wait_for_room(call, full.account, version)):
        call.hold.waited_for_room += time.monotonic() - began
        _warn_of_wait(call, room, full.account, full.balance)
    return waited


def _breach(room: Room, *, loose: bool) -> Breach:
    _, account, field, balance = room.end
    assert account and balance
    why, least = "", getattr(room.need.size(room.need.least), field)
    if getattr(account.account.keep, field) > 0:
        why = ", keeping the rest to wrap up"
    elif least > 1 and account.account.mode != "backstop":
        why = f": the next call could take {quantity(field, least)}"
        if loose and field != "output_tokens":
            why += f" ({AN_ESTIMATE})"
        if held := getattr(room.stuck_in(account, balance), field):
            why += f", and calls that it cannot wait for hold {quantity(field, held)}"
    return account.breach(field, balance, why)


def _warn_of_wait(call: Call, room: Room, account: RunAccount, balance: Balance) -> None:
    if "waited" in call.run.tally.warnings or room.need.most == room.need.least:
        return
    calls = max(2, call.run.tree.in_flight.count, balance.held.model_calls + 1)
    advice = (
        f"Budget(reply_tokens={cap}) would let {calls} of them run side by side."
        if (cap := room.cap_for_each_of(calls, account, balance))
        else f"No reply_tokens would let {calls} of them run side by side; that takes a higher bound."
    )
    text = f"Calls took turns, because their worst cases do not fit the budget together. {advice}"
    events.warn(call.run, "waited", text)
