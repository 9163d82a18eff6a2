"""Find a model in genai-prices. Importing this module loads that library, which is slow."""

import re
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache, partial

from genai_prices.data_snapshot import DataSnapshot, find_provider_by_id, get_snapshot
from genai_prices.types import ModelInfo, Provider, TieredPrices

from loopbound.prices.model_names import undated
from loopbound.prices.rates import Rates, Sheet

_LONGEST_NAME = 300
_PREFIX = re.compile(r"([\w-]+)[/:](.+)")
_BEDROCK = re.compile(r"arn:aws|([a-z-]+\.)?(anthropic|amazon|meta|mistral|cohere|deepseek|openai|qwen)\.")
# Prefixes that name a protocol or a route, and say nothing of who bills.
_NEUTRAL = re.compile(r"models|openai([-_]\w+)?|litellm(_proxy)?|responses|converse|invoke")
_OTHER_NAMES = {"azure_ai": "azure", "azure_openai": "azure", "fireworks_ai": "fireworks", "grok": "x-ai"}
# What may follow a listed name and leave it the same model: a date, a revision, a release stage.
_SAME_MODEL = re.compile(
    r"(?:[-@:.]?(?:\d{3,}+(?:-\d\d){0,2}|\d\d-\d{2,4}+|0\d|v\d(?::\d+k?)*+|latest|preview|exp|instruct|it"
    r"|customtools|thinking))*+"
)
# Models that only their maker can serve, so that a proxy in front of one pays the maker's price.
_CLOSED = re.compile(r"gpt-(?!oss)|^o\d|codex|computer-use|claude|gemini|grok|embedding|voyage|sonar")
_NOT_ON_VERTEX = "Vertex AI pricing is separate and unaffected"

_snapshot: DataSnapshot | None = None


def listed_rates(model: str, host: str, path: str, chosen: bool) -> Rates | None:
    """`chosen` means that the user named this model as the one whose price applies."""
    global _snapshot
    if (snapshot := get_snapshot()) is not _snapshot:
        _snapshot = snapshot
        _rates.cache_clear()
    return _rates(model, host, path, chosen, id(snapshot)) if len(model) <= _LONGEST_NAME else None


@lru_cache(512)
def _rates(name: str, host: str, path: str, chosen: bool, snapshot_id: int) -> Rates | None:
    providers = get_snapshot().providers
    seller = next((p for p in providers if re.match(p.api_pattern, f"https://{host}{path or '/'}")), None)
    found = _find(name.lower(), seller, providers)
    if found is None:
        return None
    provider, model = found
    owner = next(p for p in (provider, *providers) if any(model is own for own in p.models))
    if "aiplatform." in host:
        model = _on_vertex(model)
    # The tiers of a model that a provider only resells are not that provider's tiers.
    variants = (model.price_variants or ()) if owner is provider else ()
    sheet = partial(_sheet, model, bool(variants))
    if not model.prices or sheet(None, datetime.now(UTC).timestamp()).keys().isdisjoint(
        ("input_mtok", "output_mtok")
    ):
        return None
    is_makers = owner is not seller and owner.id != "aws" and owner in _makers(model.id.lower(), providers)
    return Rates(
        sheet,
        unnamed_tier="priority" if seller and seller.id == "openai" else None,
        listed_tiers=frozenset(str(tier) for variant in variants for tier in variant.when.values()),
        other_seller=is_makers and not chosen and not _CLOSED.search(model.id.lower()),
    )


def _on_vertex(model: ModelInfo) -> ModelInfo:
    """The list has one entry for the Gemini API and Vertex AI. A comment marks changes to the first alone."""
    if _NOT_ON_VERTEX in (model.price_comments or "") and isinstance(model.prices, list):
        return replace(model, prices=model.prices[0].prices, price_variants=None)
    return model


def _sheet(model: ModelInfo, has_tiers: bool, tier: str | None, now: float) -> Sheet:
    context = {"service_tier": tier, "speed": tier} if tier and has_tiers else None
    prices = model.get_prices(datetime.fromtimestamp(now, UTC), context)
    return {
        key: [(0, price.base), *((step.start, step.price) for step in price.tiers)]
        if isinstance(price, TieredPrices)
        else [(0, price)]
        for key, price in vars(prices).items()
        if price is not None
    }


def _find(name: str, seller: Provider | None, providers: list[Provider]) -> tuple[Provider, ModelInfo] | None:
    """A known seller's own list is the only one that counts: another's price for the model may be lower."""
    prefixed = _PREFIX.fullmatch(name)
    prefix, rest = prefixed.groups() if prefixed else ("", "")
    named = find_provider_by_id(providers, _OTHER_NAMES.get(prefix, prefix)) if prefix else None
    neutral = _NEUTRAL.fullmatch(prefix)
    if seller is None and named and (found := _find(rest, named, providers)):
        return found
    for provider in [seller] if seller else [] if named else _makers(name, providers):
        for spelling in dict.fromkeys((name, undated(name))):
            model = provider.find_model(spelling, all_providers=providers)
            if model and _is_same_model(spelling, model):
                return provider, model
    return _find(rest, seller, providers) if neutral or (seller and named is seller) else None


def _makers(name: str, providers: list[Provider]) -> list[Provider]:
    if _BEDROCK.match(name):
        return [p for p in providers if p.id == "aws"]
    makers = [p for p in providers if p.model_match and p.model_match.is_match(name)]
    return makers or [p for p in providers if p.id == "openai"]  # its embeddings have no family name


def _is_same_model(name: str, model: ModelInfo) -> bool:
    """The list matches many names by their start, which would price a new claude-x-5-6 as claude-x-5."""
    if name == model.id.lower() or "ft:" in name or ".ft-" in name or not model.is_match(name + "~"):
        return True
    listed = next(end for end in range(len(name) + 1) if model.is_match(name[:end] + "~") or end == len(name))
    word = max(name.rfind("-", 0, listed), 0)  # the listed start may end inside a date
    return any(_SAME_MODEL.fullmatch(name, at) for at in (listed, word)) or undated(name) == model.id.lower()
