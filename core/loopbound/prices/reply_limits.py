"""How long a model's reply can be. The price list does not say."""

import re
from functools import lru_cache
from typing import NamedTuple


class ReplyLimit(NamedTuple):
    most: int
    """The most tokens that the model can emit."""
    accepted: int
    """The largest cap known not to be rejected."""


_UNKNOWN = ReplyLimit(128_000, 4_096)

# The first match wins.
_FAMILIES = (
    (r"gpt-3\.?5|gpt-4-turbo|gpt-4-\d+-preview|gpt-4-vision|gpt-4o-2024-05-13", 4_096, 4_096),
    (r"gpt-4o|gpt-4\.5|gpt-audio|gpt-[\d.]*-?chat", 16_384, 16_384),
    (r"gpt-4\.1", 32_768, 32_768),
    (r"gpt-4-32k", 32_768, 4_096),
    (r"gpt-4\b", 8_192, 4_096),  # prompt and cap share one small window
    (r"gpt-5-pro", 272_000, 128_000),
    (r"gpt-[56]", 128_000, 128_000),
    (r"gpt-oss", 131_072, 32_768),
    (r"\bo1-(mini|preview)", 65_536, 32_768),
    (r"\bo[134]\b|codex-mini", 100_000, 100_000),
    (r"claude-3-(haiku|sonnet|opus)", 4_096, 4_096),
    (r"claude-3[-.]5", 8_192, 8_192),
    (r"claude-(opus-4([-.][01]\b|-2025|@|$)|4-opus)", 32_000, 32_000),
    (r"claude-(haiku-4|\w+-4[-.]5|sonnet-4(-0|-2025|@|$))", 64_000, 64_000),
    (r"claude", 128_000, 64_000),
    (r"gemini-(1|2\.0)", 8_192, 8_192),
    (r"gemini.*(image|tts|live|audio)", 65_536, 8_192),
    (r"gemini-(2\.5|3)", 65_536, 65_535),
    (r"gemini", 262_144, 65_535),
    (r"deepseek.?(reasoner|r1|v3[.p-][12]|v[4-9]|flash|pro)", 393_216, 32_768),
    (r"deepseek", 384_000, 8_192),
    (r"nova-(micro|lite|pro)", 10_000, 10_000),
    (r"meta\.llama3-[78]0?b", 2_048, 2_048),
    (r"meta\.llama", 8_192, 8_192),
    (r"command-r", 4_096, 4_000),
    (r"command-a-03", 8_192, 8_000),
    (r"grok", 256_000, 16_384),
    # Open models that reason. Their sellers' limits differ, and one that is lower says so in its error.
    (r"kimi-k[3-9]|minimax-m[3-9]", 1_048_576, 32_768),
    (r"qwen-?[3-9]|qwq|kimi-k2|minimax-m|magistral|nemotron|gemma-?[4-9]|seed-", 262_144, 32_768),
    (r"glm-?(4[.p-][5-9]\b|4[.p-][5-9]v|[5-9])|mimo-|muse-", 131_072, 32_768),
    (r"thinking|reason", 128_000, 32_768),
)


@lru_cache(256)
def reply_limit(model: str) -> ReplyLimit:
    name = model.lower()
    known = (ReplyLimit(most, accepted) for family, most, accepted in _FAMILIES if re.search(family, name))
    return next(known, _UNKNOWN)
