"""Embeddings, OpenAI's and Gemini's. Each function returns the reply and the tokens to bill."""

import base64
import hashlib
import struct

from ._prompt import count_tokens, text_of
from ._values import Json

DIMENSIONS = 8


def openai(model: str, body: Json) -> tuple[Json, int]:
    given = body["input"]  # a text or a list of token ids, or a list of either
    inputs = [given] if isinstance(given, str) or isinstance(given[0], int) else given
    tokens = sum(count_tokens(item) if isinstance(item, str) else len(item) for item in inputs)
    data = []
    for index, item in enumerate(inputs):
        vector = _vector(str(item), body.get("dimensions") or DIMENSIONS)
        packed = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
        embedding = packed if body.get("encoding_format") == "base64" else vector
        data.append({"object": "embedding", "index": index, "embedding": embedding})
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "model": model, "data": data, "usage": usage}, tokens


def gemini(body: Json) -> tuple[Json, int]:
    texts = [text_of(request["content"]["parts"]) for request in body.get("requests", [body])]
    vectors = [{"values": _vector(text, DIMENSIONS)} for text in texts]
    tokens = sum(map(count_tokens, texts))
    reply: Json = {"embeddings": vectors} if "requests" in body else {"embedding": vectors[0]}
    return reply | {"usageMetadata": {"promptTokenCount": tokens}}, tokens


def _vector(text: str, dimensions: int) -> list[float]:
    return [byte / 128 - 1 for byte in hashlib.shake_128(text.encode()).digest(dimensions)]
