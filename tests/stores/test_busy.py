"""A store that is slow, or has a long queue, is not a store that has failed."""

import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from loopbound.stores.sql import database, postgres
from tests.stores.kit import balance, begin, durable, only_sqlite, spend, tenant


@pytest.fixture
def impatient(ledger, monkeypatch):
    begin(ledger)
    for module in (database, postgres):
        monkeypatch.setattr(module, "TIMEOUT", 1)


@durable
def test_a_queue_that_keeps_moving_fails_nobody(impatient, ledger):
    def slow(tx):
        tx.read()
        time.sleep(0.06 if ledger.db.name.startswith("SQLite") else 0.4)  # as beside busy threads
        return True

    with ThreadPoolExecutor(32) as threads:
        assert all(threads.map(lambda n: ledger.db.transact(slow, frozenset([n])), range(32)))


@only_sqlite
def test_a_lock_that_other_processes_keep_passing_on_fails_nobody(impatient, ledger, store, tmp_path):
    locked = threading.Event()

    def write_without_a_gap():
        with closing(sqlite3.connect(tmp_path / "store.db", isolation_level=None, timeout=30)) as other:
            for number in range(20):
                other.execute("BEGIN IMMEDIATE")
                locked.set()
                other.execute("INSERT INTO loopbound_controls VALUES (?, 1, NULL)", [f"other-{number}"])
                time.sleep(0.1)
                other.execute("COMMIT")

    with ThreadPoolExecutor(5) as threads:
        threads.submit(write_without_a_gap)
        locked.wait(30)
        assert all(threads.map(lambda _: spend(ledger, 1, tenant()), range(4)))
    assert balance(store) == (4, 0)
