"""List prices and the bill. Kept apart from the core's arithmetic, so that each checks the other."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

Number = Decimal | str | float
Prices = Mapping[str, Mapping[str, Number]]

USUAL_MAX_OUTPUT = 16_384
LONG_CONTEXT = 200_000


class Usage(NamedTuple):
    """`input` includes `cached` and `written`; `written`, `for_an_hour`; and `output`, `reasoning`."""

    input: int = 0
    output: int = 0
    cached: int = 0
    written: int = 0
    reasoning: int = 0
    for_an_hour: int = 0


@dataclass(frozen=True)
class Bill:
    """What the provider has charged."""

    calls: int = 0
    """Model calls that arrived, those that failed too."""
    input_tokens: int = 0
    """Input, cached or not."""
    output_tokens: int = 0
    """Output, with reasoning."""
    usd: Decimal = Decimal(0)
    """Dollars, at list prices."""
    unpriced: frozenset[str] = frozenset()
    """The models whose tokens are missing from `usd`."""
    failed: int = field(default=0, compare=False, repr=False)
    """How many of `calls` got an error. They cost no tokens."""

    @property
    def tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens


@dataclass(frozen=True)
class Model:
    """Rates are "input output cache-read cache-write", in dollars per million tokens."""

    rates: str
    max_output: int | None = None
    tiers: Mapping[str, str] = field(default_factory=dict)
    long_context: str | None = None
    markup: Decimal = Decimal(1)

    def cost(self, usage: Usage, tier: str | None) -> Decimal:
        rates = self.tiers.get(tier or "", self.rates)
        if self.long_context and usage.input > LONG_CONTEXT:
            rates = self.long_context
        # A cache write for an hour costs twice the input rate.
        fresh = usage.input - usage.cached - usage.written + 2 * usage.for_an_hour
        counts = (fresh, usage.output, usage.cached, usage.written - usage.for_an_hour)
        return (
            self.markup
            * sum(n * Decimal(rate) for n, rate in zip(counts, rates.split(), strict=True))
            / Decimal(10**6)
        )


LIST_PRICES = {
    "gpt-4o": Model("2.5 10 1.25 2.5", 16_384, {"priority": "4.25 17 2.125 4.25"}),
    "gpt-4o-2024-05-13": Model("5 15 5 5", 4_096, {"priority": "8.75 26.25 8.75 8.75"}),
    "gpt-4o-mini": Model("0.15 0.6 0.075 0.15", 16_384, {"priority": "0.25 1 0.125 0.25"}),
    "gpt-4.1": Model("2 8 0.5 2", 32_768, {"priority": "3.5 14 0.875 3.5"}),
    "gpt-4.1-mini": Model("0.4 1.6 0.1 0.4", 32_768, {"priority": "0.7 2.8 0.175 0.7"}),
    "gpt-5": Model(
        "1.25 10 0.125 1.25", 128_000, {"flex": "0.625 5 0.0625 0.625", "priority": "2.5 20 0.25 2.5"}
    ),
    "gpt-5-mini": Model(
        "0.25 2 0.025 0.25", 128_000, {"flex": "0.125 1 0.0125 0.125", "priority": "0.45 3.6 0.045 0.45"}
    ),
    "gpt-5-nano": Model("0.05 0.4 0.005 0.05", 128_000),
    "gpt-5.1": Model("1.25 10 0.125 1.25", 128_000),
    "gpt-5.2": Model("1.75 14 0.175 1.75", 128_000),
    "gpt-5.4-mini": Model("0.75 4.5 0.075 0.75", 128_000),
    "o3": Model("2 8 0.5 2", 100_000, {"flex": "1 4 0.25 1", "priority": "3.5 14 0.875 3.5"}),
    "o4-mini": Model("1.1 4.4 0.275 1.1", 100_000, {"flex": "0.55 2.2 0.138 0.55", "priority": "2 8 0.5 2"}),
    "claude-sonnet-4-5": Model("3 15 0.3 3.75", 64_000, long_context="6 22.5 0.6 7.5"),
    "claude-haiku-4-5": Model("1 5 0.1 1.25", 64_000),
    "claude-sonnet-4-6": Model("3 15 0.3 3.75", 128_000),
    "claude-sonnet-5": Model("2 10 0.2 2.5", 128_000),
    "claude-opus-4-5": Model("5 25 0.5 6.25", 64_000),
    **{f"claude-opus-{version}": Model("5 25 0.5 6.25", 128_000) for version in ("4-6", "4-7", "4-8", "5")},
    "gemini-3.1-pro-preview": Model("2 12 0.2 2", 65_536, long_context="4 18 0.4 4"),
    "gemini-3.5-flash": Model("1.5 9 0.15 1.5", 65_536),
    "gemini-2.5-flash": Model("0.3 2.5 0.03 0.3", 65_536),
    "nova-micro": Model("0.035 0.14 0.00875 0.035", 10_000),
    "nova-lite": Model("0.06 0.24 0.015 0.06", 10_000),
    "nova-pro": Model("0.8 3.2 0.2 0.8", 10_000),
    "llama3-3-70b-instruct": Model("0.72 0.72 0.72 0.72", 8_192),
    "command-a-03-2025": Model("2.5 10 2.5 2.5", 8_192),
    "text-embedding-3-small": Model("0.02 0 0.02 0.02"),
    "gemini-embedding-001": Model("0.15 0 0.15 0.15"),
}


class PriceList:
    def __init__(self, prices: Prices) -> None:
        self._models = LIST_PRICES | {name: _model(name, price) for name, price in prices.items()}

    def find(self, name: str) -> Model | None:
        """The model of that name, else the one without a `provider/` prefix, else without a date."""
        bare = name.rpartition("/")[2]
        undated = re.sub(r"[-@](\d{4}-\d\d-\d\d|\d{8}|latest)$", "", bare)
        return (
            self._models.get(name)
            or self._models.get(bare)
            or self._models.get(undated)
            or self._on_bedrock(bare)
        )

    def _on_bedrock(self, name: str) -> Model | None:
        """Claude costs a tenth more there, except through a `global.` profile."""
        found = re.fullmatch(r"([a-z-]+\.)?(anthropic|amazon|meta)\.(.+?)(-\d{8})?(-v\d(:\d)?)?", name)
        model = self._models.get(found[3]) if found else None
        if found and model and found[2] == "anthropic" and found[1] != "global.":
            return replace(model, markup=Decimal("1.1"))
        return model

    def charge(self, bill: Bill, name: str, usage: Usage, tier: str | None = None, *, times: int = 1) -> Bill:
        model = self.find(name)
        return replace(
            bill,
            input_tokens=bill.input_tokens + times * usage.input,
            output_tokens=bill.output_tokens + times * usage.output,
            usd=bill.usd + times * model.cost(usage, tier) if model else bill.usd,
            unpriced=bill.unpriced if model else bill.unpriced | {name},
        )


def _model(name: str, price: Mapping[str, Number]) -> Model:
    rates = ("input", "output", "cache_read", "cache_write")
    if not isinstance(price, Mapping) or not {"input", "output"} <= set(price) <= {*rates, "max_output"}:
        raise ValueError(
            f"prices[{name!r}] must be a dict with input and output, "
            "and optionally cache_read, cache_write and max_output."
        )
    for key, value in price.items():
        try:
            valid = 0 <= Decimal(str(value)) < Decimal("Infinity")
        except InvalidOperation:
            valid = False
        if not valid:
            raise ValueError(f"prices[{name!r}][{key!r}] must be a number, zero or more, not {value!r}.")
    return Model(
        " ".join(str(price.get(key, price["input"])) for key in rates),
        int(price["max_output"]) if "max_output" in price else None,
    )
