"""Which prices apply to a model: the user's own, then the price list's."""

from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import cache, lru_cache

from loopbound.prices.model_names import undated
from loopbound.prices.rates import Rates
from loopbound.values.price import Price

__all__ = ["Rates", "context_window", "given_price", "rates_for"]


def rates_for(model: str, host: str, prices: Mapping[str, Price | str], path: str = "") -> Rates | None:
    """The model's rates, or None if it is unpriced."""
    if not prices:
        return _price_list()(model, host, path, False)
    name, price = given_price(model, prices)
    if price:
        return _own_rates(price)
    listed = _price_list()
    if name == model:
        return listed(model, host, path, False)
    # An alias may name a model that this host's own list lacks.
    return (listed(name, host, path, True) or listed(name, "", "", True)) if name else None


def given_price(model: str, prices: Mapping[str, Price | str]) -> tuple[str, Price | None]:
    """The name that the user's aliases lead to, and the user's own price for it."""
    for _ in range(len(prices) + 1):
        given = prices.get(model) or prices.get(undated(model))
        if not isinstance(given, str) or given == model:
            return model, given if isinstance(given, Price) else None
        model = given
    return "", None  # the aliases go round in a circle


def context_window(model: str, host: str, prices: Mapping[str, Price | str], path: str) -> int | None:
    """The most tokens that the model can read at once, if the list has it under its name or its alias."""
    from loopbound.prices.price_list import listed_window

    alias = prices.get(model)
    return listed_window(alias if isinstance(alias, str) else model, host, path)


@cache
def _price_list() -> Callable[[str, str, str, bool], Rates | None]:
    from loopbound.prices.price_list import listed_rates

    return listed_rates


@lru_cache(256)
def _own_rates(price: Price) -> Rates | None:
    each = {f"{name}_mtok": getattr(price, name) for name in ("input", "output", "cache_read", "cache_write")}
    each["requests_kcount"] = price.request and price.request * 1000
    sheet = {key: [(0, Fraction(usd))] for key, usd in each.items() if usd is not None}
    return Rates(lambda tier, now: sheet) if sheet else None
