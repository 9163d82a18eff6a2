"""A run whose store fails, on the provider's bill."""

import resource
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from decimal import Decimal

import pytest

from loopbound import ToolRule, bounded_tool, open_store
from loopbound.lifecycle import watchdog
from loopbound.stores.sql import database
from loopbound.testing import Reply
from tests.stores.agents import asker, budget, elsewhere, forever, until
from tests.stores.kit import durable, only_sqlite
from tests.stores.postgres import PASSWORD, free_port

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")


@pytest.fixture
def outage(request, url, tmp_path, monkeypatch):
    """`begin()` takes the store away, and `close()` brings it back."""
    server = url.startswith("postgres") and request.getfixturevalue("postgres")

    def begin():
        if server:
            stack.enter_context(server.down("immediate"))
        else:
            stack.enter_context(monkeypatch.context()).setattr(database, "TIMEOUT", 0.5)
            intruder = sqlite3.connect(tmp_path / "store.db", check_same_thread=False)
            stack.enter_context(closing(intruder)).execute("BEGIN EXCLUSIVE")

    with ExitStack() as stack:
        stack.begin = begin
        yield stack


def fail_during(number, outage):
    def script(request):
        if request.number == number:
            outage.begin()
        return Reply(f"Step {request.number}.", output_tokens=7)

    return script


@durable
def test_a_store_lost_in_mid_call_stops_the_run_and_loses_no_charge(url, store, model, outage, caplog):
    model.script, capped = fail_during(3, outage), budget(url, tenant_usd=1)
    outcome = capped.run(forever(asker(model)), tenant="acme", run_id="job")
    assert (outcome.status, outcome.stop.bound, model.bill.calls) == ("incomplete", "store", 3)
    assert capped.run(asker(model), tenant="acme").stop.bound == "store"
    assert model.bill.calls == 3
    assert PASSWORD not in outcome.model_dump_json() + caplog.text

    outage.close()
    assert capped.run(asker(model), tenant="acme").status == "complete"
    until(lambda: store.run("job").status == "incomplete")
    assert [(t.spent.usd, t.held.usd) for t in store.tenants()] == [(model.bill.usd, 0)]


@durable
def test_a_second_outage_loses_no_charge_either(url, store, model, outage):
    capped = budget(url, tenant_usd=1)
    capped.run(asker(model), tenant="acme")
    outage.begin()
    assert capped.run(asker(model), tenant="acme").stop.bound == "store"
    outage.close()
    model.script = fail_during(2, outage)
    assert capped.run(forever(asker(model)), tenant="acme").stop.bound == "store"
    outage.close()
    until(lambda: store.tenants()[0].spent.usd == model.bill.usd, seconds=15)


@durable
def test_calls_allowed_through_an_outage_are_charged_afterwards(url, store, model, outage):
    model.script, ask = fail_during(1, outage), asker(model)
    lenient = budget(url, tenant_usd=1, on_limit={"store": "warn"})
    assert lenient.run(lambda: [ask(), ask()], tenant="acme").status == "complete"
    outage.close()
    until(lambda: store.tenants()[0].spent.usd == model.bill.usd)
    assert (model.bill.calls, store.tenants()[0].spent.model_calls) == (2, 2)


@durable
def test_a_call_let_through_is_charged_although_its_tenant_was_frozen_meanwhile(url, store, model, outage):
    lenient, ask = budget(url, tenant_usd="0.01", on_limit={"store": "warn"}), asker(model)

    def agent():
        # Frozen in the store, which fails before this process has heard of it.
        store.freeze("acme")
        outage.begin()
        return [ask(), ask()]

    model.script = lambda request: Reply("Done.", output_tokens=10)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(watchdog, "_poll", lambda ledger, runs: None)
        assert lenient.run(agent, tenant="acme").status == "complete"
    outage.close()
    until(lambda: store.tenants()[0].spent.usd == model.bill.usd == Decimal("0.02"))
    assert lenient.run(ask, tenant="acme").stop.bound == "killed"
    assert model.bill.calls == 2


@durable
def test_a_run_that_starts_in_an_outage_keeps_its_bound_and_is_recorded_as_ended(url, store, model, outage):
    store.set_cap("acme", 1)
    outage.begin()
    lenient = budget(url, model_calls=2, on_limit={"store": "warn"})
    outcome = lenient.run(forever(asker(model)), tenant="acme", run_id="job")
    assert (outcome.stop.bound, model.bill.calls) == ("model_calls", 2)
    outage.close()
    [run] = until(lambda: [run for run in store.runs(status="incomplete") if run.usage.usd == model.bill.usd])
    assert (run.run_id, run.stop.bound, len(store.steps("job"))) == ("job", "model_calls", 2)


