"""The arithmetic of holds and balances, which is the same in every store."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from loopbound.stores.backend import Control
from loopbound.stores.ledger import Account, Balance
from loopbound.values.amounts import ZERO, Amounts
from loopbound.values.periods import span_at


@dataclass(slots=True, eq=False)
class Cell:
    """One account in one period."""

    spent: Amounts = ZERO
    held: Amounts = ZERO
    estimates: int = 0
    """How many of its charges are estimates."""
    usd_limit: int | None = None
    """For a shared account, the limit that its latest hold came with."""


def post(
    cells: Iterable[Cell],
    move: Callable[[int, int], int],
    amounts: Amounts,
    spent: bool,
    estimated: bool = False,
) -> None:
    """Add `amounts` to what the cells have spent or else held, or subtract them: `move` is the operator."""
    for cell in cells:
        if spent:
            cell.spent = tuple.__new__(Amounts, map(move, cell.spent, amounts))
            cell.estimates = move(cell.estimates, estimated)
        else:
            cell.held = tuple.__new__(Amounts, map(move, cell.held, amounts))


class Reserve(NamedTuple):
    """Money that a live run has set aside in a shared account.

    No balance records it. It shrinks as the run's total grows, and goes when the run ends or dies.
    """

    run_id: str
    upto: int
    """What the run will have spent when none is left."""
    total: Cell


def shared_balance(
    account: Account,
    cell: Cell,
    now: float,
    control: Control | None,
    reserves: Iterable[Reserve],
    beside: Sequence[Account],
) -> Balance:
    """A shared account as a hold finds it. The runs of the accounts `beside` it may use their reserves."""
    limits = account.limits
    if control and control.usd is not None:
        limits = limits._replace(usd=control.usd)
    reserved, held = 0, cell.held
    for run_id, upto, total in reserves:
        if (left := upto - total.spent.usd) > 0 and all(each.run_id != run_id for each in beside):
            reserved += left
            held = held._replace(usd=max(0, held.usd - min(left, total.held.usd)))  # not to count it twice
    return Balance(cell.spent, held, limits, span_at(account.period, now).end, reserved)
