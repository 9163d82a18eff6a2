"""Taking, settling and expiring holds."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from loopbound.stores.ledger import RESERVE, Account, Balance, CallRecord, HoldRequest, Kill, Verdict
from loopbound.stores.sql import shared
from loopbound.stores.sql.books import (
    HELD,
    LAPSED,
    PREPAID,
    SETTLED,
    TOTAL,
    UNCONFIRMED,
    Books,
    StoredCell,
    StoredHold,
    account_id,
    pack,
)
from loopbound.stores.sql.claims import Claim
from loopbound.stores.sql.database import Database, Statement, Transaction, locks_of
from loopbound.stores.sql.totals import Charge
from loopbound.stores.stored_run import gone
from loopbound.stores.text import optional, readable
from loopbound.values.periods import span_at

LEASE = 10.0
"""How long a hold or a run outlives the last sign of its process."""

T = TypeVar("T")
FIRST_EXPIRY = ("SELECT min(expires) FROM loopbound_holds WHERE expires IS NOT NULL",)
_ADD_STEP = f"""INSERT INTO loopbound_steps
    (id, run_id, started, kind, name, label, state, claim, {", ".join(CallRecord._fields)})
    VALUES ({", ".join("?" * (8 + len(CallRecord._fields)))})"""
_MOST_TOKENS = 10**15
"""Keeps a count that a provider reported inside a database's integers."""


def take(db: Database, hold: HoldRequest) -> Verdict:
    db.own.doubtful.discard(hold.id)
    release_doubtful(db)
    try:
        verdict, stale = _try_hold(db, hold)
        if stale:
            sweep(db)
            verdict, _ = _try_hold(db, hold)
    except BaseException:
        if hold.id not in db.own.holds:
            db.own.doubtful.add(hold.id)
        raise
    return verdict


def _try_hold(db: Database, hold: HoldRequest) -> tuple[Verdict, bool]:
    """Also tells whether it was refused while some hold was waiting to be swept."""
    runs = {hold.run_id, hold.root_id, *(a.run_id for a in hold.accounts if a.run_id is not None)}
    keys = shared.keys_of(hold.accounts)
    locks = locks_of([*runs, *keys])
    while True:
        # The periods follow the store's clock. Guessing them saves a round trip; `_admit` checks.
        now = time.time() + db.own.skew
        periods = [span_at(account.period, now).name for account in hold.accounts]
        ids = [account_id(a.run_id, a.key, p) for a, p in zip(hold.accounts, periods, strict=True)]
        claim = Claim(locks, frozenset(ids))
        admit = partial(_admit, db, hold, claim, ids, periods)
        to_read = Claim(locks, claim.accounts.union(TOTAL + run_id for run_id in runs))
        if answer := with_books(db, hold.id, to_read, admit, *shared.to_read(keys)):
            if answer[0].granted and hold.kind != RESERVE:
                db.own.holds[hold.id] = claim
            return answer


def _admit(
    db: Database, hold: HoldRequest, claim: Claim, ids: list[str], periods: list[str], books: Books
) -> tuple[Verdict, bool] | None:
    now = books.tx.now
    db.own.skew = now - time.time()
    others, killed = shared.Shared(books), None
    for run_id in (hold.run_id, hold.root_id, *(account.run_id for account in hold.accounts)):
        if run_id is not None:
            if (total := books.cells.get(TOTAL + run_id)) is None:
                raise gone(run_id)
            if total.killed is not None:
                killed = killed or Kill(run_id, None, total.killed)

    books.lift()
    balances = []
    for account, name, period in zip(hold.accounts, ids, periods, strict=True):
        if (cell := books.cells.get(name)) is None:
            cell = books.cells[name] = StoredCell(new=(account.run_id or "", readable(account.key), period))
        if account.run_id is None:
            if period != span_at(account.period, now).name:
                return None
            cell.usd_limit = account.limits.usd
            if (control := others.controls.get(account.key)) and control.frozen is not None:
                killed = killed or Kill(None, account.key, control.frozen)
        balances.append(others.balance(account, cell, hold.accounts))

    if (killed and not hold.late) or (amounts := hold.judge(tuple(balances))) is None:
        [[(first,)]] = books.tx.read(FIRST_EXPIRY)
        return Verdict(False, tuple(balances), killed), first is not None and first < now
    if hold.kind == RESERVE:
        shared.set_aside(books, hold, amounts.usd)
        return Verdict(True, tuple(balances)), False
    about = hold.id, hold.run_id, hold.root_id, now, hold.kind, readable(hold.name), readable(hold.label)
    books.place(StoredHold(*about, PREPAID if hold.prepaid else HELD, amounts, now + LEASE, claim))
    books.save()
    return Verdict(True, tuple(balances)), False


