"""What a run may still spend, its shared caps included. This only informs, so it never fails a run."""

import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from loopbound.calls.wait_queue import queue_of
from loopbound.state import report
from loopbound.state.accounts import RunAccount, accounts_of
from loopbound.state.effects import Routine, StoreCall, on_thread
from loopbound.state.run import RunState
from loopbound.state.threads import running_loop
from loopbound.stores.ledger import Account, Balance, Ledger, StoreError
from loopbound.values.amounts import ZERO, Amounts
from loopbound.values.outcome import Remaining

_LONGEST_ON_A_LOOP = 0.5
_REST_AFTER_FAILURE = 5.0
_next_try: dict[Ledger, float] = {}


def remaining(run: RunState, last_read: "LastRead") -> Routine[Remaining]:
    totals = accounts_of(run).totals
    shared = [each for each in totals if each.account.run_id is None]
    ledger = run.ledger
    if shared and time.monotonic() >= _next_try.get(ledger, 0):
        try:
            # With the runs' own totals, so that what they have set aside counts as theirs.
            last_read.keep(totals, (yield _Read(ledger, [each.account for each in totals])))
        except (StoreError, TimeoutError):
            _next_try[ledger] = time.monotonic() + _REST_AFTER_FAILURE
    left: dict[str, int] = {}
    for each in shared:
        balance = last_read.balance(each)
        calls_in_flight = Amounts(balance.held.model_calls, balance.held.tool_calls)
        for index, room in balance.room(each.account._replace(mode="enforce"), calls_in_flight).items():
            field = Amounts._fields[index]
            left[field] = max(0, min(room, left.get(field, room)))
    return report.remaining(run, left)


class _Read(NamedTuple):
    """An effect: read balances. Sync code on an event loop waits only a moment for them."""

    ledger: Ledger
    accounts: Sequence[Account]

    def do(self) -> Sequence[Balance]:
        read = partial(self.ledger.balances, self.accounts)
        return (
            on_thread(read).result(_LONGEST_ON_A_LOOP) if self.ledger.durable and running_loop() else read()
        )

    async def ado(self) -> object:
        return await StoreCall(self.ledger.durable, self.ledger.balances, (self.accounts,)).ado()


class LastRead:
    """The balances as the store last gave them to a run, with what the run has spent since."""

    def __init__(self) -> None:
        self._readings: dict[object, tuple[Balance, Amounts]] = {}

    def keep(self, accounts: Sequence[RunAccount], balances: Sequence[Balance]) -> None:
        for each, balance in zip(accounts, balances, strict=True):
            self._readings[queue_of(each)] = balance, each.run.tally.spent

    def balance(self, each: RunAccount) -> Balance:
        unread = Balance(ZERO, ZERO, each.account.limits), ZERO
        balance, spent_then = self._readings.get(queue_of(each), unread)
        return balance._replace(spent=balance.spent.plus(each.run.tally.spent.minus(spent_then)))
