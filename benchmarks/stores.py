"""What a durable hold costs, beside the same store's bare two commits; and how fast history reads.

    python -m benchmarks.stores [--quick]

The ledger and the floor take turns in short rounds, so that other load falls on both alike.
"""

import argparse
import multiprocessing
import sqlite3
import statistics
import tempfile
import time
import tracemalloc
import uuid
from collections.abc import Callable
from contextlib import closing

import psycopg

from loopbound.reports.store import open_store
from loopbound.stores import ledger_for
from loopbound.stores.ledger import Account, CallRecord, HoldRequest, RunEnd, RunStart
from loopbound.values.amounts import Amounts, Limits
from tests.stores.postgres import Postgres

CALL = Amounts(1, 0, 900, 100, 1000, 10**9)
RUNS, STEPS = 100_000, 1_000_000
Operation = Callable[[], None]


def connect(url: str) -> "sqlite3.Connection | psycopg.Connection":
    if url.startswith("postgres"):
        return psycopg.connect(url, autocommit=True)
    connection = sqlite3.connect(url.removeprefix("sqlite:///"), timeout=60, isolation_level=None)
    connection.execute("PRAGMA synchronous = FULL")
    return connection


def floor(url: str) -> Operation:
    """The least that any ledger could do: two durable commits, each adding to one shared row."""
    connection = connect(url)

    def operation() -> None:
        connection.execute("UPDATE floor SET n = n + 1 WHERE id = 1")
        connection.execute("UPDATE floor SET n = n + 1 WHERE id = 1")

    return operation


def hold_and_settle(url: str) -> Operation:
    """A model call of one run, under a tenant that every process shares."""
    ledger, run_id = ledger_for(url), uuid.uuid4().hex
    ledger.open_run(RunStart(run_id, run_id, None, "bench", None, "acme", {}))
    accounts = Account(run_id, "", Limits(usd=10**18)), Account(None, "acme", Limits(usd=10**18), "month")

    def operation() -> None:
        hold = HoldRequest(uuid.uuid4().hex, run_id, run_id, accounts, CALL, "model", "gpt")
        assert ledger.hold(hold).granted
        ledger.settle(hold.id, CallRecord(CALL))

    return operation


def race(url: str, processes: int, rounds: int, seconds: float) -> str:
    context = multiprocessing.get_context("fork")
    barrier, results = context.Barrier(processes, timeout=120), context.Queue()

    def worker() -> None:
        operations, timings = (hold_and_settle(url), floor(url)), []
        for turn in range(2 * rounds):
            barrier.wait()
            start = now = time.perf_counter()
            latencies = []
            while now < start + seconds:
                operations[turn % 2]()
                latencies.append(-now + (now := time.perf_counter()))
            timings.append((now - start, latencies))
        results.put(timings)

    workers = [context.Process(target=worker) for _ in range(processes)]
    for process in workers:
        process.start()
    turns = list(zip(*(results.get(timeout=300) for _ in workers), strict=True))
    for process in workers:
        process.join()
    rates = [sum(len(each) for _, each in turn) / max(took for took, _ in turn) for turn in turns]
    cells = []
    for side in (0, 1):
        latencies = [latency for turn in turns[side::2] for _, each in turn for latency in each]
        p99 = statistics.quantiles(latencies, n=100, method="inclusive")[98]
        cells += [f"{statistics.median(rates[side::2]):,.0f}", f"{p99 * 1000:.1f}"]
    ratio = statistics.median(bare / ours for ours, bare in zip(rates[::2], rates[1::2], strict=True))
    return " | ".join([*cells, f"{ratio:.1f}"])


def fill(url: str, runs: int, steps: int) -> None:
    """Copy one real run and its step, under random ids, until the store has that many."""
    ledger = ledger_for(url)
    limits = {"model_calls": "25", "tokens": "500000", "seconds": "300", "usd": "5"}
    ledger.open_run(RunStart("seed", "seed", None, "triage", "a short label", "acme", limits))
    ledger.hold(HoldRequest("seed", "seed", "seed", (Account("seed", "", Limits()),), CALL, "model", "gpt"))
    ledger.settle("seed", CallRecord(CALL))
    ledger.close_run(RunEnd("seed", "complete", None, 1, True))
    random_id = "md5(random()::text)" if url.startswith("postgres") else "lower(hex(randomblob(16)))"
    count = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {})".format
    with closing(connect(url)) as connection:
        for statement in (
            f"CREATE TEMP TABLE ids AS {count(runs)} SELECT i, {random_id} AS new FROM n",
            """INSERT INTO loopbound_runs SELECT new, new, parent_id, name, task, tenant, limits,
                started - i, seen - i, lease, paused, status, seconds, hard, bound, stop, killed, grants,
                memory, spent, held, estimates, warnings, waiting, diagnosis, seed
                FROM loopbound_runs, ids WHERE id = 'seed' ORDER BY i DESC""",
            f"""{count(steps // runs)} INSERT INTO loopbound_steps SELECT new || n.i, new, started, kind,
                name, label, amounts, seconds, estimated, error, fingerprint, arguments,
                cached, waited_for_room, waited_for_person, state, claim
                FROM loopbound_steps, ids, n WHERE run_id = 'seed'""",
            "CHECKPOINT" if url.startswith("postgres") else "PRAGMA wal_checkpoint",
        ):
            connection.execute(statement)


def read_figures(url: str) -> str:
    start = time.perf_counter()
    count = len(list(open_store(url).figures()))
    seconds = time.perf_counter() - start
    tracemalloc.start()
    list(open_store(url).figures())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"the figures of {count:,} runs, as a list, take {seconds:.2f} s and {peak / 1e6:.0f} MB"


def measure(name: str, url: str, quick: bool) -> str:
    open_store(url).set_cap("acme", 9_000_000)
    with closing(connect(url)) as connection:
        connection.execute("CREATE TABLE floor (id INTEGER PRIMARY KEY, n BIGINT)")
        connection.execute("INSERT INTO floor VALUES (1, 0)")
    rounds, scale = (3, 10) if quick else (7, 1)
    for steps, counts in ((0, (1, 16) if quick else (1, 2, 4, 8, 16)), (STEPS // scale, (1, 16))):
        if steps:
            fill(url, RUNS // scale, steps)
        for processes in counts:
            print(f"| {name} | {steps:,} | {processes} | {race(url, processes, rounds, 0.4)} |", flush=True)
    return f"{name}: {read_figures(url)}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer rounds, and a tenth of the history")
    quick = parser.parse_args().quick
    print(
        "| store | stored steps | processes | holds/s | p99 ms | floor/s | floor p99 ms | times the floor |"
    )
    print("|---|" + "---:|" * 7)
    with tempfile.TemporaryDirectory() as directory, Postgres(fsync=True) as server:
        notes = [
            measure("SQLite", f"sqlite:///{directory}/store.db", quick),
            measure("PostgreSQL", server.url(), quick),
        ]
    operation, calls = hold_and_settle("memory"), 20_000
    start = time.process_time()
    for _ in range(calls):
        operation()
    notes.append(
        f"Memory: a hold and its settlement take {(time.process_time() - start) / calls * 1e6:.0f} µs."
    )
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