def balances(db: Database, accounts: Sequence[Account]) -> tuple[Balance, ...]:
    def work(tx: Transaction) -> tuple[Balance, ...]:
        tx.read()
        ids = [account_id(a.run_id, a.key, span_at(a.period, tx.now).name) for a in accounts]
        books = Books(tx, "", Claim(accounts=frozenset(ids)), *shared.to_read(shared.keys_of(accounts)))
        cells, others = (books.cells.get(name, StoredCell()) for name in ids), shared.Shared(books)
        return tuple(others.balance(a, cell, accounts) for a, cell in zip(accounts, cells, strict=True))

    return db.transact(work)


def settle(
    db: Database, hold_id: str, step: CallRecord | None, memory: Mapping[str, str] | None = None
) -> None:
    def work(books: Books) -> None:
        if (hold := books.hold) is None:
            return
        books.lift()
        if step:
            books.charge(hold.claim, Charge(hold.run_id, hold.started, hold.kind, hold.name, step))
            about = hold.id, hold.run_id, hold.started, hold.kind, hold.name, hold.label
            state = (UNCONFIRMED, hold.claim.dump()) if step.estimated else (SETTLED, None)
            cost = pack(step.amounts), step.seconds, int(step.estimated)
            notes = optional(step.error), readable(step.fingerprint), optional(step.arguments)
            waits = step.waited_for_room, step.waited_for_person
            books.tx.write(_ADD_STEP, *about, *state, *cost, *notes, cached_of(step), *waits)
        books.save()
        for run_id, text in (memory or {}).items():
            books.tx.write("UPDATE loopbound_runs SET memory = ? WHERE id = ?", json.dumps(text), run_id)

    with_books(db, hold_id, Claim(locks_of(memory or ())), work)
    db.own.holds.pop(hold_id, None)
    db.own.doubtful.discard(hold_id)


def sweep(db: Database) -> None:
    """Turn the holds of dead processes into charges."""

    def find(tx: Transaction) -> list[str]:
        tx.read()
        return [row[0] for row in tx.read(("SELECT id FROM loopbound_holds WHERE expires < ?", tx.now))[0]]

    def expire(books: Books) -> None:
        if (hold := books.hold) and hold.expires is not None and hold.expires < books.tx.now:
            books.place(hold._replace(state=UNCONFIRMED if hold.state == HELD else LAPSED, expires=None))
            books.save()

    for hold_id in db.transact(find, create=False):
        with_books(db, hold_id, Claim(), expire)


def release_doubtful(db: Database) -> None:
    def release(hold_id: str, books: Books) -> None:
        if hold_id in db.own.doubtful:  # unless it has been asked for again meanwhile
            books.lift()
            books.save()

    for hold_id in list(db.own.doubtful):
        with_books(db, hold_id, Claim(), partial(release, hold_id))
        db.own.doubtful.discard(hold_id)


def with_books(db: Database, hold_id: str, claim: Claim, work: Callable[[Books], T], *also: Statement) -> T:
    """Run `work` with the hold's locks taken. Another process's hold has to be read to learn them."""

    def attempt(tx: Transaction) -> tuple[T] | Claim:
        books = Books(tx, hold_id, claim, *also)
        needed = claim.plus(books.hold.claim) if books.hold else claim
        return (work(books),) if needed == claim else needed

    if known := db.own.holds.get(hold_id):
        claim = claim.plus(known)
    while isinstance(result := db.transact(attempt, claim.locks), Claim):
        claim = result
    return result[0]


def cached_of(step: CallRecord) -> int:
    return min(step.cached, _MOST_TOKENS)
