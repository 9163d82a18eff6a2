import importlib.util
import os
import time

import pytest

from loopbound import stores
from loopbound.reports.store import open_store
from loopbound.stores.memory_store import MemoryStore
from loopbound.stores.sql.postgres import Postgres as PostgresDatabase
from loopbound.stores.sql.sqlite import Sqlite
from loopbound.testing import Reply
from tests.stores.agents import asker, budget, flat_provider
from tests.stores.postgres import Postgres, binaries


@pytest.fixture(scope="session")
def postgres():
    if not binaries() or not importlib.util.find_spec("psycopg"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs PostgreSQL's initdb, and psycopg")
    with Postgres() as server:
        yield server


@pytest.fixture(autouse=True)
def _fresh_ledgers(monkeypatch):
    ledgers = {"memory": MemoryStore()}
    monkeypatch.setattr(stores, "_LEDGERS", ledgers)
    yield
    for ledger in ledgers.values():
        if ledger.durable:
            ledger.db.close()


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def url(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_url()
    return "memory" if request.param == "memory" else f"sqlite:///{tmp_path}/store.db"


@pytest.fixture
def ledger(url):
    return stores.ledger_for(url)


@pytest.fixture
def other(url):
    """The same store, as a second process has it."""
    ledger = stores._LEDGERS["other"] = stores.ledger_for(url) if url == "memory" else stores._build(url)
    return ledger


@pytest.fixture
def store(url):
    return open_store(url)


class Clock:
    offset = 0.0

    def now(self):
        return time.time() + self.offset

    def advance(self, seconds):
        self.offset += seconds

    def set(self, moment):
        self.offset = moment.timestamp() - time.time()


@pytest.fixture
def clock(monkeypatch, _fresh_ledgers):
    """Moves the store's clock, and leaves the process's alone."""
    clock = Clock()
    stores.ledger_for(None).clock = clock.now
    for kind in (Sqlite, PostgresDatabase):

        def shifted(self, real=kind.clock):
            sql, *values = real(self)
            return sql.replace(", max(", " + ?, max("), *values, clock.offset

        monkeypatch.setattr(kind, "clock", shifted)
    return clock


@pytest.fixture
def model():
    """A provider whose every reply is as long as its request allows."""
    with flat_provider(
        lambda request: Reply(f"Step {request.number}.", output_tokens=request.cap)
    ) as provider:
        budget(None).run(asker(provider))  # so that each forked worker need not load the SDK again
        provider.reset()
        yield provider
