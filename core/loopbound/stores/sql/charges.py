"""Estimated charges, which an operator or late usage can replace.

A dead process's charge is still a row of the holds. Any other is a step that kept its claim.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from heapq import merge
from typing import Any

from loopbound.stores.backend import START, ChargeQuery, FoundStep, corrected, last, revised
from loopbound.stores.ledger import CallRecord
from loopbound.stores.sql.books import (
    CORRECTED,
    SETTLED,
    TOTAL,
    UNCONFIRMED,
    Books,
    account_id,
    pack,
    unpack,
)
from loopbound.stores.sql.claims import Claim
from loopbound.stores.sql.database import PAGE, Database, Transaction, locks_of
from loopbound.stores.sql.holds import cached_of, sweep, with_books
from loopbound.stores.sql.steps import HOLD_COLUMNS, STEP_COLUMNS, TENANT, found_step
from loopbound.stores.sql.totals import Charge
from loopbound.values.periods import span_at

_CHARGE = f"""SELECT amounts, cached, estimated, claim, run_id, started, kind, name
    FROM loopbound_steps
    WHERE id = ? AND state <> '{SETTLED}'"""
_REPLACE = f"""UPDATE loopbound_steps SET amounts = ?, cached = ?, estimated = ?, state = ?, claim = ?
    WHERE id = ? AND state <> '{SETTLED}'"""
_ABOVE = "SELECT parent_id, tenant FROM loopbound_runs WHERE id = ?"


def unconfirmed(db: Database, query: ChargeQuery, newest: int | None = None) -> Iterable[FoundStep]:
    tests = {f"{TENANT} = ?": query.tenant, "s.started >= ?": query.since, "s.started < ?": query.until}
    tests = {test: value for test, value in tests.items() if value is not None}
    where = " AND ".join([f"s.state = '{UNCONFIRMED}'", *tests])

    def read(columns: str, table: str, rest: str = "", *more: object) -> list[FoundStep]:
        sql = f"SELECT {columns} FROM loopbound_{table} s WHERE {where} {rest}"
        return sorted(map(found_step, db.read((sql, *tests.values(), *more))[0]), key=START)

    def pages() -> Iterator[FoundStep]:
        after, rest = (-1.0, ""), f"AND (s.started, s.id) > (?, ?) ORDER BY s.started, s.id LIMIT {PAGE}"
        while page := read(STEP_COLUMNS, "steps", rest, *after):
            yield from page
            after = START(page[-1])

    sweep(db)
    holds = read(HOLD_COLUMNS, "holds")
    if newest is None:
        return merge(holds, pages(), key=START)
    steps = read(STEP_COLUMNS, "steps", "ORDER BY s.started DESC, s.id DESC LIMIT ?", newest)
    return last(sorted(holds + steps, key=START), newest)


def count_unconfirmed(db: Database) -> int:
    sql = f"SELECT count(*) FROM loopbound_%s WHERE state = '{UNCONFIRMED}'"
    return sum(rows[0][0] for rows in db.read((sql % "steps",), (sql % "holds",)))


def correct(db: Database, hold_id: str, changes: dict[str, int]) -> bool:
    def work(books: Books) -> bool:
        if not books.hold or books.hold.state not in (UNCONFIRMED, CORRECTED):
            return False
        amounts = corrected(CallRecord(books.hold.amounts), changes).amounts
        books.place(books.hold._replace(state=CORRECTED, amounts=amounts))
        books.save()
        return True

    if _replace(db, hold_id, partial(corrected, changes=changes), CORRECTED):
        return True
    sweep(db)
    return with_books(db, hold_id, Claim(), work)


def revise(db: Database, hold_id: str, step: CallRecord) -> bool:
    state = UNCONFIRMED if step.estimated else SETTLED
    return _replace(db, hold_id, partial(revised, late=step), state)


def _replace(db: Database, step_id: str, change: Callable[[CallRecord], CallRecord], state: str) -> bool:
    def find_claim(tx: Transaction) -> Claim | None:
        for *_, claim, run_id, started, _, _ in tx.read((_CHARGE, step_id))[0]:
            return Claim.load(claim) if claim else _claim_of_version_1(tx, run_id, started)
        return None

    def work(books: Books) -> bool:
        if not (rows := books.also[0]):
            return False
        old = _step(rows[0])
        new = change(old)
        run_id, started, kind, name = rows[0][4:]
        books.charge(claim, Charge(run_id, started, kind, name, old, -1))
        books.charge(claim, Charge(run_id, started, kind, name, new))
        books.save()
        figures = pack(new.amounts), cached_of(new), int(new.estimated)
        books.tx.write(_REPLACE, *figures, state, claim.dump(), step_id)
        return True

    if (found := db.transact(find_claim, create=False)) is None:
        return False
    claim = found
    return with_books(db, step_id, claim, work, (_CHARGE, step_id))


def _step(row: Sequence[Any]) -> CallRecord:
    return CallRecord(unpack(row[0]), cached=row[1], estimated=bool(row[2]))


def _claim_of_version_1(tx: Transaction, run_id: str, started: float) -> Claim:
    """Version 1 did not record a step's accounts. Its runs and their tenants are known; its caps are not."""
    runs, tenants = set[str](), set[str]()
    while run_id and run_id not in runs:
        runs.add(run_id)
        for parent_id, tenant in tx.read((_ABOVE, run_id))[0]:
            run_id = parent_id
            tenants |= {tenant} - {None}
    accounts = {TOTAL + each for each in runs}
    for tenant in tenants:
        for period in ("month", "day", "hour", None):
            name = account_id(None, tenant, span_at(period, started).name)
            if tx.read(("SELECT 1 FROM loopbound_accounts WHERE id = ? AND estimates > 0", name))[0]:
                accounts.add(name)
                break
    return Claim(locks_of(runs | tenants), frozenset(accounts))
