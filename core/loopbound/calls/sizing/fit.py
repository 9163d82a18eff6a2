"""How long a reply can be, given what is left in each account."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from loopbound.calls.accounts import RunAccount
from loopbound.stores.ledger import Balance
from loopbound.values.amounts import Amounts

Size = Callable[[int], Amounts]
"""The worst case of a call, for an output cap."""
Held = Callable[[RunAccount, Balance], Amounts]
"""The part of an account's holds that is to count as spent."""

FIRST_SPEND_FIELD = Amounts._fields.index("input_tokens")
"""The fields before this one count calls."""


class Fit(NamedTuple):
    cap: int | None
    """None when not even the least cap fits."""
    account: RunAccount | None = None
    """The tightest account, with the field and the balance that make it so."""
    field: str = ""
    balance: Balance | None = None


def all_held(account: RunAccount, balance: Balance) -> Amounts:
    return balance.held


class Room:
    """A call's worst cases from its `least` cap to its `most`, beside the balances of its accounts."""

    def __init__(
        self, size: Size, least: int, most: int, accounts: Sequence[RunAccount], balances: Sequence[Balance]
    ) -> None:
        self._least, self._most, self._smallest, self._largest = least, most, size(least), size(most)
        self.limited = [
            pair for pair in zip(accounts, balances, strict=True) if pair[0].account.mode != "warn"
        ]

    def fit(
        self, held: Held = all_held, parts: int = 1, among: Sequence[tuple[RunAccount, Balance]] = ()
    ) -> Fit:
        """The largest cap that fits one of so many equal parts of the room, in all accounts or `among` some.

        Calls that others hold always count as made, since waiting will not bring them back.
        """
        best, smallest, largest = Fit(self._most), self._smallest, self._largest
        for each, balance in among or self.limited:
            counted = held(each, balance)
            for index, limit in enumerate(balance.limits):
                if limit is None or not largest[index]:
                    continue
                room = limit - balance.spent[index] - each.account.keep[index]
                is_calls = index < FIRST_SPEND_FIELD
                room = room - balance.held[index] if is_calls else (room - counted[index]) // parts
                if largest[index] <= room:
                    continue
                if smallest[index] > room:
                    return Fit(None, each, Amounts._fields[index], balance)
                # The worst case is convex in the cap, so the line between its two ends is never below it.
                slope = largest[index] - smallest[index]
                cap = self._least + (room - smallest[index]) * (self._most - self._least) // slope
                if best.cap is not None and cap < best.cap:
                    best = Fit(cap, each, Amounts._fields[index], balance)
        return best
