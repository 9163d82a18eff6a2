"""Calls that go ahead while the store is down, under `on_limit={"store": "warn"}`.

Each run's own bounds are then kept from what this process knows, also once the store is back but behind.
"""

from collections.abc import Sequence
from functools import partial

from loopbound.state import retry_queue
from loopbound.state.accounts import RunAccount
from loopbound.state.open_hold import OpenHold
from loopbound.stores.ledger import Balance, CallRecord, HoldRequest, Ledger
from loopbound.values.amounts import ZERO, Amounts


def known_balances(hold: OpenHold, accounts: Sequence[RunAccount]) -> tuple[Balance, ...]:
    return tuple(Balance(*_spent_and_held(hold, each), each.account.limits) for each in accounts)


def _spent_and_held(hold: OpenHold, each: RunAccount) -> tuple[Amounts, Amounts]:
    tally = each.run.tally
    if each.account.run_id is None:
        return ZERO, ZERO
    if each.bound == "tools":
        return Amounts(tool_calls=tally.calls_of(hold.name, besides=hold)), ZERO
    return tally.spent, tally.held(besides=hold)


def the_fuller(stored: tuple[Balance, ...], known: tuple[Balance, ...]) -> tuple[Balance, ...]:
    return tuple(
        one._replace(spent=one.spent.at_least(other.spent), held=one.held.at_least(other.held))
        for one, other in zip(stored, known, strict=True)
    )


def fits_what_is_known(
    hold: OpenHold, accounts: Sequence[RunAccount], asked: HoldRequest, amounts: Amounts
) -> bool:
    """The caller has the tree's lock."""
    return asked._replace(amounts=amounts, choose=None).judge(known_balances(hold, accounts)) is not None


def settle_late(ledger: Ledger, hold: HoldRequest, record: CallRecord | None) -> None:
    """Settle a hold that the store never got, once it is back."""
    settle = partial(ledger.settle, hold.id, record)

    def charge() -> None:
        ledger.hold(hold._replace(late=True))
        retry_queue.retry(ledger, settle)  # a job of its own, so that its failure does not repeat the hold

    retry_queue.retry(ledger, charge if record else settle)
