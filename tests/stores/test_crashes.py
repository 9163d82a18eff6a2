"""What a dead process leaves behind. The store's clock is moved in place of waiting for leases."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from loopbound.stores.ledger import CallRecord, RunFinished
from loopbound.stores.sql.database import Transaction
from loopbound.stores.sql.holds import LEASE
from tests.stores.kit import a_hold, balance, begin, call, durable, end, spend, take, tenant

pytestmark = durable


@pytest.fixture
def orphan(clock, other):
    """A hold of $0.60 whose process has been silent for longer than its lease."""
    begin(other, tenant="acme")
    hold = take(other, 0.6, tenant(cap=1))
    clock.advance(LEASE + 1)
    return hold


def test_a_dead_processs_hold_becomes_a_visible_charge_that_an_operator_corrects(orphan, ledger, store):
    [charge] = store.unconfirmed()
    assert (charge.id, charge.usage.usd, charge.usage.estimated) == (orphan.id, Decimal("0.6"), True)
    assert store.steps("run") == [charge]
    assert (balance(store), store.run("run").usage.estimated) == ((0.6, 0), True)

    store.correct(charge.id, usd="0.05", output_tokens=1)
    usage = store.run("run").usage
    assert (usage.model_calls, usage.tokens, usage.usd, usage.estimated) == (1, 8, Decimal("0.05"), False)
    assert (balance(store), store.unconfirmed(), store.steps("run")[0].state) == ((0.05, 0), [], "corrected")
    assert spend(ledger, 0.95, tenant(cap=1))


def test_a_refusal_sweeps_so_nobody_waits_for_the_dead(orphan, ledger):
    found = ledger.hold(a_hold(0.6, tenant(cap=1))).balances[1]
    assert (found.spent.usd, found.held.usd) == (orphan.amounts.usd, 0)


def test_a_crashed_run_resumes_with_its_hold_charged_and_its_clock_still_running(orphan, ledger, store):
    state = begin(ledger)
    assert (state.resumed, state.used, state.estimated) == (True, orphan.amounts, True)
    assert state.seconds > LEASE
    assert (store.run("run").status, store.run("run").tenant) == ("running", "acme")


@pytest.mark.parametrize("operator_first", [False, True])
def test_a_process_that_was_only_slow_settles_to_the_truth(orphan, other, store, operator_first):
    assert store.unconfirmed()
    if operator_first:
        store.correct(orphan.id, usd=0)
    other.poll(["run"], [])
    other.settle(orphan.id, CallRecord(call(0.1)))
    assert (balance(store), store.unconfirmed(), len(store.steps("run"))) == ((0.1, 0), [], 1)
    assert not store.run("run").usage.estimated


def test_a_run_that_nobody_polls_shows_as_crashed_and_can_be_ended(orphan, ledger, store):
    assert [run.run_id for run in store.runs(status="crashed")] == ["run"]
    assert store.run("run").usage.seconds < LEASE
    assert store.stop_run("run", "abandoned")
    with pytest.raises(RunFinished):
        begin(ledger)


def test_pruning_keeps_an_unconfirmed_charge_until_it_is_corrected(orphan, store):
    future = datetime(2100, 1, 1, tzinfo=UTC)
    assert store.prune(future) == 0
    store.correct(orphan.id, usd=0.2)
    assert (store.prune(future), balance(store)) == (1, (0.2, 0))


def test_a_prepaid_call_of_a_dead_process_is_not_in_doubt(clock, other, store):
    begin(other)
    take(other, 0.25, tenant(), prepaid=True)
    clock.advance(LEASE + 1)
    assert (store.unconfirmed(), balance(store), store.run("run").usage.estimated) == ([], (0.25, 0), False)


def test_polling_keeps_a_long_call_alive_and_seldom_writes(clock, ledger, store, monkeypatch):
    begin(ledger)
    hold = take(ledger, 0.6, tenant())
    commits, commit = [], Transaction.commit
    monkeypatch.setattr(Transaction, "commit", lambda tx: commits.append(commit(tx)))
    for _ in range(60):
        clock.advance(0.5)
        ledger.poll(["run"], ["acme"])
    assert 3 <= len(commits) <= 20
    assert (store.run("run").status, balance(store)) == ("running", (0, 0.6))
    with pytest.raises(LookupError):
        store.correct(hold.id, usd=0)


def test_a_late_poll_does_not_revive_a_paused_run(clock, ledger):
    begin(ledger)
    end(ledger, status="paused")
    clock.advance(1000)
    ledger.poll(["run"], [])
    assert begin(ledger).seconds < 100
