"""Output that is billed although the caller never sees it."""

import re

from loopbound.values.prompt import Prompt

# From OpenRouter's list of which sellers honour a cancelled stream, and from Google's and AWS's own docs.
_BILLS_WHOLE = re.compile(
    r"bedrock|googleapis|groq|mistral|perplexity|aliyuncs|minimax|sambanova|nebius|huggingface|replicate"
)
_STOPS = re.compile(r"openai\.com|azure\.com|anthropic|\.api\.aws|x\.ai|deepseek|cohere|together|fireworks")
_SOLD_ONLY_BY_THOSE = re.compile(
    r"gemini|(mi[sx]|mini|magi|code|dev|pix)s?tral|sonar|amazon\.|qwen[\d.]*-(max|plus|turbo|flash)|minimax"
)
_NEVER_REASONS = re.compile(
    r"gpt-(3|4)|claude-3|claude-\w+-4|gemini-(1|2\.0)|llama|mi[sx]tral|command-r|command-a-03|nova-(micro|lite|pro)"
)


def bills_a_closed_stream(prompt: Prompt) -> bool:
    """Whether the seller bills the whole reply anyway. At an unknown host, go by the model's maker."""
    if _BILLS_WHOLE.search(prompt.host) or prompt.path.endswith(("converse-stream", "with-response-stream")):
        return True
    return not _STOPS.search(prompt.host) and bool(_SOLD_ONLY_BY_THOSE.search(prompt.model.lower()))


def may_reason_unseen(prompt: Prompt) -> bool:
    """False only where the reply is known to show all that was billed."""
    names = prompt.model.lower(), *(prompt.setup if isinstance(prompt.setup, dict) else ())
    asks_for_it = any("think" in name or "reason" in name for name in names)
    is_known = _NEVER_REASONS.search(prompt.model.lower())
    return bool(prompt.thinking or prompt.unbounded or asks_for_it or not is_known)
