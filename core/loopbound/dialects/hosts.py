"""Tell a model's server from an application's own, by its host and by who sends the request."""

import re
from collections.abc import Mapping

_SELLS_ONLY_MODELS = re.compile(
    r"([a-z]+\.)?api\.openai\.com|api\.(anthropic|cohere|groq|deepseek|replicate|voyageai)\.com"
    r"|api\.(mistral|x|cohere|perplexity|fireworks|cerebras|together)\.ai|api\.together\.xyz|openrouter\.ai"
    r"|api\.([a-z.]+\.)?elevenlabs\.io|.+\.openai\.azure\.com|(generativelanguage|claude)\.googleapis\.com"
    r"|(bedrock-runtime|bedrock-mantle|aws-external-anthropic)(-fips)?\.[\w-]+\.(amazonaws\.com|api\.aws)"
    r"|api\.(arcee|doubleword|meta|moonshot|openrouter|typesafe|z)\.ai|api\.(avian|quicksilverpro)\.io"
    r"|api\.minimaxi?\.(com|io)|api\.moonshot\.cn|open\.bigmodel\.cn|inference\.baseten\.co"
    r"|router\.huggingface\.co|oai\.endpoints\.kepler\.ai\.cloud\.ovh\.net"
)
_SELLS_MORE = re.compile(
    r"([\w-]+-)?aiplatform\.([\w.]+\.)?googleapis\.com|bedrock[\w-]*\.[\w-]+\.amazonaws\.com"
    r"|.+\.(services\.ai|cognitiveservices|inference\.ai)\.azure\.com"
)
_MODEL_PATH = re.compile(r"/(publishers|providers|openai|anthropic)/|/endpoints/[^/]+:")
_NOT_THE_API = re.compile(r"api\.(anthropic|openai)\.com/api/(?!v\d)")
"""Where a vendor's own programs report and sign in."""
_VENDORS_SDK = re.compile(
    r"(Async)?(Azure|Bedrock)?(OpenAI|Anthropic|Groq)\w*/|Agents/|google-genai-sdk/|ollama-"
)
_VENDORS_HEADERS = ("anthropic-version", "openai-beta")


def sells_all_at(host: str, path: str) -> bool:
    """Whether a POST here is paid unless it is known to be free. A cloud has much besides its models."""
    if _SELLS_ONLY_MODELS.fullmatch(host):
        return not _NOT_THE_API.match(host + path)
    return bool(_SELLS_MORE.fullmatch(host) and _MODEL_PATH.search(path))


def is_vendors(host: str, headers: Mapping[str, str]) -> bool:
    """Whether a request goes to a provider's host, or comes from a provider's SDK, as through a proxy."""
    return bool(
        _SELLS_ONLY_MODELS.fullmatch(host)
        or _SELLS_MORE.fullmatch(host)
        or _VENDORS_SDK.match(headers.get("user-agent", ""))
        or any(name in headers for name in _VENDORS_HEADERS)
    )
