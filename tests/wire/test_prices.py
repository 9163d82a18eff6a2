"""Rates, against the price list's own calculator."""

import random
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data_snapshot import DataSnapshot, get_snapshot, set_custom_snapshot
from genai_prices.types import ModelPrice

from loopbound.prices import rates as rates_module
from loopbound.prices.lookup import rates_for
from loopbound.prices.reply_limits import reply_limit
from loopbound.values.amounts import to_units, to_usd
from loopbound.values.price import Price
from loopbound.values.prompt import Prompt, Tokens

HOSTS = [
    "api.openai.com",
    "api.anthropic.com",
    "generativelanguage.googleapis.com",
    "api.x.ai",
    "api.groq.com",
]
HOSTS += ["bedrock-runtime.us-east-1.amazonaws.com", "api.deepseek.com", "api.perplexity.ai", "openrouter.ai"]
MILLION = Tokens(1_000_000, 0)


def price_of(model, host="proxy.test", prices=None):
    rates = rates_for(model, host, prices or {})
    return rates and to_usd(rates.cost(Tokens(1000, 0), None)) * 1000


@pytest.mark.parametrize("host", HOSTS)
def test_every_listed_model_costs_what_the_list_says_and_no_more_than_was_held(host, monkeypatch):
    now, pick = datetime.now(UTC), random.Random(host)
    monkeypatch.setattr(rates_module, "time", now.timestamp)
    provider = get_snapshot().find_provider(None, None, f"https://{host}/")
    names = [model.id for model in provider.models if provider.find_model(model.id.lower())]
    priced = [(name, rates) for name in names if (rates := rates_for(name, host, {}))]
    assert len(priced) > len(provider.models) / 2
    for name, rates in priced:
        for size in (pick.randrange(10, 9999), 200_000, 200_001, 272_001):
            tier = pick.choice([None, "flex", "fast"] + ["priority"] * (provider.id != "aws"))
            part, output = pick.randrange(size // 5), pick.randrange(2, 5000)
            extra = {"cache_write_1h_tokens": part // 2, "output_reasoning_tokens": output // 2}
            if size % 2:
                extra = {"input_audio_tokens": part, "cache_audio_read_tokens": part // 3}
            written = 0 if size % 2 else part
            counts = {"cache_read_tokens": part, "cache_write_tokens": written, **extra}
            listed = calc_price(
                Usage(input_tokens=size, output_tokens=output, **counts),
                name,
                provider_id=provider.id,
                genai_request_timestamp=now,
                price_context=tier and {"service_tier": tier, "speed": tier},
            )
            cost = rates.cost(Tokens(size, output, part, written, tuple(extra.items())), tier)
            assert 0 <= cost - to_units(listed.total_price) <= 1, name
            prompt = Prompt(name, b"", tier=tier, writes_cache=True, long_cache=True, media=True)
            assert cost <= rates.worst(size, output, prompt), name


@pytest.mark.parametrize(
    ("name", "same_as"),
    [
        ("openai:gpt-4o", "gpt-4o"),
        ("GPT-4o", "gpt-4o"),
        ("gpt-4o-2031-01-01", "gpt-4o"),
        ("azure/gpt-4o", "gpt-4o"),
        ("litellm_proxy/openai/gpt-4o-mini", "gpt-4o-mini"),
        ("openai/claude-haiku-4-5", "claude-haiku-4-5"),
        ("vertex_ai/claude-sonnet-4-5@20250929", "claude-sonnet-4-5"),
        ("models/gemini-2.5-flash", "gemini-2.5-flash"),
        ("bedrock/global.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5"),
    ],
)
def test_a_model_is_found_under_its_other_names(name, same_as):
    assert price_of(name) == price_of(same_as) > 0


@pytest.mark.parametrize(
    "name",
    [
        "",
        "mystery",
        "claude-opus-5-9",
        "gemini-2.5-pro-ultra",
        "gpt-4o-max",
        "ollama/deepseek-r1",
        "us.anthropic.claude-opus-5-9",
        "a/" * 5000,
    ],
    ids=lambda name: name[:30],
)
def test_a_name_that_only_resembles_a_listed_one_is_unpriced(name):
    assert price_of(name) is None


BEDROCK = "bedrock-runtime.us-east-1.amazonaws.com"
VERTEX = "europe-west4-aiplatform.googleapis.com"


@pytest.mark.parametrize(
    ("host", "name", "usd", "is_sure"),
    [
        (BEDROCK, "us.deepseek.v3.2", "0.62", True),
        ("proxy.test", "bedrock/zai.glm-5", "1", True),
        (BEDROCK, "apac.anthropic.claude-opus-4-8", "5.5", True),
        (BEDROCK, "us-gov.anthropic.claude-opus-4-8", "6", True),
        (BEDROCK, "us-gov.anthropic.claude-sonnet-5", "2.4", True),
        (BEDROCK, "us.openai.gpt-5.5", "5.5", False),
        (BEDROCK, "us.amazon.nova-pro-v1:0", "0.8", True),
        (BEDROCK, "eu.amazon.nova-lite-v1:0", "0.08", False),
        (BEDROCK, "us.openai.gpt-5.2", "1.75", False),
        ("openrouter.ai", "anthropic/claude-sonnet-4.6:floor", "3", True),
        ("openrouter.ai", "anthropic/claude-sonnet-4.6:nitro", "3", False),
        ("openrouter.ai", "openrouter/auto", "5", False),
        ("openrouter.ai", "openai/gpt-oss-20b:free", "0", True),
        ("proxy.test", "openrouter/auto", "5", False),
        ("eu.api.openai.com", "gpt-5.4", "2.75", True),
        ("jp.api.openai.com", "gpt-6-sol", "2.2", False),
        ("eu.api.openai.com", "gpt-4o", "2.5", True),
        (VERTEX, "claude-haiku-4-5@20251001", "1.1", True),
        (VERTEX, "claude-sonnet-4@20250514", "3", True),
        (VERTEX, "gemini-4-hydrogen", "1.65", True),
        ("aiplatform.googleapis.com", "gemini-4-hydrogen", "1.5", True),
    ],
)
def test_a_sellers_own_names_and_regions_have_their_prices(host, name, usd, is_sure):
    assert price_of(name, host) == Decimal(usd)
    assert (rates_for(name, host, {}).guess(None) is None) == is_sure


def test_a_reseller_is_not_given_the_makers_price():
    assert price_of("deepseek-chat")
    assert price_of("deepseek-chat", "api.groq.com") is None


def test_the_users_prices_and_aliases_come_first():
    prices = {"gpt-4o": Price(input=7, output=7), "a": "b", "b": "gpt-4o", "x": "y", "y": "x"}
    assert [price_of(m, prices=prices) for m in ("gpt-4o", "gpt-4o-2024-08-06", "a", "x")] == [7, 7, 7, None]
    assert price_of("local", prices={"local": Price(input=0, output=0)}) == 0


def test_the_hold_is_dearer_only_where_the_request_can_be():
    def held(model, host="proxy.test", **facts):
        return to_usd(rates_for(model, host, {}).worst(1000, 0, Prompt(model, b"", **facts))) * 1000

    assert held("claude-haiku-4-5") == 1
    assert held("claude-haiku-4-5", writes_cache=True) == Decimal("1.25")
    assert held("claude-haiku-4-5", writes_cache=True, long_cache=True) == 2
    assert held("gpt-5") == held("gpt-5", "api.openai.com", tier="default") == Decimal("1.25")
    assert held("gpt-5", "api.openai.com") == held("gpt-5", tier="priority") == Decimal("2.5")


def test_a_price_that_changes_with_the_hour_is_followed(monkeypatch):
    costs = set()
    for hour in range(24):
        when = datetime(2025, 8, 4, hour, tzinfo=UTC)  # DeepSeek's night discount ended a month later
        monkeypatch.setattr(rates_module, "time", when.timestamp)
        cost = to_usd(rates_for("deepseek-chat", "", {}).cost(MILLION, None))
        usage = Usage(input_tokens=MILLION.input)
        assert cost == calc_price(usage, "deepseek-chat", genai_request_timestamp=when).total_price
        costs.add(cost)
    assert len(costs) == 2


def test_a_refreshed_price_list_takes_effect_at_once():
    assert price_of("gpt-4o") == Decimal("2.5")
    provider, model = get_snapshot().find_provider_model("gpt-4o", None, None, None)
    dearer = replace(model, prices=ModelPrice(input_mtok=Decimal(9), output_mtok=Decimal(9)))
    set_custom_snapshot(DataSnapshot([replace(provider, models=[dearer])], from_auto_update=True))
    try:
        assert price_of("gpt-4o") == 9
    finally:
        set_custom_snapshot(None)


@pytest.mark.parametrize(
    ("model", "accepted"),
    [
        ("openai/gpt-4o-mini", 16_384),
        ("gpt-5-chat-latest", 16_384),
        ("claude-opus-4-1", 32_000),
        ("new", 4096),
        ("Qwen/Qwen3-235B-A22B", 32_768),
        ("deepseek-ai/DeepSeek-R1", 32_768),
        ("deepseek-v4-flash", 32_768),
        ("accounts/fireworks/models/glm-4p7", 32_768),
        ("moonshotai/Kimi-K2.5", 32_768),
        ("minimax.minimax-m2", 32_768),
    ],
)
def test_an_added_cap_is_one_that_the_model_accepts(model, accepted):
    assert reply_limit(model).most >= reply_limit(model).accepted == accepted
