"""What a request's port and headers say of its price, where its body does not."""

import re
from collections.abc import Mapping

from loopbound.values.prompt import Prompt, Reply

GUARDRAIL = "it uses a guardrail, which is billed apart from the model"

_OLLAMA_PORT = ":11434"
_NOT_LOCAL = re.compile(r"gpt-\d|claude|gemini|grok|cloud$|^o\d|text-embedding")
_BEDROCK = "x-amzn-bedrock-"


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
