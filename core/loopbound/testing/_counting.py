"""The free endpoints that count a prompt's tokens."""

from ._prompt import Rejected
from ._values import Json

# The vendors reject what only a real call takes.
FOR_CALLS_ONLY = (
    "max_tokens",
    "max_output_tokens",
    "stream",
    "stream_options",
    "temperature",
    "top_p",
    "top_k",
    "stop_sequences",
    "metadata",
    "service_tier",
    "store",
    "include",
    "generationConfig",
)


def counted(body: Json) -> Json:
    """The prompt to count. Gemini takes a whole request only inside `generateContentRequest`."""
    for name in FOR_CALLS_ONLY:
        if name in body:
            raise Rejected(f"{name}: Extra inputs are not permitted")
    if isinstance(body.get("input"), dict):  # Bedrock
        return {**body["input"]["converse"]}
    return {**body.get("generateContentRequest", body)}
