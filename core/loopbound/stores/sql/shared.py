"""What bears on a shared account beside its own row: an operator's controls, and runs' reserves."""

from collections.abc import Sequence

from loopbound.stores.backend import DAY, Control
from loopbound.stores.cells import Cell, Reserve, shared_balance
from loopbound.stores.ledger import Account, Balance, HoldRequest
from loopbound.stores.sql.books import TOTAL, Books, unpack
from loopbound.stores.sql.database import Statement, array

_CONTROLS = "SELECT key, usd, frozen FROM loopbound_controls WHERE key {in}"
_RESERVES = """SELECT s.key, s.run_id, s.upto, r.spent, r.held, r.lease
    FROM loopbound_reserves s JOIN loopbound_runs r ON r.id = s.run_id WHERE s.key {in}"""
_DROP_RESERVES = """DELETE FROM loopbound_reserves WHERE key = ? AND (run_id = ? OR NOT EXISTS
    (SELECT 1 FROM loopbound_runs r WHERE r.id = loopbound_reserves.run_id AND r.lease > ?))"""


def keys_of(accounts: Sequence[Account]) -> set[str]:
    return {account.key for account in accounts if account.run_id is None}


def to_read(keys: set[str]) -> list[Statement]:
    return [(sql, array(keys)) for sql in (_CONTROLS, _RESERVES) if keys]


class Shared:
    """The answers to `to_read`, which came with `books`."""

    def __init__(self, books: Books) -> None:
        controls, reserves = books.also or ((), ())
        self._now = books.tx.now
        self.controls = {key: Control(usd, frozen) for key, usd, frozen in controls}
        self._reserves: dict[str, list[Reserve]] = {}
        for key, run_id, upto, spent, held, lease in reserves:
            if lease > self._now:
                total = Cell(unpack(spent), unpack(held))
                self._reserves.setdefault(key, []).append(Reserve(run_id, upto, total))

    def balance(self, account: Account, cell: Cell, beside: Sequence[Account]) -> Balance:
        if account.run_id is not None:
            return Balance(cell.spent, cell.held, account.limits)
        control, reserves = self.controls.get(account.key), self._reserves.get(account.key, ())
        return shared_balance(account, cell, self._now, control, reserves, beside)


def set_aside(books: Books, hold: HoldRequest, usd: int) -> None:
    """Also clears away the reserves of runs that have ended, or have long been silent."""
    upto = books.cells[TOTAL + hold.run_id].spent.usd + usd
    for key in keys_of(hold.accounts):
        books.tx.write(_DROP_RESERVES, key, hold.run_id, books.tx.now - DAY)
        books.tx.write("INSERT INTO loopbound_reserves VALUES (?, ?, ?)", key, hold.run_id, upto)
