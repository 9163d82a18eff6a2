"""Every estimated charge can be listed, corrected, or replaced by usage that turns up later."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from loopbound.stores.ledger import CallRecord, RunEnd
from loopbound.values.outcome import Stop
from tests.stores.kit import balance, begin, call, durable, end, in_processes, spend, take, tenant

NOON = datetime(2027, 1, 31, 12, tzinfo=UTC)


def lose(ledger, cost, key="acme", **more):
    hold = take(ledger, 1, tenant(key), **more)
    ledger.settle(hold.id, CallRecord(call(cost), 2.5, estimated=True, error="ReadTimeout"))
    return hold


def test_a_correction_reaches_every_account_and_can_be_made_again(ledger, store):
    begin(ledger, "top", tenant="acme")
    begin(ledger, parent="top", tenant="acme")
    spend(ledger, 0.25, tenant(), root="top")
    lost = lose(ledger, 0.5, root="top")
    end(ledger), end(ledger, "top")
    [charge] = store.unconfirmed()
    assert (charge.id, charge.tenant, charge.state, charge.usage.usd) == (lost.id, "acme", "unconfirmed", 0.5)

    store.correct(lost.id, usd=9)
    store.correct(lost.id, usd="0.125", output_tokens=1)
    assert (balance(store), store.unconfirmed()) == ((0.375, 0), [])
    for used in (store.run("run").usage, store.run("top").usage, store.tenants()[0].spent):
        assert (used.usd, used.tokens, used.estimated) == (0.375, 18, False)
    exact, fixed = store.steps("top")
    assert (fixed.state, fixed.error, fixed.usage.seconds) == ("corrected", "ReadTimeout", 2.5)
    with pytest.raises(LookupError):
        store.correct(exact.id, usd=0)


def test_late_usage_replaces_an_estimate_once_in_its_own_period(clock, ledger, other, store):
    clock.set(NOON)
    begin(ledger)
    lost = lose(ledger, 0.5)
    store.correct(lost.id, usd=0)
    clock.advance(86_400)
    assert other.revise(lost.id, CallRecord(call(0.75), cached=4))
    assert not other.revise(lost.id, CallRecord(call(3))) and not other.revise("ghost", CallRecord(call(3)))
    assert [(each.period, each.spent.usd) for each in store.tenants(past=True)] == [("2027-01", 0.75)]
    [step] = store.steps("run")
    assert (step.state, step.cached_tokens, step.usage.estimated) == ("settled", 4, False)


def test_a_span_of_one_tenants_charges_share_what_was_billed(clock, ledger, store):
    begin(ledger, tenant="acme"), begin(ledger, "theirs", tenant="globex")
    for hour, cost in enumerate([0.5, 0.25, 0.5, 0.5]):
        clock.set(NOON + timedelta(hours=hour, minutes=1))
        lose(ledger, cost), lose(ledger, cost, "globex", run="theirs")
    span = {"since": NOON + timedelta(hours=1), "until": NOON + timedelta(hours=3)}
    assert len(store.unconfirmed(**span)) == 4
    assert store.correct_all(usd="0.1", output_tokens=0, tenant="acme", **span) == 2
    assert store.tenants("acme")[0].spent.usd == Decimal("1.1")
    assert [(round(step.usage.usd, 3), step.usage.tokens) for step in store.steps("run")[1:3]] == [
        (Decimal("0.033"), 7),
        (Decimal("0.067"), 7),
    ]
    assert (balance(store, "globex"), len(store.unconfirmed())) == ((1.75, 0), 6)
    assert store.correct_all(usd=0, tenant="acme", **span) == 0


@durable
def test_corrections_made_at_once_count_once(ledger, store):
    begin(ledger)
    lost = lose(ledger, 0.5)
    in_processes(4, lambda _: store.correct(lost.id, usd=0.25))
    assert balance(store) == (0.25, 0)


def test_only_an_amendment_changes_how_a_complete_run_ended(ledger, store):
    cut = RunEnd("run", "incomplete", Stop(bound="usd"), 9, False, warnings=("b\0", "a"))
    begin(ledger), begin(ledger)
    ledger.close_run(RunEnd("run", "complete", None, 1, True, warnings=("a",)))
    ledger.close_run(cut._replace(hard=True, seconds=1))
    assert store.run("run").status == "complete"
    ledger.close_run(cut._replace(amends=True))
    ledger.close_run(cut._replace(amends=True, status="failed", stop=None))
    run = store.run("run")
    assert (run.status, run.stop.bound, run.hard, run.warnings) == (
        "incomplete",
        "usd",
        False,
        ("a", "b\\x00"),
    )
