"""Bedrock's prices for models that genai-prices lacks there, in US regions.

The figures are from LiteLLM 1.115.1's price table, read on 2026-12-30.
"""

from decimal import Decimal

from genai_prices.types import ClauseEquals, ModelInfo, ModelPrice

_USD_PER_MILLION = {
    "amazon.nova-2-pro-preview-20251202": ("1.375", "11"),
    "deepseek.v3": ("0.58", "1.68"),
    "deepseek.v3.2": ("0.62", "1.85"),
    "minimax.minimax-m2": ("0.3", "1.2"),
    "moonshot.kimi-k2-thinking": ("0.6", "2.5"),
    "moonshotai.kimi-k2.5": ("0.6", "3"),
    "nvidia.nemotron-nano-12b-v2": ("0.2", "0.6"),
    "openai.gpt-oss-safeguard-120b": ("0.15", "0.6"),
    "openai.gpt-oss-safeguard-20b": ("0.07", "0.2"),
    "qwen.qwen3-coder-next": ("0.5", "1.2"),
    "writer.palmyra-vision-7b": ("0.15", "0.6"),
    "zai.glm-4.7": ("0.6", "2.2"),
    "zai.glm-5": ("1", "3.2"),
}
MORE_MODELS = {
    name: ModelInfo(
        name, ClauseEquals(name), prices=ModelPrice(input_mtok=Decimal(taken), output_mtok=Decimal(given))
    )
    for name, (taken, given) in _USD_PER_MILLION.items()
}
