"""A model's rates and context window, from genai-prices. Importing this module loads it, which is slow."""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from fractions import Fraction
from functools import lru_cache
from time import time
from typing import NamedTuple

from genai_prices.data_snapshot import DataSnapshot, get_snapshot
from genai_prices.types import ModelInfo, Provider, TieredPrices

from loopbound.prices import surcharges
from loopbound.prices.model_search import find, makers, namesakes
from loopbound.prices.rates import Rates, Sheet
from loopbound.values.prompt import IN_THE_US

_LONGEST_NAME = 300
# Models that only their maker can serve, so that a proxy in front of one pays the maker's price.
_CLOSED = re.compile(r"gpt-(?!oss)|^o\d|codex|computer-use|claude|gemini|grok|embedding|voyage|sonar")
_NOT_ON_VERTEX = "Vertex AI pricing is separate and unaffected"
_ONE_SEARCH_FEE = re.compile(r"gemini-[12]\.")
_LONG_WINDOW = re.compile(r"claude-sonnet-4|gemini-2\.5-pro")
"""These take a million tokens: the first with a beta header, and the list has no figure for the second."""

_snapshot: DataSnapshot | None = None


def listed_rates(model: str, host: str, path: str, chosen: bool) -> Rates | None:
    """`chosen` means that the user named this model as the one whose price applies."""
    global _snapshot
    if (snapshot := get_snapshot()) is not _snapshot:
        _snapshot = snapshot
        _rates.cache_clear()
        listed_window.cache_clear()
    return _rates(model.lower(), host, path, chosen, id(snapshot)) if len(model) <= _LONGEST_NAME else None


@lru_cache(512)
def _rates(name: str, host: str, path: str, chosen: bool, snapshot_id: int) -> Rates | None:
    providers = get_snapshot().providers
    seller = _seller(host, path, providers)
    if seller and seller.id == "openrouter" and name.endswith(":free"):  # the list leaves these unpriced
        return Rates(lambda tier, now: {key: [(0, Fraction(0))] for key in ("input_mtok", "output_mtok")})
    if (found := find(name, seller, providers)) is None:
        return None
    provider, model, guess = found
    owner = next((p for p in (provider, *providers) if any(model is own for own in p.models)), provider)
    listed_id, region = model.id.lower(), surcharges.regional(host, name)
    if "aiplatform." in host:
        model = _on_vertex(model)
    if owner is not provider:  # the tiers of a model that a provider only resells are not its own tiers
        model = replace(model, price_variants=None)
    tiers = {str(tier) for variant in model.price_variants or () for tier in variant.when.values()}
    added_tiers = surcharges.BEDROCK_TIERS if provider.id == "aws" and not tiers else {}
    dearer_in_us = provider.id == "anthropic" and surcharges.is_dearer_in_the_us(listed_id)
    sheet = _Prices(model, region.factor, added_tiers, dearer_in_us).sheet
    if not model.prices or sheet(None, time()).keys().isdisjoint(("input_mtok", "output_mtok")):
        return None
    is_makers = owner is not seller and owner.id != "aws" and owner in makers(listed_id, providers)
    if is_makers and not guess and not _CLOSED.search(listed_id):
        guess = "the list has its maker's price, and each seller of an open model sets its own"
    if not region.is_sure:
        guess = "the list lacks its region's price"
    return Rates(
        sheet,
        unnamed_tier="priority" if seller and seller.id == "openai" else None,
        may_be_in_us=dearer_in_us and (seller is provider or host.endswith(".api.aws")),
        listed_tiers=frozenset({*tiers, *added_tiers}),
        one_search_fee=bool(_ONE_SEARCH_FEE.search(listed_id)),
        guess=None if chosen else guess,
    )


@lru_cache(512)
def listed_window(model: str, host: str, path: str) -> int | None:
    """The largest context window that any seller gives this model."""
    if len(model) > _LONGEST_NAME:
        return None
    name, providers = model.lower(), get_snapshot().providers
    found = find(name, _seller(host, path, providers), providers)
    entries = [found, *namesakes(name, providers)]
    windows = [each.model.context_window or 0 for each in entries if each]
    window = max([*windows, 10**6 if _LONG_WINDOW.search(name) else 0])
    return window * 21 // 20 or None  # the list rounds 1,048,576 to a million


def _seller(host: str, path: str, providers: list[Provider]) -> Provider | None:
    url = f"https://{surcharges.OPENAI_REGION.sub('', host)}{path or '/'}"
    return next((p for p in providers if re.match(p.api_pattern, url)), None)


def _on_vertex(model: ModelInfo) -> ModelInfo:
    """The list has one entry for the Gemini API and Vertex AI. A comment marks changes to the first alone."""
    if _NOT_ON_VERTEX in (model.price_comments or "") and isinstance(model.prices, list):
        return replace(model, prices=model.prices[0].prices, price_variants=None)
    return model


class _Prices(NamedTuple):
    """A listed model, with what its seller charges on top."""

    model: ModelInfo
    regional: Fraction
    added_tiers: Mapping[str, Fraction]
    dearer_in_us: bool

    def sheet(self, tier: str | None, now: float) -> Sheet:
        tier, in_us, _ = (tier or "").partition(IN_THE_US)
        has_tier = tier and self.model.price_variants
        context = dict.fromkeys(("service_tier", "speed", "processing"), tier) if has_tier else None
        prices = self.model.get_prices(datetime.fromtimestamp(now, UTC), context)
        listed = {
            key: [(0, Fraction(price.base)), *((step.start, Fraction(step.price)) for step in price.tiers)]
            if isinstance(price, TieredPrices)
            else [(0, Fraction(price))]
            for key, price in vars(prices).items()
            if price is not None
        }
        factor = self.regional * self.added_tiers.get(tier, 1)
        if in_us and self.dearer_in_us:
            factor *= surcharges.TENTH_MORE
        return surcharges.scaled(surcharges.with_12_hour_cache(listed), factor)
