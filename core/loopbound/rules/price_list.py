"""Find a model in genai-prices. Importing this module loads that library, which is slow."""

import re
from datetime import UTC, datetime
from functools import lru_cache, partial

from genai_prices.data_snapshot import DataSnapshot, find_provider_by_id, get_snapshot
from genai_prices.types import ModelInfo, Provider, TieredPrices

from loopbound.rules.model_names import undated
from loopbound.rules.rates import Rates, Sheet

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

_snapshot: DataSnapshot | None = None


def listed_rates(model: str, host: str) -> Rates | None:
    global _snapshot
    if (snapshot := get_snapshot()) is not _snapshot:
        _snapshot = snapshot
        _rates.cache_clear()
    return _rates(model, host, id(snapshot)) if len(model) <= _LONGEST_NAME else None


@lru_cache(512)
def _rates(name: str, host: str, snapshot_id: int) -> Rates | None:
    providers = get_snapshot().providers
    at_host = next((p for p in providers if re.match(p.api_pattern, f"https://{host}/")), None)
    found = _find(name.lower(), at_host, providers)
    if found is None:
        return None
    provider, model = found
    # The tiers of a model that a provider only resells are not that provider's tiers.
    sheet = partial(_sheet, model, any(model is own for own in provider.models))
    if not model.prices or sheet(None, datetime.now(UTC).timestamp()).keys().isdisjoint(
        ("input_mtok", "output_mtok")
    ):
        return None
    return Rates(sheet, "priority" if at_host and at_host.id == "openai" else None)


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
