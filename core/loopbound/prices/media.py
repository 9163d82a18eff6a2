"""Prices of the image, speech, video and search models that genai-prices lacks or does not give by tokens.

The figures are those of LiteLLM 1.115.1's price table, read on 2026-12-30.
"""

import re
from decimal import Decimal

from loopbound.values.price import Price

# A model's name, less its date or revision; the unit; and its USD, by resolution where that matters. A
# resolution that is not listed costs the dearest.
_PRICES: tuple[tuple[str, str, str | dict[str, str]], ...] = (
    (r"veo-3\.1-generate", "second", {"": "0.40", "720p": "0.40", "1080p": "0.40", "4k": "0.60"}),
    (r"veo-3\.1-fast-generate", "second", {"": "0.10", "720p": "0.10", "1080p": "0.12", "4k": "0.30"}),
    (r"veo-3\.1-lite-generate", "second", {"": "0.05", "720p": "0.05", "1080p": "0.08"}),
    (r"veo-3\.0-generate", "second", "0.40"),
    (r"veo-3\.0-fast-generate", "second", {"": "0.10", "720p": "0.10", "1080p": "0.12"}),
    (r"veo-2\.0-generate", "second", "0.50"),
    (r"sora-2", "second", "0.10"),
    (r"sora-2-pro", "second", {"": "0.30", "720x1280": "0.30", "1280x720": "0.30", "1792x1024": "0.50"}),
    (r"grok-imagine-video", "second", {"": "0.05", "480p": "0.05", "720p": "0.07"}),
    (r"grok-imagine-video-1\.5", "second", {"": "0.08", "480p": "0.08", "720p": "0.14", "1080p": "0.25"}),
    (
        r"grok-imagine-video-1\.5-lite",
        "second",
        {"": "0.02", "480p": "0.02", "720p": "0.03", "1080p": "0.14"},
    ),
    (r"grok-imagine-image", "image", "0.02"),
    (r"grok-imagine-image-(quality|pro)", "image", {"": "0.04", "1k": "0.04", "2k": "0.06"}),
    (r"grok-imagine-image-2\.0", "image", "0.06"),
    (r"virtual-try-on|lyria-002", "image", "0.06"),
    (r"stability\.sd3(-5)?-large", "image", "0.08"),
    (r"stability\.stable-image-core", "image", "0.04"),
    (r"stability\.stable-image-ultra", "image", "0.14"),
    (r"stability\.stable-image-(control|erase|inpaint|remove|search|style)[a-z-]*", "image", "0.07"),
    (r"mistral-ocr(-4(-\d)?)?", "image", {"": "0.004", "annotated": "0.005"}),
    (r"mistral-ocr-(3(-0)?|2512)", "image", {"": "0.002", "annotated": "0.003"}),
    (r"tts-1(-1106)?", "character", "0.000015"),
    (r"tts-1-hd(-1106)?", "character", "0.00003"),
    (r"eleven_(v3|v4|multilingual_v2)", "character", "0.00008"),
    (r"eleven_(v4_turbo|v3_conversational|(flash|turbo)_v2(_5)?)", "character", "0.00004"),
    (r"voxtral-mini-tts(-3(-0)?)?", "character", "0.000013"),
    (r"orpheus-v1-english", "character", "0.000022"),
    (r"whisper-1", "second", "0.0001"),
    (r"gpt-live-1(\.1)?", "second", "0.000833333333"),
    (r"gpt-transcribe", "second", "0.000075"),
    (r"whisper-large-v3", "second", "0.00003083"),
    (r"whisper-large-v3-turbo", "second", "0.00001111"),
    (r"voxtral-mini(-2602)?", "second", "0.00005"),
    (r"voxtral-mini-transcribe(-3(-0)?)?", "second", "0.0000583333"),
    (r"scribe_v[12]", "second", "0.0000611"),
    (r"rerank-(v3\.5|v4\.0-fast|(english|multilingual)-v3\.0)|cohere\.rerank-v3-5:0", "request", "0.002"),
    (r"rerank-v4\.0-pro", "request", "0.0025"),
    (r"amazon\.rerank", "request", "0.001"),
    (r"container", "request", "0.03"),
)
_BEFORE, _AFTER = r"(?:[\w-]+/)?(?:us\.)?", r"(?:-(?:00\d|preview|latest|v1:\d|\d{4}-?\d\d-?\d\d))?"
_SAME_TOKEN_PRICE = re.compile(rf"{_BEFORE}gpt-image-2\.6-(flare|sunburst){_AFTER}")


def shipped_price(model: str, variant: str) -> Price | None:
    for name, unit, usd in _PRICES:
        if re.fullmatch(f"{_BEFORE}(?:{name}){_AFTER}", model):
            by_variant = usd if isinstance(usd, dict) else {"": usd}
            return Price.model_validate(
                {unit: by_variant.get(variant) or max(by_variant.values(), key=Decimal)}
            )
    return None


def priced_like(model: str) -> str:
    """A model that genai-prices has, whose tokens cost what this one's do."""
    return "gpt-image-2" if _SAME_TOKEN_PRICE.fullmatch(model) else model
