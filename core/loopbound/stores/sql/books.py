"""Accounts and holds as rows, and the moves between them."""

from dataclasses import dataclass
from functools import lru_cache
from operator import add, sub
from typing import NamedTuple

from pydantic_core import from_json

from loopbound.stores.cells import Cell, post
from loopbound.stores.ledger import CallRecord
from loopbound.stores.sql import totals
from loopbound.stores.sql.claims import Claim
from loopbound.stores.sql.database import Rows, Statement, Transaction, array, digest
from loopbound.stores.sql.totals import Charge
from loopbound.values.amounts import ZERO, Amounts

TOTAL = "run:"
"""The id of a run's total is this and the run's id. It is kept in the run's row, so reports need no join."""

# A hold is HELD or PREPAID while its process lives. If that dies it becomes UNCONFIRMED, or LAPSED
# if its cost was certain. An operator makes it CORRECTED. Settling it, from any state, removes it.
HELD, PREPAID, UNCONFIRMED, LAPSED, CORRECTED = "held", "prepaid", "unconfirmed", "lapsed", "corrected"
# A step is SETTLED, or UNCONFIRMED while its charge is an estimate, or CORRECTED.
SETTLED = "settled"


@lru_cache(maxsize=1024)
def account_id(run_id: str | None, key: str, period: str) -> str:
    return TOTAL + run_id if run_id is not None and not key else digest(run_id, key, period)


def pack(amounts: Amounts) -> str:
    return "[%d,%d,%d,%d,%d,%d]" % amounts  # noqa: UP031


def unpack(text: str) -> Amounts:
    return ZERO if text == "[0,0,0,0,0,0]" else tuple.__new__(Amounts, from_json(text))


class StoredHold(NamedTuple):
    id: str
    run_id: str
    root_id: str
    started: float
    kind: str
    name: str
    label: str
    state: str
    amounts: Amounts
    expires: float | None
    claim: Claim

    @classmethod
    def load(cls, rows: Rows) -> "StoredHold | None":
        if not rows:
            return None
        *head, amounts, expires, claim = rows[0]
        return cls._make([*head, unpack(amounts), expires, Claim.load(claim)])


@dataclass(slots=True, eq=False)
class StoredCell(Cell):
    killed: str | None = None
    """Why the run whose total this is was stopped."""
    tenant: str | None = None
    top_name: str | None = None
    """The name of the run whose total this is, if it is inside no other."""
    new: tuple[str, str, str] | None = None
    """The run, key and period of an account that has no row yet."""


class Books:
    """One hold and its accounts, as read under their locks. Nothing is written until `save`."""

    def __init__(self, tx: Transaction, hold_id: str, claim: Claim, *also: Statement) -> None:
        holds, accounts, *self.also = tx.read((_GET_HOLD, hold_id), _cells_of(claim.accounts), *also)
        self.tx = tx
        self.hold = self._stored = StoredHold.load(holds)
        self.cells = {row[0]: StoredCell(unpack(row[1]), unpack(row[2]), *row[3:]) for row in accounts}
        self._changed: set[str] = set()
        self._charges: list[tuple[Charge, str, str]] = []

    def lift(self) -> None:
        """Take the hold, if there is one, off its accounts."""
        if hold := self.hold:
            self._post(hold, -1)
            self.hold = None

    def place(self, hold: StoredHold) -> None:
        self.lift()
        self._post(hold, 1)
        self.hold = hold

    def charge(self, claim: Claim, charge: Charge) -> None:
        cells, step = self._touch(claim), charge.step
        post(cells, add if charge.sign > 0 else sub, step.amounts, True, step.estimated)
        budget = next((cell.top_name for cell in cells if cell.top_name), "")
        self._charges.append(
            (charge, self.cells.get(TOTAL + charge.run_id, StoredCell()).tenant or "", budget)
        )

    def _post(self, hold: StoredHold, sign: int) -> None:
        if hold.state in (HELD, PREPAID):  # a prepaid one joins the day's totals when it ends
            post(self._touch(hold.claim), add if sign > 0 else sub, hold.amounts, hold.state == PREPAID)
        else:
            step = CallRecord(hold.amounts, estimated=hold.state == UNCONFIRMED)
            self.charge(hold.claim, Charge(hold.run_id, hold.started, hold.kind, hold.name, step, sign))

    def _touch(self, claim: Claim) -> list[StoredCell]:
        found = claim.accounts & self.cells.keys()  # a pruned run's accounts are gone
        self._changed |= found
        return [self.cells[name] for name in found]

    def save(self) -> None:
        write = self.tx.write
        for name in self._changed:
            cell = self.cells[name]
            values = pack(cell.spent), pack(cell.held), cell.estimates
            if name.startswith(TOTAL):
                write(_SET_TOTAL, *values, name.removeprefix(TOTAL))
            elif cell.new:
                write(_ADD_ACCOUNT, *values, cell.usd_limit, name, *cell.new)
            else:
                write(_SET_ACCOUNT, *values, cell.usd_limit, name)
        if self._stored:
            write("DELETE FROM loopbound_holds WHERE id = ?", self._stored.id)
        if hold := self.hold:
            write(_ADD_HOLD, *hold[:8], pack(hold.amounts), hold.expires, hold.claim.dump())
        for charge, tenant, budget in self._charges:  # last, since others may be waiting for the same row
            totals.add(self.tx, charge, tenant, budget)


@lru_cache(maxsize=256)
def _cells_of(accounts: frozenset[str]) -> Statement:
    runs = [name.removeprefix(TOTAL) for name in accounts if name.startswith(TOTAL)]
    return _GET_CELLS, array(name for name in accounts if not name.startswith(TOTAL)), array(runs)


_HOLD = ", ".join(StoredHold._fields)
_GET_HOLD = f"SELECT {_HOLD} FROM loopbound_holds WHERE id = ?"
_GET_CELLS = f"""SELECT id, spent, held, estimates, usd_limit, NULL, NULL, NULL
    FROM loopbound_accounts WHERE id {{in}}
    UNION ALL SELECT '{TOTAL}' || id, spent, held, estimates, NULL, killed, tenant,
        CASE WHEN parent_id IS NULL THEN name END
    FROM loopbound_runs WHERE id {{in}}"""
_SET_TOTAL = "UPDATE loopbound_runs SET spent = ?, held = ?, estimates = ? WHERE id = ?"
_ADD_HOLD = f"INSERT INTO loopbound_holds ({_HOLD}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
_SET_ACCOUNT = "UPDATE loopbound_accounts SET spent = ?, held = ?, estimates = ?, usd_limit = ? WHERE id = ?"
_ADD_ACCOUNT = """INSERT INTO loopbound_accounts (spent, held, estimates, usd_limit, id, run_id, key, period)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?)"""
