"""Stores from other releases, and files that are not stores."""

import json
import shutil
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from loopbound import Budget, ToolRule, bounded_tool
from loopbound.stores.ledger import RunFinished, StoreError
from loopbound.stores.sql import database
from tests.stores.kit import begin, durable, in_processes, only_postgres, only_sqlite, spend, tenant

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def sql(request, url, tmp_path):
    def run(statement):
        if url.startswith("postgres"):
            return request.getfixturevalue("postgres").sql(statement, url)
        with closing(sqlite3.connect(tmp_path / "store.db", isolation_level=None)) as connection:
            return connection.execute(statement).fetchall()

    return run


@pytest.fixture
def restore(url, sql, tmp_path):
    """Puts in place what an earlier release wrote. These files are never regenerated."""

    def restore(version):
        if url.startswith("postgres"):
            sql((FIXTURES / f"v{version}.postgres.sql").read_text(encoding="utf-8"))
        else:
            shutil.copy(FIXTURES / f"v{version}.sqlite", tmp_path / "store.db")

    return restore


@pytest.fixture
def version_1(restore):
    restore(1)


def within(then, now):
    """Whether a record still says all that it said. It may have gained fields."""
    if isinstance(then, dict):
        return all(within(value, now[name]) for name, value in then.items())
    return then == now


@durable
def test_a_version_2_store_reports_all_that_its_own_release_did(restore, url, store):
    restore(2)
    kind = "postgres" if url.startswith("postgres") else "sqlite"
    then = json.loads((FIXTURES / f"v2.{kind}.json").read_text(encoding="utf-8"))
    now = {
        "runs": store.runs(nested=True),
        "steps": [step for run in store.runs() for step in store.steps(run.run_id)],
        "tenants": store.tenants(past=True),
        "approvals": store.approvals(),
        "unconfirmed": store.unconfirmed(),
    }
    for name, records in now.items():
        for was, record in zip(then[name], records, strict=True):
            assert within(was, record.model_dump(mode="json")), (was, record)
    assert [list(map(str, row)) for row in store.spend(["tenant", "model", "day", "name"])] == then["spend"]
    store.correct_all(usd=0, since=now["runs"][-1].started)
    assert [each.spent.usd for each in store.tenants(past=True)] == [Decimal("0.3"), 0, Decimal("0.2")]


@durable
def test_a_tool_call_that_version_2_paused_runs_once_it_is_approved(restore, url, store):
    restore(2)
    refunded = []
    refund = bounded_tool(lambda order: refunded.append(order), name="refund")
    store.answer("refund", True)
    budget = Budget(store=url, tools={"refund": ToolRule(approve=True)})
    outcome = budget.run(lambda: (refund(7), refund(8)), run_id="refund")
    assert (refunded, outcome.status, outcome.usage.usd) == ([7], "paused", Decimal("0.1"))


@durable
def test_a_version_1_store_keeps_its_history_balances_and_paused_runs(version_1, ledger, store):
    statuses = {run.run_id: run.status for run in store.runs()}
    assert statuses == {"done": "incomplete", "waiting": "paused", "dead": "crashed"}
    assert store.run("done").stop.limit == Decimal("0.5")
    assert [step.label for step in store.steps("done")] == ["plan 🦀"]
    assert [charge.usage.usd for charge in store.unconfirmed()] == [Decimal("0.125")]
    assert [(t.tenant, t.spent.usd, t.cap) for t in store.tenants()] == [("acme", Decimal("0.875"), 1)]
    assert [request.run_id for request in store.approvals()] == ["waiting"]
    assert ledger.get("resume:thread")[0] == "waiting"

    state = begin(ledger, "waiting")
    assert (state.used.model_calls, state.grants) == (1, {"model_calls": 2})
    assert [spend(ledger, 0.1, tenant(period=None), run="waiting") for _ in range(2)] == [True, False]
    with pytest.raises(RunFinished):
        begin(ledger, "done")


@durable
@pytest.mark.parametrize(("version", "more", "usd"), [(1, 1, "0.25"), (2, 2, "0")])
def test_a_run_that_an_earlier_release_paused_in_a_loop_resumes_and_is_caught(
    restore, url, version, more, usd
):
    """It had searched for cats twice. A new run gets three searches."""
    restore(version)
    found = []
    search = bounded_tool(lambda q: found.append(q) or "nothing", name="search")
    outcome = Budget(store=url).run(
        lambda: [search("cats") for _ in range(9)], run_id="waiting", decision=True
    )
    assert (outcome.stop.bound, found, outcome.usage.usd) == ("repeats", ["cats"] * more, Decimal(usd))


