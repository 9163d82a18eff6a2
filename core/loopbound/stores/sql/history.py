"""Reading and pruning what the ledger wrote, and an operator's controls."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from math import inf
from typing import Any, cast

from loopbound.stores.backend import (
    Control,
    DaySpend,
    Figures,
    FoundRun,
    FoundStep,
    Query,
    SharedBalance,
    SpendQuery,
)
from loopbound.stores.sql import totals
from loopbound.stores.sql.books import CORRECTED, LAPSED, unpack
from loopbound.stores.sql.database import PAGE, Database, Transaction, array, locks_of
from loopbound.stores.sql.holds import sweep
from loopbound.stores.sql.runs import COLUMNS, load_run
from loopbound.stores.sql.steps import HOLD_COLUMNS, STEP_COLUMNS, found_step
from loopbound.stores.text import readable

PRUNED_AT_FIRST = 50
BATCH_SECONDS = 0.2
"""Live runs wait for each batch of a prune, so its size is steered towards this."""

_STATUS = "CASE WHEN r.status = 'running' AND r.lease <= ? THEN 'crashed' ELSE r.status END"
_SECONDS = """CASE WHEN r.status <> 'running' THEN r.seconds
    ELSE CASE WHEN r.lease <= ? THEN r.seen ELSE ? END - r.started - r.paused END"""
_FIGURES = f"id, name, tenant, task, {_STATUS}, bound, limits, started, {_SECONDS}, spent"
_PRUNABLE = f"""r.status <> 'paused'
    AND NOT EXISTS (SELECT 1 FROM loopbound_runs t WHERE t.root_id = r.root_id
        AND (t.lease > ? OR t.seen >= ? OR t.status = 'paused' AND t.id = t.root_id))
    AND r.root_id NOT IN
        (SELECT root_id FROM loopbound_holds WHERE state NOT IN ('{LAPSED}', '{CORRECTED}'))"""


def _now(db: Database) -> float:
    """Begin a report: bring the books up to date, and read the store's clock."""
    sweep(db)
    return db.transact(lambda tx: (tx.read(), tx.now)[1])


def control(db: Database, key: str, **changes: int | str | None) -> None:
    def work(tx: Transaction) -> None:
        for column in Control._fields & changes.keys():
            tx.write(
                f"""INSERT INTO loopbound_controls (key, {column}) VALUES (?, ?)
                ON CONFLICT (key) DO UPDATE SET {column} = excluded.{column}""",
                key,
                readable(value) if isinstance(value := changes[column], str) else value,
            )
        tx.write("DELETE FROM loopbound_controls WHERE key = ? AND usd IS NULL AND frozen IS NULL", key)

    db.transact(work, locks_of([key]), create=any(value is not None for value in changes.values()))


def shared(db: Database, key: str | None) -> tuple[float, list[SharedBalance], dict[str, Control]]:
    now = _now(db)
    only, values = ("", ()) if key is None else (" AND key = ?", (key,))
    columns = "key, period, spent, held, estimates, usd_limit"
    accounts, controls = db.read(
        (f"SELECT {columns} FROM loopbound_accounts WHERE run_id = ''{only} ORDER BY key", *values),
        (f"SELECT key, usd, frozen FROM loopbound_controls WHERE true{only}", *values),
    )
    balances = [
        SharedBalance(name, period, unpack(spent), unpack(held), bool(estimates), usd)
        for name, period, spent, held, estimates, usd in accounts
    ]
    return now, balances, {name: Control(usd, frozen) for name, usd, frozen in controls}


def values(db: Database, prefix: str) -> dict[str, str]:
    start = json.dumps(prefix)[:-1]
    sql = "SELECT key, value FROM loopbound_values WHERE substr(key, 1, ?) = ?"
    return {json.loads(key): json.loads(value) for key, value in db.read((sql, len(start), start))[0]}


def runs(db: Database, query: Query) -> list[FoundRun]:
    now, found = _now(db), []
    for row in _find(db, query, now, f"{_STATUS}, {_SECONDS}, {COLUMNS}", id_at=2, start_at=9):
        run = load_run(row[2:])
        run.seconds = row[1]
        found.append(FoundRun(run, row[0], unpack(row[-3]), bool(row[-1])))
    return found


