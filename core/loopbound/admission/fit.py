"""How long a reply can be, given what is left in each account."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import NamedTuple

from loopbound.admission.accounts import RunAccount
from loopbound.stores.ledger import Balance
from loopbound.values.amounts import Amounts

Size = Callable[[int], Amounts]
"""The worst case of a call, for an output cap."""


class Fit(NamedTuple):
    cap: int | None
    """None when not even the least cap fits."""
    account: RunAccount | None = None
    """The tightest account, with the field and the balance that make it so."""
    field: str = ""
    balance: Balance | None = None


def fit(
    size: Size,
    least: int,
    most: int,
    accounts: Sequence[RunAccount],
    balances: Sequence[Balance],
    unwaitable: Callable[[RunAccount, Balance], Amounts],
) -> Fit:
    """The largest cap that fits once the holds that can be waited for are gone.

    Calls that others hold count as made, since waiting will not bring them back.
    """
    best, smallest, largest = Fit(most), size(least), size(most)
    for each, balance in zip(accounts, balances, strict=True):
        if each.account.shadow:
            continue
        stuck = unwaitable(each, balance)._replace(
            model_calls=balance.held.model_calls, tool_calls=balance.held.tool_calls
        )
        taken = balance.spent.plus(stuck).plus(each.account.keep)
        for index, limit in enumerate(balance.limits):
            if limit is None or not largest[index] or largest[index] <= (room := limit - taken[index]):
                continue
            if smallest[index] > room:
                return Fit(None, each, Amounts._fields[index], balance)
            cap = _largest_cap(size, index, room, least, most)
            if best.cap is not None and cap < best.cap:
                best = Fit(cap, each, Amounts._fields[index], balance)
    return best


def _largest_cap(size: Size, index: int, room: int, least: int, most: int) -> int:
    return least - 1 + bisect_right(range(least, most + 1), room, key=lambda cap: size(cap)[index])
