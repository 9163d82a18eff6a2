"""Short ways to say things to a ledger."""

import multiprocessing
import uuid
from decimal import Decimal

import pytest

from loopbound.stores.ledger import Account, CallRecord, HoldRequest, RunEnd, RunStart
from loopbound.values.amounts import Amounts, Limits, to_units

durable = pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)
only_sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)
only_postgres = pytest.mark.parametrize("url", ["postgres"], indirect=True)
only_memory = pytest.mark.parametrize("url", ["memory"], indirect=True)


def usd(amount):
    return None if amount is None else to_units(Decimal(str(amount)))


def call(cost):
    return Amounts(model_calls=1, input_tokens=7, output_tokens=3, tokens=10, usd=usd(cost))


def tenant(key="acme", cap=None, period="month", **more):
    return Account(None, key, Limits(usd=usd(cap)), period, **more)


def total(run_id="run", **limits):
    return Account(run_id, "", Limits(**limits))


def begin(ledger, run_id="run", *, parent=None, root=None, name="triage", task=None, tenant=None):
    start = RunStart(run_id, root or parent or run_id, parent, name, task, tenant, {"usd": "0.5"})
    return ledger.open_run(start)


def end(ledger, run_id="run", status="complete", stop=None, memory=None, hard=True):
    return ledger.close_run(RunEnd(run_id, status, stop, 1.5, hard, memory))


def a_hold(cost, *accounts, run="run", root=None, **more):
    accounts = (*dict.fromkeys([total(run), total(root or run)]), *accounts)
    return HoldRequest(uuid.uuid4().hex, run, root or run, accounts, call(cost), "model", "gpt")._replace(
        **more
    )


def take(ledger, cost, *accounts, **more):
    hold = a_hold(cost, *accounts, **more)
    assert ledger.hold(hold).granted
    return hold


def spend(ledger, cost, *accounts, **more):
    hold = a_hold(cost, *accounts, **more)
    if granted := ledger.hold(hold).granted:
        ledger.settle(hold.id, CallRecord(hold.amounts))
    return granted


def balance(store, key="acme"):
    [record] = store.tenants(key)
    return float(record.spent.usd), float(record.held.usd)


def in_processes(count, work):
    """Fork, start `work(index)` everywhere at once, and return the results."""
    context = multiprocessing.get_context("fork")
    barrier, results = context.Barrier(count), context.SimpleQueue()

    def child(index):
        barrier.wait()
        try:
            results.put(work(index))
        except Exception as error:
            results.put(error)

    processes = [context.Process(target=child, args=(index,), daemon=True) for index in range(count)]
    for process in processes:
        process.start()
    found = [results.get() for _ in processes]
    for process in processes:
        process.join()
    for result in found:
        if isinstance(result, Exception):
            raise result
    return found
