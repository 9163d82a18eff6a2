"""What a reply cost, and what to do where its price is not known."""

from loopbound.calls.actions import stop_or_warn
from loopbound.calls.model_call import ModelCall
from loopbound.prices.lookup import Rates
from loopbound.state import events
from loopbound.values.amounts import Amounts, to_units
from loopbound.values.outcome import Stop
from loopbound.values.prompt import OtherUsage, Reply, Tokens


def charge_for(call: ModelCall, reply: Reply, tokens: Tokens, rates: Rates | None) -> Amounts:
    """A cost that the reply states covers the other models that it used, too."""
    taken, given, usd = tokens.input, tokens.output, 0
    if reply.usd is not None:
        usd = to_units(reply.usd)
    elif rates:
        usd = rates.cost(tokens, reply.tier)
        if why := rates.guess(reply.tier):
            _warn_of_guess(call, call.name, why)
    for other in reply.others:
        taken, given = taken + other.tokens.input, given + other.tokens.output
        usd += _cost_of(call, other, rates) if reply.usd is None else 0
    return Amounts(int(call.kind == "model"), 0, taken, given, taken + given, usd)


def _cost_of(call: ModelCall, other: OtherUsage, main: Rates | None) -> int:
    rates = call.rates_of(other.model)
    if not rates:
        _warn_of_guess(call, other.model, "the price list lacks it")
        rates = call.rates_of(other.like) or main
    return rates.cost(other.tokens, None) if rates else 0


def _warn_of_guess(call: ModelCall, model: str, why: str) -> None:
    """As with an unpriced model, `hard` is lost only under a money cap that the user set."""
    for each in call.hold.limited_in("usd"):
        for run in each.run.chain:
            run.tally.hard = False
    text = f'Model "{model}" has no sure price, so usd is a guess: {why}. {_how_to_price(model)}'
    events.warn(call.run, f"guessed:{model}", text)


def stops_if_unpriced(call: ModelCall, model: str, unit: str | None = None, *, what: str = "") -> bool:
    """Act on what has no price. Returns whether a run stopped, as one under a set money cap does.

    `unit` is the field of `Price` to suggest in place of tokens. `what` names it, if it is no model.
    """
    advice, what = _how_to_price(model, unit), what or f'model "{model}"'
    for each in call.hold.limited_in("usd"):
        detail = f"Stopped because {what} has no known price, so a money cap cannot hold. "
        if stop_or_warn(each.run, Stop(bound="unpriced", detail=detail + advice)):
            return True
        each.run.tally.hard = False
    text = f"{what[0].upper()}{what[1:]} has no known price, so usd leaves it out. {advice}"
    events.warn(call.run, f"unpriced:{model}", text, hard=unit is None)
    return False


def _how_to_price(model: str, unit: str | None = None) -> str:
    fields = f"{unit}=..." if unit else "input=..., output=..."
    return f"Give it one with Budget(prices={{{model!r}: Price({fields})}})."
