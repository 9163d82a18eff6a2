"""What every store promises the runtime."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from loopbound.stores.backend import Query
from loopbound.stores.ledger import Account, CallRecord, Kill, RunEnd, RunFinished, RunStart, StoreError
from loopbound.values.amounts import ZERO, Amounts, Limits
from loopbound.values.outcome import Stop
from tests.stores.kit import a_hold, balance, begin, call, end, spend, take, tenant, total, usd


@pytest.fixture(autouse=True)
def _a_run(clock, ledger):
    assert not begin(ledger).resumed


def test_a_hold_settles_to_the_true_cost_exactly_once(ledger, store):
    hold = take(ledger, 0.5, tenant(cap=1))
    assert balance(store) == (0, 0.5)
    for _ in range(2):
        ledger.settle(hold.id, CallRecord(call(0.1)))
    ledger.settle(hold.id, None)
    assert balance(store) == (0.1, 0)
    assert len(store.steps("run")) == 1


def test_a_hundred_cancelled_calls_leave_nothing_held_or_spent(ledger, store):
    for hold in [take(ledger, 0.01, tenant(cap=1)) for _ in range(100)]:
        ledger.settle(hold.id, None)
    assert balance(store) == (0, 0)
    assert store.steps("run") == []


def test_one_full_account_refuses_the_hold_for_all(ledger, store):
    accounts = tenant("team", 100), tenant("user", 1)
    assert [spend(ledger, 0.4, *accounts) for _ in range(3)] == [True, True, False]
    assert balance(store, "team") == balance(store, "user") == (0.8, 0)
    verdict = ledger.hold(a_hold(0.4, *accounts))
    assert verdict.balances[2][:3] == (call(0.4).plus(call(0.4)), ZERO, Limits(usd=usd(1)))


def test_a_cap_can_be_met_exactly_and_zero_means_zero(ledger):
    assert spend(ledger, 1, tenant(cap=1))
    assert not spend(ledger, "0.000000000001", tenant(cap=1))
    assert not spend(ledger, 0.01, tenant("broke", cap=0))
    assert spend(ledger, 0.01, tenant("broke", cap=None))


def test_room_is_kept_and_a_shadow_account_only_counts(ledger, store):
    assert not spend(ledger, 0.6, tenant(cap=1, keep=call(0.5)))
    assert spend(ledger, 2, tenant(cap=1, mode="warn"))
    assert balance(store) == (2, 0)


def test_a_granted_hold_replaces_its_namesake_and_a_refused_one_does_not(ledger, store):
    first = take(ledger, 0.7, tenant(cap=1))
    verdict = ledger.hold(first._replace(amounts=call(0.9)))
    assert verdict.granted
    assert verdict.balances[1].held == ZERO
    assert not ledger.hold(first._replace(amounts=call(1.1))).granted
    assert balance(store) == (0, 0.9)
    take(ledger, 0.2, tenant("globex"), id=first.id)
    assert (balance(store), balance(store, "globex")) == ((0, 0), (0, 0.2))


def test_a_prepaid_hold_is_spent_at_once_and_can_be_refunded(ledger, store):
    kept, refunded = (take(ledger, 0.25, tenant(), prepaid=True) for _ in range(2))
    assert balance(store) == (0.5, 0)
    ledger.settle(kept.id, CallRecord(kept.amounts))
    ledger.settle(refunded.id, None)
    assert balance(store) == (0.25, 0)


def test_an_account_named_twice_is_charged_once_under_both_limits(ledger, store):
    assert [spend(ledger, 0.4, tenant(cap=5), tenant(cap=1)) for _ in range(3)] == [True, True, False]
    assert balance(store) == (0.8, 0)


def test_a_key_has_a_balance_for_each_kind_of_period(ledger, store, clock):
    clock.set(datetime(2031, 1, 15, 10, 30, tzinfo=UTC))
    spend(ledger, 1, tenant(period="hour"), tenant(period="day"), tenant(period=None))
    spend(ledger, 2, tenant(period="day"), tenant(period="month"))
    spent = {record.period: record.spent.usd for record in store.tenants()}
    assert spent == {"2031-01-15T10": 1, "2031-01-15": 3, "2031-01": 2, None: 1}


@pytest.mark.parametrize(
    ("period", "old"), [("hour", "2031-12-31T23"), ("day", "2031-12-31"), ("month", "2031-12")]
)
def test_midnight_on_the_stores_clock_opens_a_new_period(ledger, store, clock, period, old):
    clock.set(datetime(2031, 12, 31, 23, 59, 30, tzinfo=UTC))
    account = tenant(cap=1, period=period)
    late = take(ledger, 1, account)
    assert not spend(ledger, 0.25, account)
    clock.advance(31)
    assert spend(ledger, 0.25, account)
    ledger.settle(late.id, CallRecord(call(0.9)))
    assert balance(store) == (0.25, 0)
    past = store.tenants(past=True)[0]
    assert (past.period, past.spent.usd, past.held.usd) == (old, Decimal("0.9"), 0)


def test_a_balance_past_64_bits_stays_exact(ledger, store):
    for _ in range(3):
        assert spend(ledger, "8999999.000000000001", tenant())
    assert store.tenants()[0].spent.usd == store.run("run").usage.usd == Decimal("26999997.000000000003")
    assert next(store.figures()).usd == Decimal("26999997.000000000003")


def test_threads_cannot_race_past_a_cap(ledger):
    with ThreadPoolExecutor(16) as threads:
        assert sum(threads.map(lambda _: spend(ledger, 0.03, tenant(cap=1)), range(100))) == 33


def test_accounts_named_in_opposite_orders_do_not_deadlock(ledger, store):
    keys = [tenant(key) for key in "abcd"]

    def work(index):
        begin(ledger, f"r{index}")
        return all(spend(ledger, 1, *keys[:: (-1) ** index], run=f"r{index}") for _ in range(10))

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(work, range(8)))
    assert [record.spent.usd for record in store.tenants()] == [80] * 4


def test_a_paused_run_resumes_with_its_counts_grants_memory_and_clock(ledger, other, clock):
    hold = take(ledger, 0.1, Account("run", "tool:search", Limits(model_calls=1)))
    ledger.settle(hold.id, CallRecord(call(0.1), estimated=True), {"run": "hashes"})
    ledger.adjust("run", {"model_calls": 2})
    assert ledger.adjust("run", {"model_calls": 3, "usd": 10**20}) == {"model_calls": 5, "usd": 10**20}
    clock.advance(100)
    end(ledger, status="paused")
    clock.advance(3600)
    state = begin(other)
    assert state._replace(seconds=0) == (
        True,
        0,
        call(0.1),
        True,
        {"model_calls": 5, "usd": 10**20},
        "hashes",
        "",
    )
    assert 100 <= state.seconds < 130
    assert not spend(other, 0.1, Account("run", "tool:search", Limits(model_calls=1)))


@pytest.mark.parametrize("status", ["complete", "incomplete", "cancelled"])
def test_a_finished_id_is_refused(ledger, other, status):
    end(ledger, status=status)
    with pytest.raises(RunFinished, match=f"'run' has finished: it ended as {status}"):
        begin(other)


def test_a_second_process_shares_the_budget_even_after_the_first_has_finished(ledger, other, store):
    three = total(model_calls=3)
    assert spend(ledger, 0, three)
    assert begin(other).used.model_calls == 1
    assert spend(ledger, 0, three)
    end(ledger)
    assert [spend(other, 0, three) for _ in range(2)] == [True, False]
    assert end(other, status="paused", hard=False).used.model_calls == 3
    assert (store.run("run").status, store.run("run").hard) == ("complete", False)


def test_one_process_pausing_does_not_stop_the_clock_of_another(ledger, other, clock):
    begin(other)
    end(ledger, status="paused")
    clock.advance(100)
    other.poll(["run"], [])
    assert begin(ledger).seconds >= 100


def test_work_that_outlives_its_run_stays_under_its_bounds(ledger):
    end(ledger)
    assert [spend(ledger, 0, total(model_calls=1)) for _ in range(2)] == [True, False]


def test_a_hold_for_an_unknown_run_is_an_error(ledger):
    with pytest.raises(StoreError, match="'ghost' is no longer in the store"):
        spend(ledger, 1, run="ghost")


def test_stopping_a_run_refuses_its_children_and_shows_in_the_poll(ledger, store):
    begin(ledger, "child", parent="run")
    assert ledger.poll(["run", "child"], ["acme"]) == []
    assert store.stop_run("run", "runaway")
    verdict = ledger.hold(a_hold(0, run="child", root="run"))
    assert (verdict.granted, verdict.killed) == (False, Kill("run", None, "runaway"))
    assert ledger.poll(["run", "child"], ["acme"]) == [verdict.killed]


def test_a_frozen_key_refuses_even_a_shadow_account_until_it_thaws(ledger, store):
    store.freeze("acme", "unpaid")
    assert ledger.hold(a_hold(0, tenant(mode="warn"))).killed == Kill(None, "acme", "unpaid")
    assert ledger.poll(["run"], ["acme", "globex"]) == [Kill(None, "acme", "unpaid")]
    assert spend(ledger, 0, tenant("globex"))
    store.unfreeze("acme")
    assert spend(ledger, 0, tenant())


def test_a_call_made_during_an_outage_is_charged_whatever_has_happened_since(ledger, store):
    store.freeze("acme")
    store.stop_run("run")
    assert spend(ledger, 2, tenant(cap=1), late=True)
    assert balance(store) == (2, 0)


def test_a_shared_value_changes_only_from_the_value_expected(ledger, other, clock):
    assert ledger.compare_and_set("breaker:db", None, "")
    assert not other.compare_and_set("breaker:db", None, "2")
    clock.advance(1000)
    assert other.get("breaker:db") == ("", pytest.approx(clock.now(), abs=30))
    assert other.compare_and_set("breaker:db", "", None)
    assert ledger.get("breaker:db")[0] is None


def test_racing_updates_of_a_shared_value_lose_nothing(ledger):
    def add(_):
        while not ledger.compare_and_set("n", old := ledger.get("n")[0], str(int(old or 0) + 1)):
            pass

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(add, range(60)))
    assert ledger.get("n")[0] == "60"


TEXTS = ["'; DROP TABLE loopbound_runs; --", '"{in}" ? $1 %s \\ \\u0000', "🦀 é\n\x1b[31m", "007", "1e3"]


@pytest.mark.parametrize("text", [*TEXTS, "".join(map(chr, range(0x1F000, 0x1F000 + 500)))], ids=range(6))
def test_any_key_is_stored_as_text(ledger, store, text):
    begin(ledger, text, name=text, task=text, tenant=text)
    assert spend(ledger, 1, tenant(text, 1), Account(text, text, Limits()), run=text, name=text, label=text)
    assert not spend(ledger, 1, tenant(text, 1), run=text)
    store.freeze(text, text)
    assert ledger.poll([text], [text]) == [Kill(None, text, text)]
    [run], [step] = store.runs(name=text, tenant=text), store.steps(text)
    assert {run.run_id, run.task, step.name, step.label, store.tenants()[0].tenant} == {text}


def test_nul_and_lone_surrogates_never_break_a_run(ledger, other, store):
    odd, shown = "a\0b\ud800", "a\\x00b\\ud800"
    begin(ledger, "odd", name=odd, task=odd)
    part = Account("odd", odd * 2000, Limits(model_calls=1))
    hold = take(ledger, 0, part, run="odd", name=odd, label=odd)
    ledger.settle(hold.id, CallRecord(Amounts(1), 0, False, odd, odd, odd), {"odd": odd})
    assert not spend(ledger, 0, part, run="odd")
    assert spend(ledger, 0, part._replace(key=shown * 2000), run="odd")
    ledger.adjust("odd", {odd: 1})
    assert ledger.compare_and_set(odd, None, odd)
    assert (other.get(odd)[0], other.get(shown)[0]) == (odd, None)
    end(ledger, "odd", "paused", Stop(bound="tools", detail=odd))
    run, step = store.run("odd"), store.steps("odd")[0]
    assert {run.name, run.task, run.stop.detail, step.name, step.label, step.error, step.arguments} == {shown}
    assert begin(other, "odd")[4:6] == ({odd: 1}, odd)


def test_a_runs_first_seed_is_kept_until_it_finishes(ledger, other):
    def start(ledger, seed):
        return ledger.open_run(RunStart("job", "job", None, "", None, None, {}, seed))

    assert start(ledger, "first").seed == "first"
    assert end(ledger, "job", "paused").seed == start(other, "second").seed == "first"
    assert end(other, "job").seed == ""


def test_a_diagnosis_is_kept_with_the_ending_that_it_explains(ledger, other):
    def diagnosis():
        return other.runs(Query("run"))[0].run.diagnosis

    begin(ledger)
    ledger.close_run(RunEnd("run", "paused", None, 1, True, diagnosis='{"place": "agent.py:41"}'))
    assert diagnosis() == '{"place": "agent.py:41"}'
    begin(ledger)
    end(ledger)
    assert diagnosis() is None
