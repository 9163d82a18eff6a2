"""What sellers charge on top of the price list: for a region, a tier or a long-lived cache.

The figures are from LiteLLM 1.115.1's price table and the sellers' own guides, read on 2026-12-30.
"""

import re
from fractions import Fraction
from typing import NamedTuple

from loopbound.prices.rates import Sheet

OPENAI_REGION = re.compile(r"^(\w\w)\.(?=api\.openai\.com$)")
BEDROCK_TIERS = {"priority": Fraction("1.75")}
"""For a model whose tiers the list lacks."""
TENTH_MORE = Fraction("1.1")

_GPT_FROM_5_4 = r"gpt-(5[.-][4-9]|[6-9]|realtime-2\.[1-9])"
_CLAUDE_FROM_4_5 = r"claude-(?![23]|instant|v\d|(opus|sonnet)-4(-[01])?($|@|-2025|-v))"
_CLAUDE_FROM_4_6 = re.compile(_CLAUDE_FROM_4_5 + r"(?!\w+-4[-.]5)")
_GEMINI_FROM_3_5 = r"gemini-(3\.1-flash|3\.[5-9]|[4-9])"
_REGIONAL_VERTEX = r"[\w-]+-aiplatform\.googleapis\.com|aiplatform\.\w+\.rep\.googleapis\.com"
_OUTSIDE_THE_US = r"bedrock-runtime\.(?!us-)\S+ (?!global\.)|\S+ (eu|apac|jp|au|ca|in)\."


class Regional(NamedTuple):
    factor: Fraction
    is_sure: bool = True


# Matched against "HOST MODEL". The first match wins.
_REGIONS = (
    (rf"(us|eu)\.api\.openai\.com {_GPT_FROM_5_4}", Regional(TENTH_MORE)),
    (rf"\w\w\.api\.openai\.com {_GPT_FROM_5_4}", Regional(TENTH_MORE, is_sure=False)),
    (rf"({_REGIONAL_VERTEX}) ({_CLAUDE_FROM_4_5}|{_GEMINI_FROM_3_5})", Regional(TENTH_MORE)),
    # A fifth over the global price, where the list's regional price is a tenth over it already.
    (rf".*us-gov[.-].*{_CLAUDE_FROM_4_5}", Regional(Fraction(12, 11))),
    (r".*us-gov[.-]", Regional(Fraction("1.2"), is_sure=False)),
    # Each region has prices of its own for Amazon's and the open models, up to a third over those of the US.
    (rf"({_OUTSIDE_THE_US})(?!.*(claude|gpt-\d|grok))", Regional(Fraction(4, 3), is_sure=False)),
)


def regional(host: str, model: str) -> Regional:
    found = (surcharge for pattern, surcharge in _REGIONS if re.match(pattern, f"{host} {model}"))
    return next(found, Regional(Fraction(1)))


def is_dearer_in_the_us(model: str) -> bool:
    """Whether Anthropic's `inference_geo="us"` costs a tenth more."""
    return bool(_CLAUDE_FROM_4_6.match(model))


def scaled(sheet: Sheet, factor: Fraction) -> Sheet:
    """Surcharges are on tokens. Searches cost the same everywhere."""
    return {
        key: [(start, price * factor) for start, price in steps] if key.endswith("_mtok") else steps
        for key, steps in sheet.items()
    }


def with_12_hour_cache(sheet: Sheet) -> Sheet:
    """Where OpenAI charges for cache writes at all, one for 12 hours costs twice the input."""
    if "cache_write_mtok" not in sheet or "cache_write_1h_mtok" in sheet:
        return sheet
    return {**sheet, "cache_write_12h_mtok": [(start, 2 * price) for start, price in sheet["input_mtok"]]}
