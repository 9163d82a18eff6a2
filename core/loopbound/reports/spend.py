"""Spend, added up by any of tenant, model, day and name."""

from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from decimal import Decimal
from functools import cache
from operator import add, attrgetter
from typing import NamedTuple

from loopbound.stores.backend import DaySpend
from loopbound.values.amounts import to_usd

GROUPS = ("tenant", "model", "day", "name")
FIRST_DAY = date(1970, 1, 1)
_NOTHING = Decimal(0)


class SpendRecord(NamedTuple):
    """One group's spend. What it is not grouped by is None, and no tenant or no name is ""."""

    tenant: str | None
    """Whose spend it is."""
    model: str | None
    """Or "tool:" and the name of a tool that has a price."""
    day: date | None
    """The day, in UTC."""
    name: str | None
    """That of the outermost run's budget."""
    calls: int
    """How many calls were charged."""
    input_tokens: int
    """Input, cached or not."""
    cached_tokens: int
    """A part of `input_tokens`."""
    output_tokens: int
    """Output, with reasoning."""
    usd: Decimal
    """Dollars spent."""
    estimated_calls: int
    """The part of `calls` that is unconfirmed."""
    estimated_usd: Decimal
    """The part of `usd` that is unconfirmed."""


def check_groups(by: Sequence[str]) -> tuple[str, ...]:
    groups = (by,) if isinstance(by, str) else tuple(by)
    if not groups or len(set(groups)) < len(groups) or not set(groups) <= set(GROUPS):
        raise ValueError(f"Spend is grouped by one or more of {', '.join(GROUPS)}, each named once.")
    return groups


def add_up(entries: Iterable[DaySpend], by: Sequence[str]) -> list[SpendRecord]:
    """In the order of the groups' values."""
    key_of = attrgetter(*by)
    if "day" not in by:
        sums: dict[object, DaySpend] = {}
        for entry in entries:
            known = sums.get(key := key_of(entry))
            sums[key] = DaySpend._make((*entry[:4], *map(add, known[4:], entry[4:]))) if known else entry
        entries = sums.values()
    left = sorted(entries, key=key_of, reverse=True)
    by_tenant, by_model, by_day, by_name = (group in by for group in GROUPS)
    text, records = cache(str), []  # one copy of each name
    while left:
        day, tenant, name, model, calls, read, cached, written, usd, guesses, guessed = left.pop()
        record = (
            text(tenant) if by_tenant else None,
            text(model) if by_model else None,
            _date(day) if by_day else None,
            text(name) if by_name else None,
            *(calls, read, cached, written, to_usd(usd), guesses, to_usd(guessed) if guessed else _NOTHING),
        )
        records.append(tuple.__new__(SpendRecord, record))
    return records


@cache
def _date(day: int) -> date:
    return FIRST_DAY + timedelta(day)
