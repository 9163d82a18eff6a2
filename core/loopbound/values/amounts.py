"""The one quantity that every account counts."""

from decimal import Context, Decimal
from operator import add, sub
from typing import NamedTuple

UNITS_PER_USD = 10**12
_EXACT = Context(prec=60)  # the caller's own decimal context must not round a bill


class Amounts(NamedTuple):
    """Calls, tokens and money. Each field is named after its bound; `usd` is in UNITS_PER_USD."""

    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    tokens: int = 0
    usd: int = 0

    def plus(self, other: "Amounts") -> "Amounts":
        return Amounts._make(map(add, self, other))

    def minus(self, other: "Amounts") -> "Amounts":
        return Amounts._make(map(sub, self, other))

    def at_least(self, other: "Amounts") -> "Amounts":
        return Amounts._make(map(max, self, other))

    def at_most(self, other: "Amounts") -> "Amounts":
        return Amounts._make(map(min, self, other))


ZERO = Amounts()
FIRST_SPEND_FIELD = Amounts._fields.index("input_tokens")
"""The fields before this one count calls."""


class Limits(NamedTuple):
    """A ceiling for each field of `Amounts`, or None."""

    model_calls: int | None = None
    tool_calls: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    tokens: int | None = None
    usd: int | None = None

    def lower(self, other: "Limits") -> "Limits":
        """The lower of each limit."""
        pairs = zip(self, other, strict=True)
        return Limits._make(min((n for n in pair if n is not None), default=None) for pair in pairs)


def to_units(usd: Decimal) -> int:
    return int(_EXACT.multiply(usd, UNITS_PER_USD))


def to_usd(units: int) -> Decimal:
    return _EXACT.divide(units, UNITS_PER_USD)


def dollars(usd: Decimal | float) -> str:
    """Money for a message: cents, with more places where cents would hide it."""
    whole, _, places = f"{usd:,.{3 if usd >= 0.01 else 6}f}".partition(".")
    return f"${whole}.{places.rstrip('0'):0<2}"
