"""A budget's store, caps and freezes hold whatever run it is inside."""

import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from loopbound import Budget, Cap, open_store
from loopbound.stores import ledger_for
from loopbound.stores.ledger import StoreError
from loopbound.testing import Reply, hangs
from tests.stores.agents import asker, budget, elsewhere, forever, until
from tests.stores.kit import balance, durable, in_processes, only_postgres, only_sqlite

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")


@pytest.fixture
def outer_url(tmp_path):
    return f"sqlite:///{tmp_path}/outer.db"


@durable
def test_a_tenants_cap_and_freeze_hold_inside_a_run_that_has_only_a_deadline(url, store, model):
    def job():
        inner = budget(url, tenant_usd="0.10")
        return Budget(seconds=60).run(lambda: inner.run(forever(asker(model), 2), tenant="acme")).value

    store.freeze("acme", "unpaid")
    assert (job().stop.bound, model.bill.calls) == ("killed", 0)
    store.unfreeze("acme")
    assert [elsewhere(job).stop.bound for _ in range(2)] == ["tenant_usd"] * 2
    assert model.bill.usd == Decimal("0.10") and balance(store) == (0.1, 0)
    assert [run.status for run in store.runs()] == ["incomplete"] * 3


def test_a_cap_with_no_store_is_kept_in_the_default_file_also_inside_another_run(
    model, monkeypatch, tmp_path
):
    monkeypatch.delenv("LOOPBOUND_STORE")
    monkeypatch.chdir(tmp_path)
    inner = budget(None, tenant_usd="0.10")
    for _ in range(2):
        elsewhere(lambda: Budget().run(lambda: inner.run(forever(asker(model), 2)), tenant="acme").status)
    assert model.bill.usd == open_store().tenants("acme")[0].spent.usd == Decimal("0.10")


@only_sqlite
def test_a_budget_that_names_no_store_uses_the_nearest_above_it(url, store, model):
    budget(url).run(
        lambda: budget(None, tenant_usd=1).run(asker(model), tenant="acme", run_id="inner"), run_id="outer"
    )
    assert (balance(store), store.run("inner").parent_id) == ((0.01, 0), "outer")


@durable
def test_racing_processes_pass_neither_stores_cap_and_leave_nothing_held(url, outer_url, store, model):
    model.script = lambda request: Reply("More.", output_tokens=10 + request.number % 7 * 5)

    def work(index):
        agent = forever(asker(model), 5)

        def job(_):
            inner = budget(url, tenant_usd="0.3")
            return budget(outer_url, model_calls=None).run(
                lambda: inner.run(agent, tenant=f"t{index % 2}"), caps=[Cap("team", usd="0.5")]
            )

        with ThreadPoolExecutor(3) as threads:
            return {
                outcome.stop.bound if outcome.stop else outcome.value.stop.bound
                for outcome in threads.map(job, range(3))
            }

    assert set().union(*in_processes(3, work)) <= {"caps", "tenant_usd"}
    [team], tenants = open_store(outer_url).tenants(), store.tenants()
    assert (
        Decimal("0.4")
        < model.bill.usd
        == team.spent.usd
        == sum(each.spent.usd for each in tenants)
        <= Decimal("0.5")
    )
    assert all(each.spent.usd <= each.cap and not each.held.usd for each in [team, *tenants])


@only_sqlite
def test_one_name_in_two_stores_is_two_caps(url, outer_url, store, model):
    ask, outer = asker(model), budget(outer_url, tenant_usd=1)
    outer.run(lambda: [ask(50), budget(url, tenant_usd="0.2").run(forever(ask, 10))], tenant="acme")
    assert (balance(open_store(outer_url)), balance(store)) == ((0.7, 0), (0.2, 0))


@only_sqlite
def test_two_spellings_of_one_file_are_one_store(url, store, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    budget("sqlite:///store.db").run(lambda: budget(url, tenant_usd=1).run(asker(model)), tenant="acme")
    assert balance(store) == (0.01, 0)


@only_sqlite
def test_the_outer_bounds_still_hold_through_a_third_run_in_the_first_store(url, outer_url, store, model):
    def innermost():
        return budget(outer_url).run(forever(asker(model)), run_id="innermost")

    outcome = budget(outer_url, model_calls=3).run(
        lambda: budget(url).run(innermost, run_id="middle"), run_id="top"
    )
    assert (outcome.stop.bound, model.bill.calls, len(store.steps("middle"))) == ("model_calls", 3, 3)
    assert [step.run_id for step in open_store(outer_url).steps("top")] == ["innermost"] * 3


@only_sqlite
def test_an_inner_run_is_stopped_from_its_store_in_mid_call(url, store, model):
    model.script = hangs()
    threading.Thread(target=lambda: until(lambda: model.requests) and store.stop_run("inner")).start()
    outcome = Budget(seconds=30).run(lambda: budget(url).run(asker(model), run_id="inner"))
    assert outcome.value.stop.bound == "killed"


@only_sqlite
def test_an_inner_run_pauses_in_its_store_and_resumes_in_another_process(url, store, model):
    asking = budget(url, model_calls=1, on_limit="escalate")

    def job():
        return Budget().run(lambda: asking.run(forever(asker(model)), run_id="job").status).value

    assert elsewhere(job) == "paused"
    store.answer("job", True)
    assert (elsewhere(job), model.bill.calls) == ("paused", 2)


@pytest.mark.parametrize("outer_action", ["stop", "warn"])
def test_an_inner_store_that_fails_stops_its_own_run_only(model, tmp_path, outer_action):
    ask, inner = asker(model), budget(f"sqlite:///{tmp_path}/nowhere/store.db", tenant_usd=1)
    outcome = budget(None, on_limit=outer_action).run(lambda: (inner.run(ask, tenant="acme"), ask()))
    assert (outcome.status, outcome.value[0].stop.bound, model.bill.calls) == ("complete", "store", 1)


@only_sqlite
def test_a_hold_that_the_outer_store_fails_to_take_is_given_back(url, outer_url, store, model, monkeypatch):
    outer = open_store(outer_url)._backend

    def hold(asked, real=outer.hold):
        if asked.choose is None:
            raise StoreError("The disk is full.")
        return real(asked)

    monkeypatch.setattr(outer, "hold", hold)
    inner = budget(url, tenant_usd=1)
    outcome = budget(outer_url).run(lambda: inner.run(asker(model), tenant="acme"))
    assert ((outcome.stop or outcome.value.stop).bound, model.bill.calls, balance(store)) == (
        "store",
        0,
        (0, 0),
    )


@only_postgres
def test_two_urls_of_one_database_never_pass_a_cap_or_the_deadline(url, store, model):
    """Nothing tells that they are one, so a cap that both name is charged twice."""
    inner = budget(f"{url}&application_name=inner", tenant_usd="0.10")
    outer = budget(url, tenant_usd="0.10", seconds=1.5)
    outer.run(lambda: inner.run(forever(asker(model), 3)), tenant="acme")
    assert 0 < model.bill.usd <= Decimal("0.10") and balance(store)[1] == 0


def test_two_users_of_one_server_may_have_two_stores_and_a_password_makes_no_difference():
    ann, ann_again, bob = (
        ledger_for(f"postgresql://{who}@127.0.0.1/db").address for who in ("ann:ann", "ann:2", "bob:bob")
    )
    assert ann == ann_again != bob
