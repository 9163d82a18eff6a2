"""Spend, added up by any of tenant, model, day and name."""

from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from decimal import Decimal
from operator import add, attrgetter
from typing import Any, NamedTuple

from loopbound.stores.backend import DaySpend
from loopbound.values.amounts import to_usd

GROUPS = ("tenant", "model", "day", "name")
FIRST_DAY = date(1970, 1, 1)


class SpendRecord(NamedTuple):
    """One group's spend. What it is not grouped by is None, and no tenant or no name is ""."""

    tenant: str | None
    model: str | None
    """Or "tool:" and the name of a tool that has a price."""
    day: date | None
    name: str | None
    """That of the outermost run's budget."""
    calls: int
    input_tokens: int
    cached_tokens: int
    """A part of `input_tokens`."""
    output_tokens: int
    usd: Decimal
    estimated_calls: int
    estimated_usd: Decimal
    """The part of `usd` that is unconfirmed."""


def add_up(entries: Iterable[DaySpend], by: Sequence[str]) -> list[SpendRecord]:
    """In the order of the groups' values."""
    if not by or len(set(by)) < len(by) or not set(by) <= set(GROUPS):
        raise ValueError(f"Spend is grouped by one or more of {', '.join(GROUPS)}, each named once.")
    key_of = attrgetter(*by, by[0])  # a tuple, even for one group
    sums: dict[tuple[Any, ...], tuple[int, ...]] = {}
    for entry in entries:
        key = key_of(entry)
        sums[key] = tuple(map(add, sums[key], entry[4:])) if key in sums else entry[4:]
    records = []
    for key in sorted(sums):
        *counts, usd, estimated_calls, estimated_usd = sums.pop(key)
        tenant, model, day, name = map(dict(zip(by, key, strict=False)).get, GROUPS)
        groups = tenant, model, None if day is None else FIRST_DAY + timedelta(day), name
        records.append(
            SpendRecord._make((*groups, *counts, to_usd(usd), estimated_calls, to_usd(estimated_usd)))
        )
    return records
