"""What the port and the headers say of a request's price and its usage, where the bodies do not."""

import re
from collections.abc import Mapping
from decimal import Decimal

from loopbound.dialects.shapes import money, tokens, total
from loopbound.values.prompt import Prompt, Reply, Tokens

GUARDRAIL = "it uses a guardrail, which is billed apart from the model"

_OLLAMA_PORT = ":11434"
_NOT_LOCAL = re.compile(r"gpt-\d|claude|gemini|grok|cloud$|^o\d|text-embedding")
_BEDROCK = "x-amzn-bedrock-"
_STATED_COST = "x-litellm-response-cost"


def describe_envelope(prompt: Prompt, server: str, headers: Mapping[str, str]) -> None:
    """`server` is the host and the port."""
    if server.endswith(_OLLAMA_PORT):  # it also speaks OpenAI's and Anthropic's APIs
        describe_ollama(prompt)
    elif "/invoke" in prompt.path:
        prompt.tier = _bedrock_tier(headers) or prompt.tier or "default"
        if headers.get(_BEDROCK + "guardrailidentifier"):
            prompt.repeatable, prompt.unbounded = False, GUARDRAIL


def read_envelope(prompt: Prompt, reply: Reply, headers: Mapping[str, str]) -> None:
    if "/invoke" in prompt.path:
        reply.tier = _bedrock_tier(headers) or reply.tier


def describe_ollama(prompt: Prompt) -> None:
    """Ollama runs on its user's own machine, but its cloud and other makers' proxies speak its API too."""
    prompt.needs_price = prompt.host.endswith("ollama.com") or bool(_NOT_LOCAL.search(prompt.model))


def _bedrock_tier(headers: Mapping[str, str]) -> str | None:
    is_optimized = headers.get(_BEDROCK + "performanceconfig-latency") == "optimized"
    return "optimized" if is_optimized else headers.get(_BEDROCK + "service-tier")


def stated_cost(headers: Mapping[str, str]) -> Decimal | None:
    """The cost of a reply, where a proxy's header states it."""
    return money(headers[_STATED_COST]) if _STATED_COST in headers else None  # a `get` that misses is slow


def stated_tokens(headers: Mapping[str, str]) -> Tokens | None:
    """Bedrock's count in a reply's headers. Some of its model families report their usage nowhere else."""
    kinds = ("input", "output", "cache-read-input", "cache-write-input")
    stated = [headers.get(f"{_BEDROCK}{kind}-token-count") or "0" for kind in kinds]
    fresh, output, read, write = [int(each) if each.isdecimal() and len(each) < 13 else -1 for each in stated]
    return tokens(total(fresh, read, write), output, read, write)
