"""Runs, their leases, and shared values."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

from loopbound.stores import approvals
from loopbound.stores.ledger import Kill, RunEnd, RunStart, SavedRun
from loopbound.stores.sql.books import unpack
from loopbound.stores.sql.database import Database, Transaction, array, digest, locks_of
from loopbound.stores.sql.holds import FIRST_EXPIRY, LEASE, release_doubtful, sweep
from loopbound.stores.stored_run import RESUME, StoredRun, gone
from loopbound.stores.text import optional, readable, readable_stop
from loopbound.values.outcome import Stop

RENEW_AFTER = 3.0

T = TypeVar("T")
_FIELDS = (
    *("id", "root_id", "parent_id", "name", "task", "tenant", "limits"),
    *("started", "seen", "lease", "paused", "status", "seconds"),
    *("hard", "bound", "stop", "killed", "grants", "memory", "warnings", "waiting", "diagnosis", "seed"),
)
COLUMNS = ", ".join([*_FIELDS, "spent", "held", "estimates"])
_LOAD = f"SELECT {COLUMNS} FROM loopbound_runs WHERE id = ?"
_SAVE = f"""INSERT INTO loopbound_runs ({", ".join(_FIELDS)}) VALUES ({", ".join("?" * len(_FIELDS))})
    ON CONFLICT (id) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in _FIELDS[1:])}"""
_SET_VALUE = """INSERT INTO loopbound_values (id, key, value, run_id) VALUES (?, ?, ?, ?)
    ON CONFLICT (id) DO UPDATE SET value = excluded.value, run_id = excluded.run_id"""
_RENEW = "UPDATE loopbound_runs SET seen = ?, lease = ?, waiting = ? WHERE id {in}"
_DROP_VALUE = "DELETE FROM loopbound_values WHERE id = ?"


def load_run(row: Sequence[Any]) -> StoredRun:
    hard, _, stop, killed, grants, memory, warnings, waiting, diagnosis, seed = row[13:23]
    start = RunStart._make([*row[:6], json.loads(row[6]), seed])
    ending = bool(hard), stop and Stop.model_validate_json(stop), killed
    middle = row[7], row[8], row[9], row[10], row[11], row[12]
    kept = json.loads(grants), memory and json.loads(memory), tuple(json.loads(warnings))
    return StoredRun(start, *middle, *ending, *kept, waiting, diagnosis)


def _save_run(tx: Transaction, run: StoredRun) -> None:
    start, stop = run.start, readable_stop(run.stop)
    tx.write(
        _SAVE,
        *(
            *start[:3],
            readable(start.name),
            optional(start.task),
            start.tenant,
            json.dumps(dict(start.limits)),
        ),
        *(run.started, run.seen, run.lease, run.paused, str(run.status), run.seconds, int(run.hard)),
        *(stop and stop.bound, stop and stop.model_dump_json(), optional(run.killed), json.dumps(run.grants)),
        None if run.memory is None else json.dumps(run.memory),
        *(json.dumps(run.warnings), run.waiting, optional(run.diagnosis), start.seed),
    )
    if run.finished:
        tx.write(_DROP_VALUE, digest(approvals.PREFIX + start.run_id))


def _state(run: StoredRun, resumed: bool, row: Sequence[Any]) -> SavedRun:
    spent, held, estimates = row[-3:]
    return run.state(resumed, unpack(spent).plus(unpack(held)), bool(estimates))


def open_run(db: Database, start: RunStart) -> SavedRun:
    def work(tx: Transaction, swept: bool) -> SavedRun | None:
        rows, [(first,)] = tx.read((_LOAD, run_id), FIRST_EXPIRY)
        if not swept and first is not None and first < tx.now:
            return None
        run = load_run(rows[0]) if rows else StoredRun(start, tx.now, tx.now)
        run.reopen(start, tx.now)
        run.lease = tx.now + LEASE
        _save_run(tx, run)
        return _state(run, True, rows[0]) if rows else SavedRun(seed=start.seed)

    run_id, locks = start.run_id, locks_of([start.run_id, start.root_id])
    release_doubtful(db)
    if (state := db.transact(lambda tx: work(tx, False), locks)) is None:
        sweep(db)
        state = db.transact(lambda tx: work(tx, True), locks)
    assert state is not None
    db.own.lives.setdefault(run_id, []).append(None)
    return state


def close_run(db: Database, end: RunEnd) -> SavedRun:
    def close(run: StoredRun, now: float) -> None:
        run.close(end, now)
        if end.run_id in db.own.lives:
            run.lease = now + LEASE

    if not end.amends and (others := db.own.lives.pop(end.run_id, [])[1:]):
        db.own.lives.setdefault(end.run_id, []).extend(others)
    if changed := _change(db, end.run_id, close):
        return changed[1]
    raise gone(end.run_id)


def adjust(db: Database, run_id: str, grants: Mapping[str, int]) -> Mapping[str, int]:
    if changed := _change(db, run_id, lambda run, now: run.grant(dict(grants))):
        return changed[0]
    raise gone(run_id)


def kill(db: Database, run_id: str, reason: str) -> bool | None:
    changed = _change(db, run_id, lambda run, now: run.kill(reason, now), create=False)
    return changed[0] if changed else None


def _change(
    db: Database, run_id: str, change: Callable[[StoredRun, float], T], create: bool = True
) -> tuple[T, SavedRun] | None:
    def work(tx: Transaction) -> tuple[T, SavedRun] | None:
        [rows] = tx.read((_LOAD, run_id))
        if not rows:
            return None
        run = load_run(rows[0])
        result = change(run, tx.now)
        _save_run(tx, run)
        return result, _state(run, False, rows[0])

    return db.transact(work, locks_of([run_id]), create)


def poll(
    db: Database, run_ids: Collection[str], keys: Collection[str], waiting: Mapping[str, str] | None = None
) -> list[Kill]:
    holds = db.own.holds.copy()
    hold_ids = array(holds)

    def look(tx: Transaction) -> tuple[list[Kill], bool]:
        runs, controls, [(expires,)] = tx.read(
            ("SELECT id, killed, lease FROM loopbound_runs WHERE id {in}", array(run_ids)),
            ("SELECT key, frozen FROM loopbound_controls WHERE key {in}", array(keys)),
            ("SELECT min(expires) FROM loopbound_holds WHERE id {in}", hold_ids),
        )
        kills = [Kill(run_id, None, reason) for run_id, reason, _ in runs if reason is not None]
        kills += [Kill(None, key, reason) for key, reason in controls if reason is not None]
        ends = [expires, *(lease for run_id, _, lease in runs if run_id in db.own.lives)]
        return kills, any(end is not None and end < tx.now + LEASE - RENEW_AFTER for end in ends)

    def renew(tx: Transaction) -> None:
        tx.read()
        # Chosen under the locks, so that a run which closed meanwhile is not brought back to life.
        live: dict[str | None, list[str]] = {}
        for run_id in filter(db.own.lives.__contains__, run_ids):
            live.setdefault((waiting or {}).get(run_id), []).append(run_id)
        until = tx.now + LEASE
        for wait, ids in live.items():
            tx.write(_RENEW, tx.now, until, optional(wait), array(ids))
        tx.write("UPDATE loopbound_holds SET expires = ? WHERE id {in} AND expires > 0", until, hold_ids)

    kills, due = db.transact(look)
    if due:
        db.transact(renew, locks_of(run_ids).union(*(claim.locks for claim in holds.values())))
    release_doubtful(db)
    return kills


def get(db: Database, key: str) -> tuple[str | None, float]:
    return db.transact(lambda tx: (_value(tx, key), tx.now))


def update(db: Database, key: str, change: Callable[[str | None, float], str | None]) -> str | None:
    name = key.removeprefix(approvals.PREFIX)  # an approval is under its run's lock

    def work(tx: Transaction) -> str | None:
        old = _value(tx, key)
        if (new := change(old, tx.now)) == old:
            return old
        if new is None:
            tx.write(_DROP_VALUE, digest(key))
        else:
            run_id = name if name != key else new if key.startswith(RESUME) else None
            tx.write(_SET_VALUE, digest(key), json.dumps(key), json.dumps(new), optional(run_id))
        return old

    return db.transact(work, locks_of([name]))


def _value(tx: Transaction, key: str) -> str | None:
    [rows] = tx.read(("SELECT value FROM loopbound_values WHERE id = ?", digest(key)))
    return json.loads(rows[0][0]) if rows else None
