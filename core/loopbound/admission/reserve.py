"""Get a hold: whole, or with a lower output cap, or after a wait for the calls that are in the way."""

import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

from loopbound.admission.accounts import RunAccount
from loopbound.admission.breach import Breach, quantity
from loopbound.admission.call import Call
from loopbound.admission.effects import Routine, Wait
from loopbound.admission.fit import Fit, Size, fit
from loopbound.state import events
from loopbound.state.threads import caller
from loopbound.stores.ledger import Balance, fits
from loopbound.values.amounts import ZERO, Amounts

_jitter = random.SystemRandom().uniform


class Need(NamedTuple):
    size: Size
    least: int = 0
    most: int = 0
    accepted: int | None = None
    """A cap under `most` must be no higher than this."""
    loose: bool = False
    """The input was counted in bytes."""


class Reserved(NamedTuple):
    cap: int
    lowered_by: Fit | None


def reserve(call: Call, accounts: Sequence[RunAccount], need: Need) -> Routine[Reserved | Breach | None]:
    """None after a wait: the caller starts over, since the run may have stopped meanwhile."""
    tree, cap, plan, may_wait = call.run.tree, need.most, None, True
    while True:
        version = tree.changed.version
        verdict = yield from call.hold.take(accounts, need.size(cap))
        if verdict.granted:
            return Reserved(cap, plan if cap < need.most else None)
        while True:
            stuck = _unwaitable(call) if may_wait else _all_held
            plan = fit(need.size, need.least, need.most, accounts, verdict.balances, stuck)
            if plan.cap is None:
                return _breach(plan, need, stuck)
            cap = plan.cap
            if cap < need.most and need.accepted:
                cap = max(need.least, min(cap, need.accepted))
            pairs = zip(accounts, verdict.balances, strict=True)
            blocked = next(
                (pair for pair in pairs if not fits(pair[0].account, pair[1], need.size(cap))), None
            )
            if not blocked:
                break
            # Another process, or another run of the tenant, cannot signal this tree.
            seconds = _jitter(0.01, 0.06) if tree.ledger.durable or blocked[0].bound else 0.25
            if may_wait := (yield Wait(tree.changed, version, seconds)):
                _warn_of_wait(call, need, *blocked)
                return None


def _all_held(each: RunAccount, balance: Balance) -> Amounts:
    return balance.held


def _unwaitable(call: Call) -> Callable[[RunAccount, Balance], Amounts]:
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


def _breach(plan: Fit, need: Need, stuck: Callable[[RunAccount, Balance], Amounts]) -> Breach:
    assert plan.account and plan.balance
    field, why = plan.field, ""
    if getattr(plan.account.account.keep, field) > 0:
        why = ", keeping the rest to wrap up"
    elif not field.endswith("_calls"):
        why = f": the next call could take {quantity(field, getattr(need.size(need.least), field))}"
        if need.loose and field != "output_tokens":
            why += " (its input counted as a token a byte; Budget(token_counter=...) can count it exactly)"
        if held := getattr(stuck(plan.account, plan.balance), field):
            why += f", and calls that it cannot wait for hold {quantity(field, held)}"
    return plan.account.breach(field, plan.balance, why)


def _warn_of_wait(call: Call, need: Need, each: RunAccount, balance: Balance) -> None:
    if "waited" in call.run.tally.warnings or need.most == need.least:
        return
    side_by_side = max(2, call.plan.traffic.side_by_side(), balance.held.model_calls + 1)

    def for_all(cap: int) -> Amounts:
        return Amounts(0, 0, *(side_by_side * amount for amount in need.size(cap)[2:]))

    cap = fit(for_all, need.least, need.most, [each], [balance], lambda *_: ZERO).cap
    advice = (
        f"Budget(reply_tokens={cap}) would let {side_by_side} of them run side by side."
        if cap
        else f"No reply_tokens would let {side_by_side} of them run side by side; that takes a higher bound."
    )
    events.warn(
        call.run,
        "waited",
        f"Calls took turns, because their worst cases do not fit the budget together. {advice}",
    )