def figures(db: Database, query: Query) -> Iterator[Figures]:
    return cast(Iterator[Figures], _find(db, query, _now(db), _FIGURES, id_at=0, start_at=7))


def _find(
    db: Database, query: Query, now: float, columns: str, id_at: int, start_at: int
) -> Iterator[Sequence[Any]]:
    """Read in pages, so that neither memory nor the time in one transaction grows with the store."""
    tests = {
        "r.id = ?": query.run_id,
        "r.name = ?": query.name and readable(query.name),
        "r.tenant = ?": query.tenant,
        "r.started >= ?": query.since,
        f"{_STATUS} = ?": query.status,
    }
    tests = {test: value for test, value in tests.items() if value is not None}
    where = ["(r.started, r.id) < (?, ?)", *tests, *(() if query.nested else ["r.parent_id IS NULL"])]
    where += ["r.status = 'running'"] * (query.status in ("running", "crashed"))  # these have an index
    values = [v for test, value in tests.items() for v in (*[now] * (test.count("?") - 1), value)]
    sql = f"""SELECT {columns} FROM loopbound_runs r WHERE {" AND ".join(where)}
        ORDER BY r.started DESC, r.id DESC LIMIT ?"""
    after = inf if query.until is None else query.until, ""
    left = inf if query.limit is None else query.limit
    while left:
        size = min(left, PAGE)
        [rows] = db.read((sql, *[now] * columns.count("?"), *after, *values, size))
        yield from rows
        if len(rows) < size:
            return
        after, left = (rows[-1][start_at], rows[-1][id_at]), left - size


def steps(db: Database, run_id: str) -> list[FoundStep]:
    sweep(db)
    sql = """SELECT t.id, t.parent_id FROM loopbound_runs r JOIN loopbound_runs t ON t.root_id = r.root_id
        WHERE r.id = ?"""
    children = defaultdict(list)
    for child, parent in db.read((sql, run_id))[0]:
        children[parent].append(child)
    tree = [run_id]
    for parent in tree:
        tree.extend(children.pop(parent, ()))
    statements = [
        (f"SELECT {columns} FROM loopbound_{table} s WHERE s.run_id {{in}}", array(tree))
        for table, columns in (("holds", HOLD_COLUMNS), ("steps", STEP_COLUMNS))
    ]
    # A call that settles between the two reads is in both.
    return list({row[0]: found_step(row) for rows in db.read(*statements) for row in rows}.values())


def open_calls(db: Database) -> list[FoundStep]:
    sql = f"SELECT {HOLD_COLUMNS} FROM loopbound_holds s WHERE s.expires IS NOT NULL"
    rows, now = db.transact(lambda tx: (tx.read((sql,))[0], tx.now), create=False)
    return [found_step(row).so_far(now) for row in rows]


def spend(db: Database, query: SpendQuery) -> Iterator[DaySpend]:
    sweep(db)
    return totals.read(db, query)


def prune(db: Database, before: float) -> int:
    def drop(candidates: list[str], tx: Transaction) -> int:
        sql = f"SELECT r.id FROM loopbound_runs r WHERE r.id {{in}} AND {_PRUNABLE}"
        [rows] = tx.read((sql, array(candidates), now, before))
        ids = array(row[0] for row in rows)
        for table in ("steps", "holds", "accounts", "values"):
            tx.write(f"DELETE FROM loopbound_{table} WHERE run_id {{in}}", ids)
        tx.write("DELETE FROM loopbound_runs WHERE id {in}", ids)
        return len(rows)

    now, count, after = _now(db), 0, (before, "")
    sql = """SELECT started, id, root_id FROM loopbound_runs WHERE (started, id) < (?, ?)
        ORDER BY started DESC, id DESC LIMIT ?"""
    size = PRUNED_AT_FIRST
    while rows := db.read((sql, *after, size))[0]:
        locks, start = locks_of(name for row in rows for name in row[1:]), time.monotonic()
        count += db.transact(partial(drop, [row[1] for row in rows]), locks)
        size = min(size * 2, PAGE) if time.monotonic() - start < BATCH_SECONDS else size // 2 + 1
        after = rows[-1][0], rows[-1][1]
        time.sleep(0.01)  # SQLite keeps no queue, so those who wait need a gap
    return count
