"""A store that fails says why, soon, and loses nothing."""

import sqlite3
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from pydantic import BaseModel, PostgresDsn, ValidationError

from loopbound import Budget, open_store
from loopbound.stores import ledger_for
from loopbound.stores.ledger import CallRecord, StoreError
from loopbound.stores.sql import database
from loopbound.stores.sql.database import Fault, Transaction
from tests.stores.kit import (
    a_hold,
    balance,
    begin,
    call,
    durable,
    in_processes,
    only_postgres,
    only_sqlite,
    spend,
    take,
    tenant,
)
from tests.stores.postgres import PASSWORD, free_port


@contextmanager
def fails(words):
    start = time.monotonic()
    with pytest.raises(StoreError, match=words) as caught:
        yield
    assert time.monotonic() - start < 12
    assert caught.value.__context__ is None
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "form",
    [
        "mysql://agent:{secret}@127.0.0.1/db",
        "agent:{secret}@127.0.0.1",
        "postgresql://agent:x@{secret}@127.0.0.1:{port}/db",
        "postgresql://agent:{secret}/x@127.0.0.1:{port}/db",
        "postgresql://127.0.0.1:{secret}/db",
        "postgresql://127.0.0.1:{port}/db&password={secret}",
        "",
        "sqlite://store.db",
        "sqlite:///",
        "sqlite:///store.db\r",
        "sqlite:///:memory:",
    ],
)
def test_a_malformed_url_is_refused_without_being_quoted(form):
    with fails("URL"):
        open_store(form.format(secret=PASSWORD, port=free_port()))


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ("agent:{secret}@127.0.0.1:{closed}/postgres", "Connection refused"),
        ("agent:{secret}-wrong@127.0.0.1:{port}/postgres", "password authentication failed"),
        ("agent@127.0.0.1:{port}/nowhere?password={secret}", 'database "nowhere" does not exist'),
        ("agent:{secret}%zz@127.0.0.1:{port}/postgres", "percent-escape"),
        ("agent:{secret}%ff@127.0.0.1:{port}/postgres", "percent-escape"),
        ("agent:{secret}@127.0.0.1:{port}/postgres?colour=red", "unknown option"),
        ("agent:{secret}@127.0.0.1:{port}/postgres?connect_timeout=soon", "connect_timeout"),
    ],
)
def test_a_wrong_postgres_url_names_the_cause_and_no_password(postgres, caplog, form, words):
    caplog.set_level(1)
    ledger = ledger_for("postgres://" + form.format(secret=PASSWORD, port=postgres.port, closed=free_port()))
    with fails(words):
        begin(ledger)
    assert PASSWORD not in f"{caplog.text} {vars(ledger)!r}"


class AppSettings(BaseModel):
    budget: Budget


@pytest.mark.parametrize(
    "mistake",
    [
        lambda url: Budget(store=url.replace("postgresql", "postgresql+asyncpg")),
        lambda url: Budget(store=f"host=db password={PASSWORD}"),
        lambda url: Budget(store=PostgresDsn(url)),
        lambda url: Budget(stor=url),
        lambda url: Budget(store=url, verify_at={"tool"}),
        lambda url: Budget(store=url).model_copy(update={"verify_at": {"tool"}}),
        lambda url: Budget.model_validate(url),
        lambda url: Budget.model_validate_json(f'{{"store": "{url}",}}'),
        lambda url: setattr(Budget(), "store", url),
        lambda url: AppSettings(budget={"store": url, "verify_at": ["tool"]}),
    ],
)
def test_no_form_of_a_validation_error_has_the_password(mistake):
    with pytest.raises(ValidationError) as caught:
        mistake(f"postgresql://agent:{PASSWORD}@127.0.0.1/db")
    error = caught.value
    assert "s3cret" not in f"{error} {error!r} {error.json()} {error.errors()} {error.__context__!r}"


def test_a_validation_error_still_says_what_was_wrong():
    with pytest.raises(ValidationError) as caught:
        Budget(model_calls=-1)
    [found] = caught.value.errors()
    assert (found["type"], found["loc"], found["input"]) == ("greater_than_equal", ("model_calls",), -1)


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "loopbound.stores.sql.pipeline", raising=False)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with fails(r"loopbound\[postgres\]"):
        begin(ledger_for(f"postgresql://127.0.0.1:{free_port()}/db"))


def test_a_missing_directory_is_named(tmp_path):
    with fails("its directory does not exist"):
        begin(ledger_for(f"sqlite:///{tmp_path}/nowhere/store.db"))


def test_a_relative_path_stays_put_when_the_process_changes_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ledger = ledger_for("sqlite:///100% #1.db")
    assert list(tmp_path.iterdir()) == []
    monkeypatch.chdir(tmp_path.parent)
    assert ledger_for("sqlite:///100% #1.db") is ledger
    begin(ledger)
    assert (tmp_path / "100% #1.db").exists()


