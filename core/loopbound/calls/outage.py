"""Calls that go ahead while the store is down, under `on_limit={"store": "warn"}`."""

from collections.abc import Sequence
from functools import partial

from loopbound.calls import retry_queue
from loopbound.calls.accounts import RunAccount
from loopbound.stores.ledger import Balance, CallRecord, HoldRequest, Ledger, Verdict
from loopbound.values.amounts import ZERO, Amounts


def check_without_store(hold: HoldRequest, accounts: Sequence[RunAccount]) -> Verdict:
    """Keep each run's own bounds from what this process knows. The caller has the tree's lock."""
    balances = tuple(Balance(*_spent_and_held(hold, each), each.account.limits) for each in accounts)
    return Verdict(hold.judge(balances) is not None, balances)


def _spent_and_held(hold: HoldRequest, each: RunAccount) -> tuple[Amounts, Amounts]:
    tally = each.run.tally
    if each.account.run_id is None:
        return ZERO, ZERO
    if each.bound == "tools":
        return Amounts(tool_calls=tally.calls_of(hold.name, besides=hold.id)), ZERO
    return tally.spent, tally.held(besides=hold.id)


def charge_late(ledger: Ledger, hold: HoldRequest, step: CallRecord) -> None:
    ledger.hold(hold._replace(late=True))
    # A job of its own, so that a failure to settle does not take the hold a second time.
    retry_queue.retry(ledger, partial(ledger.settle, hold.id, step))
