"""A shared cap is kept, also by a program that names no store."""

import os
from datetime import datetime
from decimal import Decimal

import pytest

from loopbound import Cap, open_store
from loopbound.cli.options import connect
from tests.stores.agents import asker, budget, elsewhere, forever

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")


@pytest.fixture(autouse=True)
def _no_store_is_named(monkeypatch, tmp_path):
    monkeypatch.delenv("LOOPBOUND_STORE")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("fields", "options"),
    [({"tenant_usd": "0.10"}, {"tenant": "acme"}), ({}, {"caps": [Cap("acme", usd="0.10")]})],
)
def test_three_workers_in_turn_share_one_cap_and_the_command_finds_it(model, fields, options):
    def work():
        return budget(None, **fields).run(forever(asker(model), 2), **options).warnings

    assert [elsewhere(work) for _ in range(3)] == [()] * 3
    assert model.bill.usd == connect(None).tenants("acme")[0].spent.usd == Decimal("0.10")


def test_the_file_is_logged_once_and_git_ignores_it(model, tmp_path, caplog):
    for _ in range(3):
        budget(None, tenant_usd=1).run(asker(model), tenant="acme")
    [said] = caplog.messages
    assert str(tmp_path / ".loopbound/ledger.db") in said
    assert (tmp_path / ".loopbound/.gitignore").read_text() == "*\n"


def test_a_run_with_no_shared_cap_writes_nothing(model, tmp_path):
    outcome = budget(None, usd=1).run(asker(model), tenant="acme")
    assert open_store().run(outcome.run_id).status == "complete"
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(ValueError, match=r"no \.loopbound/ledger\.db here"):
        connect(None)


def test_memory_can_still_be_chosen(model, tmp_path):
    capped = budget("memory", tenant_usd="0.10")
    with pytest.warns(UserWarning, match="memory store"):
        capped.run(asker(model), tenant="acme")
    assert (model.bill.calls, list(tmp_path.iterdir())) == (1, [])


@pytest.mark.parametrize("obstacle", ["a file", "a directory", "no working directory"])
def test_nothing_is_sent_if_the_file_cannot_be_written(model, tmp_path, obstacle):
    if obstacle == "a file":
        (tmp_path / ".loopbound").touch()
    elif obstacle == "a directory":
        (tmp_path / ".loopbound/ledger.db").mkdir(parents=True)
    else:
        os.rmdir(tmp_path)
    stop = budget(None, tenant_usd=1).run(asker(model), tenant="acme").stop
    assert (stop.bound, model.bill.calls) == ("store", 0)
    assert ("is gone" if obstacle == "no working directory" else "set store=") in stop.detail


def test_open_store_freezes_a_tenant_before_its_first_run_whether_or_not_it_has_a_cap(model):
    open_store().freeze("acme", "unpaid")
    budgets = budget(None, tenant_usd=1), budget(None)
    assert [each.run(asker(model), tenant="acme").stop.bound for each in budgets] == ["killed"] * 2
    open_store().unfreeze("acme")
    assert [each.run(asker(model), tenant="acme").status for each in budgets] == ["complete"] * 2
    assert model.bill.calls == 2


def test_open_store_reads_and_answers_the_runs_in_the_file_and_those_in_memory(model):
    ask, store, never = asker(model), open_store(), datetime(3000, 1, 1)
    store.prune(never)
    fields = {"model_calls": 1, "on_limit": "escalate"}
    budgets = {"capped": budget(None, tenant_usd=1, **fields), "plain": budget(None, **fields)}
    for name, each in budgets.items():
        each.run(lambda: (ask(stream=True).close(), ask()), tenant=name, run_id=name)
    assert (
        [run.run_id for run in store.runs()] == [run.run_id for run in store.figures()] == ["plain", "capped"]
    )
    assert (
        [each.tenant for each in store.tenants()] == [each.run_id for each in store.approvals()] == [*budgets]
    )
    assert [each.run_id for each in store.unconfirmed()] == [*budgets]
    assert store.correct_all(usd=0, since=store.run("capped").started) == 2
    for name, each in budgets.items():
        store.answer(name, True)
        assert each.run(ask, tenant=name, run_id=name).usage.usd == Decimal("0.01")
        assert (len(store.steps(name)), store.stop_run(name)) == (2, False)
    assert store.prune(never) == 2
