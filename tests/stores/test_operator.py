"""The public `Store`: history, and acting from outside."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from loopbound.reports.store import open_store
from loopbound.stores.approvals import PREFIX, Pending
from loopbound.stores.ledger import CallRecord, RunFinished, StoreError
from loopbound.stores.sql import history
from loopbound.values.decision import Decision
from loopbound.values.outcome import ApprovalRequest, Stop
from tests.stores.kit import balance, begin, call, durable, end, only_sqlite, spend, take, tenant


def now(clock):
    return datetime.fromtimestamp(clock.now(), UTC)


def ask(ledger, run_id="run"):
    request = ApprovalRequest(id="q1", run_id=run_id, bound="usd", limit=Decimal("0.5"))
    pending = Pending(request=request, grant="usd", amount=1)
    assert ledger.compare_and_set(PREFIX + run_id, None, pending.model_dump_json())
    return request


def test_a_run_is_recorded_with_its_steps_and_those_of_its_children(ledger, store):
    begin(ledger, task="ticket 7", tenant="acme")
    begin(ledger, "child", parent="run")
    begin(ledger, "grandchild", parent="child", root="run")
    ledger.settle(take(ledger, 1, label="plan").id, CallRecord(call(0.25), 2.5, True, "boom", "f", "{}"))
    spend(ledger, 0.5, run="grandchild", root="run", kind="tool", name="search")
    take(ledger, 3, run="child", root="run")
    stop = Stop(bound="usd", limit=Decimal("0.50"), used=Decimal("1"), detail="Too dear.")
    end(ledger, status="incomplete", stop=stop)

    [run] = store.runs()
    assert (run.name, run.task, run.tenant, run.status) == ("triage", "ticket 7", "acme", "incomplete")
    assert (run.stop, type(run.stop.used), run.limits) == (stop, Decimal, {"usd": Decimal("0.5")})
    assert (run.usage.usd, run.usage.seconds, run.usage.estimated) == (Decimal("0.75"), 1.5, True)
    first, second, third = store.steps("run")
    assert (first.label, first.error, first.arguments, first.usage.seconds) == ("plan", "boom", "{}", 2.5)
    assert (second.run_id, second.kind, second.name, second.state) == (
        "grandchild",
        "tool",
        "search",
        "settled",
    )
    assert (third.state, third.usage.usd) == ("open", 3)
    assert store.steps("child") == [second, third]
    [figures] = store.figures()
    assert figures[:7] == ("run", "triage", "acme", "ticket 7", "incomplete", "usd", run.limits)
    assert figures[7:] == (pytest.approx(run.started.timestamp()), 1.5, 2, 0, 14, 6, 20, Decimal("0.75"))


def test_runs_are_filtered_and_listed_newest_first(clock, ledger, store, monkeypatch):
    monkeypatch.setattr(history, "PAGE", 2)
    moments = []
    for index in range(5):
        clock.advance(60)
        moments.append(now(clock) - timedelta(seconds=1))
        begin(ledger, str(index), name="ab"[index % 2], tenant=f"t{index // 3}")
        end(ledger, str(index), "failed" if index == 2 else "complete")
    begin(ledger, "n", parent="4")

    def ids(**filters):
        found = [run.run_id for run in store.runs(**filters)]
        assert found == [run.run_id for run in store.figures(**filters)]
        return "".join(found)

    assert (ids(), ids(nested=True), ids(limit=3), ids(limit=0)) == ("43210", "n43210", "432", "")
    assert (ids(name="b"), ids(name=""), ids(tenant="t1"), ids(status="failed")) == ("31", "", "43", "2")
    assert ids(since=moments[1], until=moments[4]) == "321"
    assert ids(status="running", nested=True) == "n"


def test_an_operators_cap_replaces_the_budgets_while_a_run_is_live(ledger, store):
    begin(ledger)
    assert spend(ledger, 1, tenant(cap=1))
    store.set_cap("acme", "2.50")
    assert [spend(ledger, 1, tenant(cap=1)) for _ in range(2)] == [True, False]
    assert [(t.cap, t.cap_is_set) for t in store.tenants()] == [(Decimal("2.5"), True)]
    store.clear_cap("acme")
    assert [(t.cap, t.cap_is_set) for t in store.tenants()] == [(1, False)]
    store.set_cap("new", 0)
    assert not spend(ledger, 0.01, tenant("new"))


def test_a_tenant_with_no_spend_is_listed_while_an_operator_has_set_something(store):
    store.set_cap("acme", 3)
    store.freeze("acme", "unpaid")
    assert [(t.tenant, t.spent.usd, t.cap, t.frozen) for t in store.tenants()] == [("acme", 0, 3, "unpaid")]
    store.unfreeze("acme")
    assert [(t.cap, t.frozen) for t in store.tenants()] == [(3, None)]
    store.clear_cap("acme")
    assert store.tenants() == []


def test_a_question_is_answered_once(ledger, store):
    begin(ledger)
    request = ask(ledger)
    end(ledger, status="paused")
    assert store.approvals() == [request]
    with pytest.raises(LookupError, match="different question"):
        store.answer("run", True, request_id="q0")
    store.answer("run", Decision.grant(usd="0.25"), request_id="q1")
    assert Pending.model_validate_json(ledger.get(PREFIX + "run")[0]).decision == Decision.grant(usd="0.25")
    assert store.approvals() == []
    with pytest.raises(LookupError, match="already been answered"):
        store.answer("run", False)


def test_an_answer_may_hold_any_text(ledger, store):
    begin(ledger)
    ask(ledger)
    store.answer("run", Decision.redirect("a\0\ud800🦀", usd=1))
    assert Pending.model_validate_json(ledger.get(PREFIX + "run")[0]).decision.text == "a\0?🦀"


def test_finishing_a_run_withdraws_its_question(ledger, store):
    begin(ledger)
    ask(ledger)
    end(ledger, status="cancelled")
    with pytest.raises(LookupError, match="not waiting"):
        store.answer("run", True)


def test_stopping_a_paused_run_ends_it_for_good(ledger, store):
    begin(ledger)
    ask(ledger)
    end(ledger, status="paused")
    assert store.stop_run("run", "obsolete")
    assert (store.run("run").status, store.run("run").stop.bound, store.approvals()) == (
        "incomplete",
        "killed",
        [],
    )
    with pytest.raises(RunFinished, match="obsolete"):
        begin(ledger)
    assert not store.stop_run("run")


def test_pruning_forgets_old_runs_and_changes_no_balance(clock, ledger, store, monkeypatch):
    monkeypatch.setattr(history, "PRUNED_AT_FIRST", 2)
    for name in ("old", "paused", "live", "holding", "recent"):
        begin(ledger, name)
        begin(ledger, f"{name} child", parent=name)
        spend(ledger, 1, tenant(period=None), run=f"{name} child", root=name)
        end(ledger, f"{name} child")
        ledger.compare_and_set(f"resume:{name}", None, name)
    ledger.compare_and_set("breaker:db", None, "old")
    take(ledger, 2, tenant(period=None), run="holding")
    for name, status in [("old", "complete"), ("paused", "paused"), ("holding", "complete")]:
        end(ledger, name, status)
    clock.advance(100)
    ledger.poll(["live", "recent"], [])
    end(ledger, "recent")

    assert store.prune(now(clock) - timedelta(seconds=50)) == 2
    assert balance(store) == (5, 2)
    assert {run.run_id.split()[0] for run in store.runs(nested=True)} == {
        "paused",
        "live",
        "holding",
        "recent",
    }
    assert [ledger.get(key)[0] for key in ("resume:old", "resume:paused", "breaker:db")] == [
        None,
        "paused",
        "old",
    ]
    assert len(store.steps("paused")) == 1
    assert (begin(ledger, "old").resumed, store.steps("old"), store.run("old").usage.usd) == (False, [], 0)


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (lambda store: store.run("ghost"), LookupError, "no run 'ghost'"),
        (lambda store: store.steps("ghost"), LookupError, "no run 'ghost'"),
        (lambda store: store.stop_run("ghost"), LookupError, "no run 'ghost'"),
        (lambda store: store.correct("ghost", usd=0), LookupError, "no unconfirmed charge"),
        (lambda store: store.correct("ghost", usd=None), ValueError, "usd"),
        (lambda store: store.freeze("a\0b"), ValueError, "tenant must not contain NUL"),
        (lambda store: store.runs(tenant="\ud800"), ValueError, "tenant must not contain"),
        (lambda store: store.set_cap("acme", -1), ValueError, "usd"),
        (lambda store: store.set_cap("acme", float("nan")), ValueError, "usd"),
        (lambda store: store.runs(status="done"), ValueError, "status must be one of"),
        (lambda store: store.figures(limit=-1), ValueError, "limit"),
        (lambda store: store.prune("yesterday"), TypeError, "before must be a datetime"),
        (lambda store: store.answer("run", "yes"), TypeError, "True, False or a Decision"),
    ],
)
@only_sqlite
def test_a_mistake_is_named(ledger, store, action, error, words):
    begin(ledger)
    with pytest.raises(error, match=words):
        action(store)


@durable
def test_reading_a_store_that_does_not_exist_creates_nothing(store, tmp_path):
    actions = [store.runs, store.figures, store.tenants, store.approvals, store.unconfirmed]
    actions += [lambda: store.prune(datetime.now()), lambda: store.answer("x", True)]
    actions += [lambda: store.correct("x", usd=1)]
    actions += [
        lambda act=act: act("x") for act in (store.steps, store.stop_run, store.unfreeze, store.clear_cap)
    ]
    for action in actions * 2:
        with pytest.raises(StoreError, match="does not exist"):
            action()
    assert list(tmp_path.iterdir()) == []


@only_sqlite
def test_the_environment_names_the_default_store(url, store, monkeypatch):
    store.set_cap("acme", 1)
    assert open_store().tenants() == []
    monkeypatch.setenv("LOOPBOUND_STORE", url)
    assert len(open_store().tenants()) == 1
