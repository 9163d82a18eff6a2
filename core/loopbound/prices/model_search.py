"""Find a model in genai-prices, under the names that sellers and routers give it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from genai_prices.data_snapshot import find_provider_by_id
from genai_prices.types import ModelInfo, Provider

from loopbound.prices.bedrock import MORE_MODELS
from loopbound.prices.model_names import undated

_PREFIX = re.compile(r"([\w-]+)[/:](.+)")
_BEDROCK_ID = re.compile(
    r"(?:([a-z-]+)\.)?((anthropic|amazon|meta|mistral|cohere|deepseek|openai|qwen|google|xai|zai|minimax"
    r"|moonshot(?:ai)?|nvidia|writer|ai21)\.(.+?)(?:-v\d(?::\d)?)?)"
)
_ROUTED = re.compile(r"(.+/.+):(nitro|floor|exacto)")
_ROUTER = re.compile(r"(?:openrouter/)+(?:auto|pareto)[\w-]*")
_DEAR_MODEL = "anthropic/claude-opus-4.5"
# Prefixes that name a protocol or a route, and say nothing of who bills.
_NEUTRAL = re.compile(r"models|openai([-_]\w+)?|litellm(_proxy)?|responses|converse|invoke")
_OTHER_NAMES = {"azure_ai": "azure", "azure_openai": "azure", "fireworks_ai": "fireworks", "grok": "x-ai"}
# What may follow a listed name and leave it the same model: a date, a revision, a release stage.
_SAME_MODEL = re.compile(
    r"(?:[-@:.]?(?:\d{3,}+(?:-\d\d){0,2}|\d\d-\d{2,4}+|0\d|v\d(?::\d+k?)*+|latest|preview|exp|instruct|it"
    r"|customtools|thinking))*+"
)


class Listed(NamedTuple):
    provider: Provider
    model: ModelInfo
    guess: str | None = None
    """Why the name that was looked for may cost more than this model, as a clause."""


def find(name: str, seller: Provider | None, providers: list[Provider]) -> Listed | None:
    """A known seller's own list is the only one that counts: another's price for the model may be lower."""
    prefixed = _PREFIX.fullmatch(name)
    prefix, rest = prefixed.groups() if prefixed else ("", "")
    named = find_provider_by_id(providers, _OTHER_NAMES.get(prefix, prefix)) if prefix else None
    neutral = _NEUTRAL.fullmatch(prefix)
    if seller is None and named and (found := find(rest, named, providers) or find(name, named, providers)):
        return found
    for provider in [seller] if seller else [] if named else makers(name, providers):
        if found := _own(name, provider, providers) or _stand_in(name, provider, providers):
            return found
    return find(rest, seller, providers) if neutral or (seller and named is seller) else None


def makers(name: str, providers: list[Provider]) -> list[Provider]:
    if name.startswith("arn:aws") or _BEDROCK_ID.match(name):
        return [p for p in providers if p.id == "aws"]
    found = [p for p in providers if p.model_match and p.model_match.is_match(name)]
    return found or [p for p in providers if p.id == "openai"]  # its embeddings have no family name


def namesakes(name: str, providers: list[Provider]) -> Iterator[Listed]:
    """Each seller's entry for this model, whatever it puts before the name."""
    if bedrock := _BEDROCK_ID.fullmatch(name):
        names = {bedrock[4], f"{bedrock[3]}-{bedrock[4]}"}
    else:
        names = {name.rpartition("/")[2]}
    names = {undated(each).replace(".", "-") for each in names}
    for provider in providers:
        for model in provider.models:
            if model.id.lower().rpartition("/")[2].replace(".", "-") in names:
                yield Listed(provider, model)


def _own(name: str, provider: Provider, providers: list[Provider]) -> Listed | None:
    for spelling in dict.fromkeys((name, undated(name))):
        model = provider.find_model(spelling, all_providers=providers)
        if model and _is_same_model(spelling, model):
            return Listed(provider, model)
    return None


def _stand_in(name: str, seller: Provider, providers: list[Provider]) -> Listed | None:
    """For the sellers whose names outgrow the list: the entry whose price is nearest."""
    if seller.id == "aws" and (parts := _BEDROCK_ID.fullmatch(name)):
        return _on_bedrock(parts[1], parts[2], seller, providers)
    if seller.id != "openrouter":
        return None
    if _ROUTER.fullmatch(name) and (found := _own(_DEAR_MODEL, seller, providers)):
        return found._replace(guess="the router picks the model")
    if (routed := _ROUTED.fullmatch(name)) and (found := _own(routed[1], seller, providers)):
        return found if routed[2] == "floor" else found._replace(guess="its route may be a dearer one")
    return None


def _on_bedrock(place: str | None, name: str, aws: Provider, providers: list[Provider]) -> Listed | None:
    if model := MORE_MODELS.get(name.removesuffix("-v1:0")):
        return Listed(aws, model)
    for prefix in ("us.", "", "global."):
        if found := _own(prefix + name, aws, providers):
            # Claude has one price for all regional profiles.
            is_sure = prefix == "us." and place != "global" and "claude" in name
            return found if is_sure else found._replace(guess="the list has it for another region")
    dearest = max(namesakes(name, providers), key=_output_price, default=None)
    return dearest and Listed(aws, dearest.model, "the list has only other sellers' prices for it")


def _output_price(listed: Listed) -> float:
    prices = listed.model.prices
    price = vars(prices[-1].prices if isinstance(prices, list) else prices).get("output_mtok") or 0
    return float(getattr(price, "base", price))


def _is_same_model(name: str, model: ModelInfo) -> bool:
    """The list matches many names by their start, which would price a new claude-x-5-6 as claude-x-5."""
    if name == model.id.lower() or "ft:" in name or ".ft-" in name or not model.is_match(name + "~"):
        return True
    listed = next(end for end in range(len(name) + 1) if model.is_match(name[:end] + "~") or end == len(name))
    word = max(name.rfind("-", 0, listed), 0)  # the listed start may end inside a date
    return any(_SAME_MODEL.fullmatch(name, at) for at in (listed, word)) or undated(name) == model.id.lower()
