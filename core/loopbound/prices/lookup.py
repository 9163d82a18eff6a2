"""Which prices apply to a model: the user's own, then the price list's."""

from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import cache, lru_cache

from loopbound.prices.model_names import undated
from loopbound.prices.rates import Rates
from loopbound.values.price import Price

__all__ = ["Rates", "context_window", "rates_for"]


def rates_for(model: str, host: str, prices: Mapping[str, Price | str], path: str = "") -> Rates | None:
    """The model's rates, or None if it is unpriced."""
    if not prices:
        return _price_list()(model, host, path, False)
    for hops in range(len(prices) + 1):
        given = prices.get(model) or prices.get(undated(model))
        if isinstance(given, Price):
            return _own_rates(given)
        if given is None or given == model:
            listed = _price_list()
            if not hops:
                return listed(model, host, path, False)
            # An alias may name a model that this host's own list lacks.
            return listed(model, host, path, True) or listed(model, "", "", True)
        model = given
    return None  # the aliases go round in a circle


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
def _own_rates(price: Price) -> Rates:
    sheet = {f"{name}_mtok": [(0, Fraction(usd))] for name, usd in price if usd is not None}
    return Rates(lambda tier, now: sheet)
