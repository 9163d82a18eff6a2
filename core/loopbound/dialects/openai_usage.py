"""What OpenAI's APIs and the servers that copy them share."""

import re
from decimal import Decimal

from loopbound.dialects.inputs import Inputs
from loopbound.dialects.request import JsonRequest
from loopbound.dialects.shapes import MOST_TOKENS, Json, count, money, obj, tokens
from loopbound.values.prompt import Tokens

_TICKS_PER_USD = 10**10
_CHARGES_FOR_12_HOURS = re.compile(r"gpt-(5[.-][6-9]|[6-9])")  # others are spared the search
_CACHE_FIELDS = frozenset({"prompt_cache_hit_tokens", "cached_tokens", "cache_creation_input_tokens"})


def usage_tokens(usage: Json, taken: str, given: str, **extra: object) -> Tokens | None:
    """Read usage whose input and output fields have these names."""
    input, output, whole = usage.get(taken), usage.get(given), usage.get("total_tokens")
    if not (type(input) is type(output) is int and input >= 0 and output >= 0):
        input, output = count(input), count(output)
        if input is None or output is None:
            return None
    inner, outer = usage.get(taken + "_details"), usage.get(given + "_details")
    inner, outer = inner if isinstance(inner, dict) else {}, outer if isinstance(outer, dict) else {}
    reasoning = outer.get("reasoning_tokens")
    if reasoning and (n := count(reasoning) or 0) > output:  # xAI and Gemini count it beside the output
        output += n
    if whole != input + output:
        output = max(output, (count(whole) or 0) - input)
    if not any((*inner.values(), *outer.values(), *extra.values())) and _CACHE_FIELDS.isdisjoint(usage):
        return Tokens(input, output) if 0 < input <= MOST_TOKENS and output <= MOST_TOKENS else None
    if lifetimes := inner.get("cache_creation_token_details"):
        extra["cache_write_1h_tokens"] = obj(lifetimes).get("ephemeral_1h_input_tokens")
    if lifetimes := inner.get("cache_write_tokens_details"):
        extra["cache_write_12h_tokens"] = obj(lifetimes).get("ttl_12h_tokens")
    return tokens(
        input,
        output,
        inner.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens"),
        inner.get("cache_write_tokens") or usage.get("cache_creation_input_tokens"),
        input_audio_tokens=inner.get("audio_tokens"),
        input_image_tokens=inner.get("image_tokens"),
        output_audio_tokens=outer.get("audio_tokens"),
        output_image_tokens=outer.get("image_tokens"),
        output_reasoning_tokens=reasoning,
        **extra,
    )


def usage_cost(usage: Json) -> Decimal | None:
    """The charge that xAI, Perplexity or OpenRouter states."""
    if ticks := usage.get("cost_in_usd_ticks"):
        return money(ticks / _TICKS_PER_USD) if type(ticks) is int and ticks.bit_length() < 64 else None
    stated = usage.get("cost")
    cost = money(stated.get("total_cost") if isinstance(stated, dict) else stated) if stated else None
    if not usage.get("is_byok"):
        return cost
    # With the caller's own key, OpenRouter's charge is only a fee: the provider bills the rest.
    upstream = money(obj(usage.get("cost_details")).get("upstream_inference_cost"))
    return upstream + (cost or 0) if upstream else None


def describe_reasoning(request: JsonRequest, inputs: Inputs) -> None:
    request.note_thinking("reasoning", "max_tokens")
    if obj(request.data["reasoning"]).get("mode") == "pro":
        inputs.unbounded("its model works in several passes in pro mode")


def describe_model(inputs: Inputs) -> None:
    """What follows from the model's name, whichever of the APIs is used."""
    prompt = inputs.prompt
    name = prompt.model.lower()
    if "claude" in name:
        inputs.cache_marks()
    else:
        prompt.writes_cache = True  # the models that charge for cache writes make them unasked
        prompt.long_cache = _CHARGES_FOR_12_HOURS.search(name) is not None and b'"12h"' in prompt.text
    if "search" in name or "sonar" in name or "compound" in name or name.endswith(":online"):
        inputs.hosted_tool()
    elif "grok" in name and "non-reasoning" not in name:
        prompt.unbounded = "its model reasons outside the output cap"
