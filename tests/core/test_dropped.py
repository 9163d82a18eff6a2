"""The garbage collector closes a dropped generator on any thread, whatever locks that thread holds."""

import gc
from contextvars import Context

import pytest

from loopbound import Budget, open_store
from loopbound.adapter import ModelStep
from loopbound.calls.model_call import ModelCall
from loopbound.stores.sql.database import Transaction
from tests.core.agents import ask
from tests.stores.agents import until


def in_a_stream(budget, client):
    return budget.stream(ask(client) for _ in range(2))


def in_a_block(budget, client):
    with budget.start():
        yield ask(client)
        yield ask(client)


@pytest.fixture
def collected_while_writing(monkeypatch):
    """Garbage is collected inside each of the store's transactions, and nowhere else."""
    commit = Transaction.commit
    monkeypatch.setattr(Transaction, "commit", lambda self: (gc.collect(), commit(self)))
    gc.disable()
    yield
    gc.enable()


def drop_in_a_cycle(steps):
    Context().run(next, steps)
    cycle = [steps]
    cycle.append(cycle)


@pytest.mark.parametrize("generator", [in_a_stream, in_a_block])
@pytest.mark.usefixtures("collected_while_writing")
def test_a_dropped_run_is_cancelled_and_does_not_lock_the_store(
    provider, client, tmp_path, generator, caplog
):
    url = f"sqlite:///{tmp_path}/ledger.db"
    drop_in_a_cycle(generator(Budget(store=url), client))
    assert Budget(store=url).run(lambda: ask(client)).status == "complete"
    until(lambda: {run.status for run in open_store(url).runs()} == {"complete", "cancelled"})
    assert provider.bill.calls == 2
    assert "locked" not in caplog.text


@pytest.mark.usefixtures("collected_while_writing")
def test_a_dropped_stream_off_the_wire_is_charged_and_does_not_lock_the_store(client, tmp_path):
    with Budget(store=f"sqlite:///{tmp_path}/ledger.db").start() as run:
        drop_in_a_cycle(ModelStep("gpt-4o").stream(iter(["Hello", "there"])))
        ask(client)
        until(lambda: run.usage.model_calls == 2)
    assert run.outcome.status == "complete"


@pytest.mark.parametrize("generator", [in_a_stream, in_a_block])
def test_a_generator_that_is_closed_ends_its_run_at_once(client, tmp_path, generator):
    url = f"sqlite:///{tmp_path}/ledger.db"
    next(steps := generator(Budget(store=url), client))
    steps.close()
    assert [run.status for run in open_store(url).runs()] == ["cancelled"]


def test_an_answered_request_is_freed_without_the_collector(client):
    """Its bodies can be megabytes, and memory that is used again at once costs no page faults."""

    def calls():
        return sum(type(each) is ModelCall for each in gc.get_objects())

    with Budget(usd=2).start():
        gc.collect()
        gc.disable()
        try:
            before = calls()
            ask(client)
            assert calls() == before
        finally:
            gc.enable()