def all_fail_at_once(ledger, words):
    def attempt(_):
        with fails(words):
            spend(ledger, 1, tenant())

    with ThreadPoolExecutor(24) as threads:
        list(threads.map(attempt, range(24)))


@only_sqlite
def test_a_locked_file_fails_every_thread_promptly_and_then_recovers(ledger, store, tmp_path, monkeypatch):
    begin(ledger)
    with closing(sqlite3.connect(tmp_path / "store.db")) as intruder, monkeypatch.context() as patch:
        patch.setattr(database, "TIMEOUT", 1)
        intruder.execute("BEGIN EXCLUSIVE")
        all_fail_at_once(ledger, "locked")
    assert spend(ledger, 1, tenant())
    assert balance(store) == (1, 0)


@only_postgres
def test_a_hung_server_fails_every_thread_promptly_and_then_recovers(postgres, ledger, store):
    begin(ledger)
    with postgres.hung():
        all_fail_at_once(ledger, "answer|timeout")
    assert spend(ledger, 1, tenant())
    assert balance(store) == (1, 0)


@only_postgres
@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_the_first_call_after_a_restart_works(postgres, ledger, store, mode):
    begin(ledger)
    hold = take(ledger, 1, tenant())
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(ledger.get, "abcdefgh" * 4))
    with postgres.down(mode):
        pass
    ledger.settle(hold.id, CallRecord(call(0.5)))
    assert balance(store) == (0.5, 0)


@only_postgres
def test_a_client_that_freezes_in_a_transaction_does_not_keep_the_tenants_lock(ledger, other):
    begin(ledger)
    inside, done = threading.Event(), threading.Event()

    def freeze(tx):
        tx.read()
        inside.set()
        done.wait(30)

    with ThreadPoolExecutor(1) as threads:
        frozen = threads.submit(other.db.transact, freeze, database.locks_of(["acme"]))
        inside.wait(30)
        time.sleep(1.5)
        assert spend(ledger, 1, tenant())
        done.set()
        assert isinstance(frozen.exception(), StoreError)


@contextmanager
def answer_lost():
    """The next commit is applied, and the connection breaks before it says so."""

    def commit(tx, real=Transaction.commit):
        real(tx)
        patch.undo()
        raise Fault("the connection broke", lost=True)

    with pytest.MonkeyPatch.context() as patch, fails("the connection broke"):
        patch.setattr(Transaction, "commit", commit)
        yield


@durable
def test_a_commit_whose_answer_was_lost_is_not_doubled(ledger, store):
    begin(ledger)
    hold = take(ledger, 1, tenant())
    with answer_lost():
        ledger.settle(hold.id, CallRecord(call(0.5)))
    ledger.settle(hold.id, CallRecord(call(0.5)))
    with answer_lost():
        ledger.adjust("run", {"usd": 1})
    assert (balance(store), len(store.steps("run")), ledger.adjust("run", {})) == ((0.5, 0), 1, {"usd": 1})


@durable
def test_a_hold_that_seemed_to_fail_is_given_back(ledger, store):
    begin(ledger)
    with answer_lost():
        ledger.hold(a_hold(1, tenant(cap=1)))
    assert balance(store) == (0, 1)
    assert spend(ledger, 0.75, tenant(cap=1))
    assert balance(store) == (0.75, 0)


@durable
def test_sixteen_processes_create_the_tables_at_once(ledger, store):
    def work(index):
        begin(ledger, f"r{index}")
        return spend(ledger, 1, tenant(), run=f"r{index}")

    assert in_processes(16, work) == [True] * 16
    assert balance(store) == (16, 0)


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_fork_while_threads_use_the_store_harms_neither_side(ledger, store):
    begin(ledger)
    done = threading.Event()

    def keep_spending():
        count = 0
        while not done.wait(0.0001):
            count += spend(ledger, 1, tenant())
        return count

    with ThreadPoolExecutor(3) as threads:
        parents = [threads.submit(keep_spending) for _ in range(3)]
        try:
            children = sum(in_processes(6, lambda _: sum(spend(ledger, 1, tenant()) for _ in range(5))))
        finally:
            done.set()
    assert children == 30
    assert balance(store) == (sum(each.result() for each in parents) + children * ledger.durable, 0)


@durable
def test_a_child_does_not_keep_its_dead_parents_hold_alive(clock, ledger, store):
    begin(ledger)
    take(ledger, 1, tenant())
    clock.advance(8)
    in_processes(1, lambda _: ledger.poll([], []))
    clock.advance(3)
    assert len(store.unconfirmed()) == 1
