"""Any order of holds, settlements, releases, nesting and expiry agrees with plain arithmetic."""

import uuid

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from loopbound.stores.backend import ChargeQuery
from loopbound.stores.ledger import Account, CallRecord, HoldRequest
from loopbound.values.amounts import Amounts, Limits
from tests.stores.kit import begin

COSTS = st.integers(0, 12)


def test_the_ledger_agrees_with_a_model(clock, ledger, other):
    class Books(RuleBasedStateMachine):
        chains, ids = Bundle("chains"), Bundle("ids")

        def __init__(self):
            super().__init__()
            self.tenants = [Account(None, uuid.uuid4().hex, Limits(usd=cap)) for cap in (20, 45)]
            self.accounts = list(self.tenants)
            self.calls = {}  # id -> accounts, cost and state

        def sum_of(self, account, *states, but=None):
            return sum(
                cost
                for hold_id, (accounts, cost, state) in self.calls.items()
                if account in accounts and state in states and hold_id != but
            )

        @initialize(target=chains)
        def root(self):
            return self.nest((), 60)

        @rule(target=chains, chain=chains, cap=st.integers(0, 40))
        def nest(self, chain, cap):
            run = Account(uuid.uuid4().hex, "", Limits(usd=cap))
            begin(
                ledger, run.run_id, parent=chain[0].run_id if chain else None, root=(run, *chain)[-1].run_id
            )
            self.accounts.append(run)
            return run, *chain

        @rule(target=ids, chain=chains, cost=COSTS, shared=st.sets(st.integers(0, 1)), prepaid=st.booleans())
        def hold(self, chain, cost, shared, prepaid):
            accounts = (*chain, *(self.tenants[index] for index in shared))
            self.ask(hold_id := uuid.uuid4().hex, accounts, cost, prepaid)
            return hold_id

        @rule(hold_id=ids, chain=chains, cost=COSTS)
        def replace(self, hold_id, chain, cost):
            if hold_id in self.calls and self.calls[hold_id][2] != "settled":
                self.ask(hold_id, chain, cost, False)

        def ask(self, hold_id, accounts, cost, prepaid):
            runs = [account.run_id for account in accounts if account.run_id]
            hold = HoldRequest(
                hold_id, runs[0], runs[-1], accounts, Amounts(usd=cost), "model", "m", "", prepaid
            )
            room = min(
                a.limits.usd - self.sum_of(a, "held", "spent", "settled", but=hold_id) for a in accounts
            )
            assert ledger.hold(hold).granted == (not cost or cost <= room)
            if not cost or cost <= room:
                self.calls[hold_id] = accounts, cost, "spent" if prepaid else "held"

        @rule(hold_id=ids, cost=st.none() | COSTS, elsewhere=st.booleans())
        def settle_or_release(self, hold_id, cost, elsewhere):
            (other if elsewhere else ledger).settle(
                hold_id, None if cost is None else CallRecord(Amounts(usd=cost))
            )
            if hold_id in self.calls and self.calls[hold_id][2] != "settled":
                self.calls[hold_id] = self.calls[hold_id][0], cost or 0, "settled"

        @rule()
        def go_silent(self):
            if ledger.durable:
                clock.advance(1000)
                other.unconfirmed(ChargeQuery())
                for hold_id, (accounts, cost, state) in self.calls.items():
                    self.calls[hold_id] = accounts, cost, "spent" if state == "held" else state

        @invariant()
        def balances_agree(self):
            if root := self.accounts[2:] and self.accounts[2].run_id:
                look = HoldRequest("look", root, root, tuple(self.accounts), Amounts(usd=999), "model", "m")
                found = [(each.spent.usd, each.held.usd) for each in other.hold(look).balances]
                assert found == [
                    (self.sum_of(a, "spent", "settled"), self.sum_of(a, "held")) for a in self.accounts
                ]

    run_state_machine_as_test(Books, settings=settings(max_examples=25, stateful_step_count=30))
