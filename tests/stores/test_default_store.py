"""A shared cap is kept, also by a program that names no store."""

import os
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


@pytest.mark.parametrize("how", ["store=", "the provider fixture"])
def test_memory_can_still_be_chosen(model, tmp_path, request, how):
    if how != "store=":
        request.getfixturevalue("provider")
    capped = budget("memory" if how == "store=" else None, tenant_usd="0.10")
    with pytest.warns(UserWarning, match="memory store"):
        capped.run(forever(asker(model), 2), tenant="acme")
    assert (model.bill.usd, list(tmp_path.iterdir())) == (Decimal("0.10"), [])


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
