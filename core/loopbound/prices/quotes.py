"""What the items of an order cost."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import NamedTuple

from loopbound.prices.lookup import Rates, given_price, rates_for
from loopbound.prices.media import priced_like, shipped_price
from loopbound.values.amounts import ZERO, Amounts, to_units
from loopbound.values.orders import Item
from loopbound.values.price import Price
from loopbound.values.prompt import Prompt


class Quote(NamedTuple):
    amounts: Amounts = ZERO
    """Tokens and money. It leaves out the money of what is unpriced."""
    unpriced: Item | None = None
    is_open_ended: bool = False
    """An item is billed by its tokens, and no true upper bound on them is known."""


def quote(items: Iterable[Item], host: str, prices: Mapping[str, Price | str]) -> Quote:
    taken = given = usd = 0
    unpriced, is_open_ended = None, False
    for item in items:
        name, own = given_price(item.model, prices)
        price = own or shipped_price(name, item.variant)
        each = getattr(price, item.unit) if price and item.unit else None
        by_tokens = each is None and item.tokens and (own is None or own.input is not None)
        rates = rates_for(item.model if own else priced_like(name), host, prices) if by_tokens else None
        if each is not None:
            fee = price.request if price and item.unit != "request" else None
            usd += item.times * to_units(each * Decimal(str(item.number)) + (fee or 0))
        elif rates:
            usd += item.times * _cost_of_tokens(item, rates, is_listed=own is None)
            is_open_ended |= item.dearer is None
        elif own and own.request is not None:
            usd += item.times * to_units(own.request)
        else:
            unpriced = unpriced or item
        if item.tokens and (rates or item.unit is None):
            taken, given = taken + item.times * item.tokens.input, given + item.times * item.tokens.output
    return Quote(Amounts(0, 0, taken, given, taken + given, usd), unpriced, is_open_ended)


def _cost_of_tokens(item: Item, rates: Rates, *, is_listed: bool) -> int:
    assert item.tokens
    tokens, tier = item.tokens, "batch" if item.in_batch else "default"
    if item.dearer is None:
        usd = rates.cost(tokens, tier)
        if usd < rates.cost(tokens, None):  # the list has a price for batches
            return usd
    else:  # this is at the standard price, since a model call may be served at that whatever its tier
        prompt = Prompt(item.model, b"", tier="default")
        for flag in item.dearer:
            setattr(prompt, flag, True)
        usd = rates.worst(tokens.input, tokens.output, prompt)
    return -(-usd // 2) if item.in_batch and is_listed else usd
