"""The memory store forgets old history, and nothing that is in use."""

import gc

import pytest

from loopbound.stores import memory
from loopbound.stores.ledger import CallRecord, StoreError
from tests.stores.kit import balance, begin, call, end, only_memory, spend, take, tenant

pytestmark = only_memory


def finish_many(ledger, count, status="complete", prefix="r"):
    for index in range(count):
        begin(ledger, run_id := f"{prefix}{index}")
        ledger.compare_and_set(f"resume:{run_id}", None, run_id)
        spend(ledger, 1, tenant(), run=run_id)
        end(ledger, run_id, status)


def test_history_stops_growing_and_balances_do_not_shrink(ledger, store):
    counts = []
    for prefix in "ab":
        finish_many(ledger, 3000, prefix=prefix)
        gc.collect()
        counts.append(len(gc.get_objects()))
    assert counts[1] - counts[0] < 500
    assert len(store.runs(limit=None)) == len(ledger.values("resume:")) == memory.KEPT_FINISHED
    assert balance(store) == (6000, 0)
    with pytest.raises(StoreError, match="no longer in the store"):
        spend(ledger, 1, run="a0")


def test_a_long_run_keeps_its_latest_steps_and_its_whole_total(ledger, store):
    begin(ledger)
    for _ in range(memory.KEPT_STEPS + 10):
        spend(ledger, 1)
    assert (len(store.steps("run")), store.run("run").usage.usd) == (
        memory.KEPT_STEPS,
        memory.KEPT_STEPS + 10,
    )


def test_runs_in_use_are_never_evicted(ledger, store, monkeypatch):
    monkeypatch.setattr(memory, "KEPT_FINISHED", 5)
    monkeypatch.setattr(memory, "KEPT_PAUSED", 5)
    for run_id in ("live", "holding", "parent", "resumed"):
        begin(ledger, run_id)
    begin(ledger, "child", parent="parent")
    hold = take(ledger, 1, run="holding")
    end(ledger, "holding"), end(ledger, "parent"), end(ledger, "resumed", "paused")
    begin(ledger, "resumed")
    finish_many(ledger, 20)
    finish_many(ledger, 20, "paused", prefix="p")

    ledger.settle(hold.id, CallRecord(call(0.5)))
    assert store.run("holding").usage.usd == 0.5
    assert spend(ledger, 1, run="child", root="parent")
    assert [run.run_id for run in store.runs(status="running")] == ["resumed", "live"]
    assert [run.run_id for run in store.runs(status="paused")] == ["p19", "p18", "p17", "p16", "p15"]
