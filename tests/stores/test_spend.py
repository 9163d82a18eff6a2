"""The totals by day agree with the balances, whatever happens to a charge."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from loopbound.stores.ledger import CallRecord, StoreError
from loopbound.values.amounts import Amounts
from tests.stores.kit import begin, call, durable, end, only_memory, spend, take, tenant, usd


@durable
def test_spend_follows_corrections_crashes_and_late_usage_and_outlives_a_prune(clock, ledger, store):
    def totals():
        [each] = store.spend(["tenant", "name"])
        assert (each.tenant, each.name, each.usd) == ("acme", "top", store.tenants()[0].spent.usd)
        return (
            each.calls,
            each.cached_tokens,
            float(each.usd),
            each.estimated_calls,
            float(each.estimated_usd),
        )

    clock.set(datetime(2027, 1, 20, 23, 59, tzinfo=UTC))
    begin(ledger, "top", name="top", tenant="acme"), begin(ledger, parent="top", tenant="acme")
    paid, lost, dead = (take(ledger, 1, tenant(), root="top") for _ in range(3))
    ledger.settle(paid.id, CallRecord(call(0.5), cached=4))
    ledger.settle(lost.id, CallRecord(call(0.25), estimated=True))
    assert totals() == (2, 4, 0.75, 1, 0.25)
    clock.advance(120)
    assert totals() == (3, 4, 1.75, 2, 1.25)
    store.correct(dead.id, usd=0), ledger.revise(lost.id, CallRecord(call(0.125), cached=1))
    assert totals() == (3, 5, 0.625, 0, 0)
    ledger.settle(dead.id, CallRecord(call(0.25)))
    for price in (0, 2):
        tool = take(ledger, 0, tenant(), root="top", kind="tool", name="maps", prepaid=True)
        ledger.settle(tool.id, CallRecord(Amounts(tool_calls=1, usd=usd(price))))
    end(ledger), end(ledger, "top")
    assert store.prune(datetime(2027, 1, 22, tzinfo=UTC)) == 2
    assert totals() == (4, 5, 2.875, 0, 0)
    days = [(each.day.day, each.model, each.usd) for each in store.spend(["day", "model"])]
    assert days == [(20, "gpt", 0.875), (21, "tool:maps", 2)]
    assert [each.usd for each in store.spend(since=date(2027, 1, 21))] == [2]
    assert [each.usd for each in store.spend(until=date(2027, 1, 21))] == [0.875]


@durable
def test_runs_of_no_tenant_add_up_exactly(ledger, store):
    for index in range(20):
        begin(ledger, f"r{index}")
        spend(ledger, "400000.000000000001", run=f"r{index}")
    assert [(each.tenant, each.usd) for each in store.spend()] == [("", Decimal("8000000.00000000002"))]


@only_memory
def test_the_memory_store_says_that_it_keeps_no_totals(store):
    with pytest.raises(StoreError, match="keeps no totals"):
        store.spend()
