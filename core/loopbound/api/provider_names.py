"""The name that OpenTelemetry's conventions give the provider of a call."""

import re
from functools import lru_cache

_BY_HOST = {
    r"\.openai\.azure\.(com|us)|\.cognitiveservices\.azure\.com": "azure.ai.openai",
    r"\.ai\.azure\.com": "azure.ai.inference",
    r"bedrock.*\.(amazonaws\.com|api\.aws)": "aws.bedrock",
    r"aiplatform.*\.googleapis\.com": "gcp.vertex_ai",
    r"generativelanguage\.googleapis\.com": "gcp.gemini",
    r"\.openai\.com": "openai",
    r"\.anthropic\.com": "anthropic",
    r"\.cohere\.(com|ai)": "cohere",
    r"\.deepseek\.com": "deepseek",
    r"\.groq\.com": "groq",
    r"\.mistral\.ai": "mistral_ai",
    r"\.moonshot\.(ai|cn)": "moonshot_ai",
    r"\.perplexity\.ai": "perplexity",
    r"\.x\.ai": "x_ai",
    r"\.ml\.cloud\.ibm\.com": "ibm.watsonx.ai",
    r"openrouter\.ai": "openrouter",
}
_BY_MODEL = {
    r"arn:aws|([a-z-]+\.)?(anthropic|amazon|meta|mistral|cohere)\.": "aws.bedrock",
    r"gpt-|chatgpt|o\d|text-embedding-(3|ada)": "openai",
    r"claude": "anthropic",
    r"gemini": "gcp.gen_ai",
    r"command": "cohere",
    r"deepseek": "deepseek",
    r"mistral": "mistral_ai",
    r"grok": "x_ai",
}


@lru_cache(512)
def provider_name(host: str, model: str) -> str:
    """By the host, or behind a proxy by the model's family."""
    family = model.lower() if model.startswith("arn:") else model.lower().rpartition("/")[2]
    by_host = (name for pattern, name in _BY_HOST.items() if re.search(f"({pattern})$", host))
    by_model = (name for pattern, name in _BY_MODEL.items() if re.match(pattern, family))
    return next(by_host, None) or next(by_model, "unknown")
