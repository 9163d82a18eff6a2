"""Calls that go ahead while the store is down, under `on_limit={"store": "warn"}`."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from loopbound.runtime import report
from loopbound.runtime.accounts import Draw
from loopbound.runtime.deadline import watchdog
from loopbound.stores.ledger import Balance, Hold, Ledger, Step, Verdict, fits
from loopbound.values.amounts import ZERO, Amounts

if TYPE_CHECKING:
    from loopbound.runtime.call import Call


def judge_alone(call: "Call", draws: Sequence[Draw], amounts: Amounts) -> Verdict:
    """Keep each run's own bounds from what this process knows. The caller has the tree's lock."""
    balances = tuple(Balance(*_spent_and_held(call, draw), draw.account.limits) for draw in draws)
    granted = all(fits(draw.account, each, amounts) for draw, each in zip(draws, balances, strict=True))
    return Verdict(granted, balances)


def _spent_and_held(call: "Call", draw: Draw) -> tuple[Amounts, Amounts]:
    if draw.account.run_id is None:
        return ZERO, ZERO
    if draw.bound == "tools":
        others = [each for each in call.tree.calls - {call} if draw.run in each.run.chain]
        running = sum((each.kind, each.name) == ("tool", call.name) for each in others)
        return Amounts(tool_calls=draw.run.tools[call.name] + running), ZERO
    return draw.run.spent, report.held(draw.run).minus(call.amounts)


def charge_late(ledger: Ledger, hold: Hold, step: Step) -> None:
    ledger.hold(hold._replace(late=True))
    watchdog.retry(ledger, partial(ledger.settle, hold.id, step))  # apart, so that it is never held twice
