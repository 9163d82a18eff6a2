"""The free endpoints that count a prompt's tokens."""

import base64
import json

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
        if "converse" in body["input"]:
            return {**body["input"]["converse"]}
        invoked: Json = json.loads(base64.b64decode(body["input"]["invokeModel"]["body"]))
        if "max_tokens" not in invoked:
            raise Rejected("max_tokens: Field required")
        return invoked
    return {**body.get("generateContentRequest", body)}