@durable
def test_an_estimate_that_version_1_charged_is_corrected_and_its_run_resumes(version_1, url, sql, store):
    """The first release wrote these rows: a call, a stream left early in a nested run, and a pause."""
    for statement in (FIXTURES / "v1.estimates.sql").read_text(encoding="utf-8").splitlines():
        sql(statement)
    [charge] = [each for each in store.unconfirmed(tenant="acme") if each.run_id == "inner"]
    chat, older = (
        (each.name, each.calls, str(each.usd), str(each.estimated_usd)) for each in store.spend("name")
    )
    assert (chat, older) == (("chat", 2, "0.016055", "0.012555"), ("triage", 3, "0.875", "0.125"))
    store.correct(charge.id, usd="0.001")
    assert [(each.usd, each.estimated_calls) for each in store.spend("day")] == [
        (0.875, 1),
        (Decimal("0.0045"), 0),
    ]
    [for_ever, day] = store.tenants("acme", past=True)
    assert (for_ever.spent.usd, day.spent.usd, day.spent.estimated) == (0.875, Decimal("0.0045"), False)
    outcome = Budget(store=url).run(lambda: "ok", run_id="chat", decision=True)
    assert (outcome.value, outcome.usage.usd, outcome.usage.estimated) == ("ok", Decimal("0.0045"), False)


@durable
def test_a_new_store_has_the_tables_of_a_migrated_version_1(request, url, ledger, sql):
    def layout():
        if url.startswith("sqlite"):
            return {" ".join(text.split()) for (text,) in sql("SELECT coalesce(sql, '') FROM sqlite_master")}
        columns = """SELECT table_name, column_name, data_type, is_nullable, column_default
            FROM information_schema.columns WHERE table_schema = current_schema()"""
        return {*sql(columns), *sql("SELECT indexdef FROM pg_indexes WHERE schemaname = current_schema()")}

    begin(ledger)
    new = layout()
    ledger.db.close()
    for table in ("schema", "runs", "accounts", "holds", "steps", "controls", "values", "spend", "reserves"):
        sql(f"DROP TABLE loopbound_{table}")
    request.getfixturevalue("version_1")
    assert begin(ledger, "waiting").resumed
    assert layout() == new


@durable
def test_a_later_release_migrates_once_when_many_processes_start(version_1, ledger, sql, monkeypatch):
    later = [*database.MIGRATIONS, ("ALTER TABLE loopbound_runs ADD COLUMN colour TEXT",)]
    monkeypatch.setattr(database, "MIGRATIONS", later)
    in_processes(4, lambda index: begin(ledger, f"r{index}").resumed)
    assert sql("SELECT version FROM loopbound_schema") == [(len(later),)]
    assert sql("SELECT count(*), count(colour) FROM loopbound_runs") == [(7, 0)]


@only_postgres
def test_a_migration_may_take_longer_than_any_other_statement(version_1, ledger, monkeypatch):
    slow = (f"SELECT pg_sleep({database.TIMEOUT + 0.1})",)
    monkeypatch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, slow])
    assert begin(ledger, "waiting").resumed


@durable
def test_a_migration_that_fails_changes_nothing(version_1, ledger, sql, monkeypatch):
    broken = ("DELETE FROM loopbound_runs", "DROP TABLE nothing_here")
    monkeypatch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, broken])
    with pytest.raises(StoreError, match="nothing_here"):
        begin(ledger)
    assert sql("SELECT version, (SELECT count(*) FROM loopbound_runs) FROM loopbound_schema") == [(1, 3)]


@durable
def test_a_store_from_a_newer_release_is_refused_and_untouched(version_1, ledger, store, sql, tmp_path):
    def contents():
        tables = [sql(f"SELECT * FROM loopbound_{name}") for name in ("schema", "runs", "holds", "controls")]
        return tables, {path: path.read_bytes() for path in tmp_path.iterdir()}

    sql("UPDATE loopbound_schema SET version = 99")
    before = contents()
    for action in (lambda: begin(ledger), store.runs, lambda: store.freeze("acme")):
        with pytest.raises(StoreError, match=r"newer release .* Upgrade loopbound"):
            action()
    assert contents() == before


@durable
def test_a_process_stops_writing_when_a_newer_release_migrates_under_it(ledger, sql):
    begin(ledger)
    sql("UPDATE loopbound_schema SET version = 99")
    with pytest.raises(StoreError, match="newer release"):
        spend(ledger, 1)


@only_sqlite
@pytest.mark.parametrize("content", [b"\n", b"notes", b"a,b\n" * 5000, None], ids=range(4))
def test_someone_elses_file_is_refused_and_untouched(ledger, sql, tmp_path, content):
    path = tmp_path / "store.db"
    path.write_bytes(content) if content else sql("CREATE TABLE customers (name TEXT)")
    before = path.read_bytes()
    with pytest.raises(StoreError, match="not a database" if content else "another program's database"):
        begin(ledger)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])