@only_sqlite
def test_a_runs_own_bound_counts_the_calls_of_an_outage(url, store, model, outage):
    ask = asker(model)

    def agent():
        outage.begin()
        ask(), ask(), ask()
        outage.close()
        forever(ask)()

    outcome = budget(url, model_calls=4, on_limit={"store": "warn"}).run(agent, tenant="acme")
    assert (outcome.stop.bound, model.bill.calls) == ("model_calls", 4)
    until(lambda: [(t.spent.usd, t.held.usd) for t in store.tenants()] == [(model.bill.usd, 0)])


def test_a_tools_cap_and_a_checkpoint_hold_with_no_store(tmp_path, model):
    paid, nowhere = [], f"sqlite:///{tmp_path}/nowhere/store.db"
    pay = bounded_tool(lambda order: paid.append(order), name="pay")
    once = budget(nowhere, tools={"pay": ToolRule(calls=1)}, on_limit={"store": "warn"})
    assert once.run(lambda: [pay(order) for order in range(5)]).status == "incomplete"
    assert paid == [0]
    checked = budget(nowhere, checkpoint_every=2, approver=lambda request: False, on_limit={"store": "warn"})
    checked.run(forever(asker(model)))
    assert model.bill.calls == 2


SCRIPT = """
import os
from loopbound import Budget, ToolRule, bounded_tool
lenient = Budget(store="sqlite:///late/store.db", tools={"*": ToolRule(usd=1)}, on_limit={"store": "warn"})
lenient.run(bounded_tool(int), tenant="acme")
os.mkdir("late")
"""


def test_a_script_that_ends_once_the_store_is_back_leaves_its_charges(tmp_path):
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, check=True)
    store = open_store(f"sqlite:///{tmp_path}/late/store.db")
    assert (store.tenants()[0].spent.usd, store.runs()[0].status) == (1, "complete")


@only_sqlite
def test_a_full_disk_stops_the_run_and_the_next_works_once_there_is_room(url, store, model):
    def work():
        capped, ask = budget(url, tenant_usd=100, model_calls=None), asker(model)
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, before[1]))
        stopped = capped.run(forever(ask), tenant="acme", run_id="job")
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        until(lambda: store.run("job").status == "incomplete")
        return stopped, capped.run(ask, tenant="acme")

    stopped, after = elsewhere(work)
    assert (stopped.stop.bound, after.status) == ("store", "complete")
    assert "disk" in stopped.stop.detail
    assert model.bill.calls > 2
    assert [(t.spent.usd, t.held.usd) for t in store.tenants()] == [(model.bill.usd, 0)]


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ("sqlite:///{directory}/notes.txt", "not a database"),
        ("postgresql://agent:{secret}@127.0.0.1:{port}/db", "PostgreSQL"),
        ("postgresql://agent:x@{secret}@127.0.0.1:{port}/db", "Percent-encode"),
        ("sqlite://store.db", "sqlite:///path"),
    ],
)
def test_an_unusable_store_stops_the_run_before_anything_is_sent(model, tmp_path, caplog, form, words):
    (tmp_path / "notes.txt").write_text("Buy milk.\n" * 100)
    broken = budget(form.format(directory=tmp_path, secret=PASSWORD, port=free_port()))
    outcome = broken.run(asker(model))
    assert (outcome.stop.bound, model.bill.calls) == ("store", 0)
    assert words in outcome.stop.detail
    assert PASSWORD not in outcome.model_dump_json() + caplog.text + repr(broken)


@pytest.mark.parametrize(("action", "status", "calls"), [("stop", "incomplete", 0), ("warn", "complete", 1)])
def test_a_variable_that_is_no_url_is_a_store_that_failed(model, monkeypatch, caplog, action, status, calls):
    monkeypatch.setenv("LOOPBOUND_STORE", f"mysql://agent:{PASSWORD}@127.0.0.1:{free_port()}/db")
    outcome = budget(None, on_limit={"store": action}).run(asker(model))
    assert (outcome.status, model.bill.calls) == (status, calls)
    assert "the store failed: The store's URL must be" in outcome.model_dump_json()
    assert PASSWORD not in outcome.model_dump_json() + caplog.text
