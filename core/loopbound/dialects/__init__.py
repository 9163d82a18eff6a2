"""Providers' APIs: recognise a request, cap it, and read what it cost."""

from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial

from loopbound.dialects.anthropic import Messages
from loopbound.dialects.base import ModelRequest
from loopbound.dialects.chat import Chat, Completion
from loopbound.dialects.cohere import Cohere, CohereEmbedding, CohereV1
from loopbound.dialects.converse import Converse
from loopbound.dialects.embeddings import Embedding, GeminiEmbedding
from loopbound.dialects.gemini import Generate
from loopbound.dialects.interactions import Interaction
from loopbound.dialects.invoke import invoked, stated_tokens
from loopbound.dialects.off_wire import read_value
from loopbound.dialects.ollama import Ollama, OllamaEmbedding
from loopbound.dialects.responses import Responses, Uncapped
from loopbound.dialects.shapes import money
from loopbound.dialects.stored import fetched
from loopbound.dialects.unknown import Unknown, is_paid_endpoint

__all__ = ["Dialect", "dialect_for", "fetched", "read_value", "stated_cost", "stated_tokens"]

Dialect = Callable[[bytes, str, str, bool], ModelRequest | None]
"""Takes a body, its host, its path and whether it is signed. Gives None for what is no model request."""

_BY_ENDING: dict[str, Dialect] = {
    "/chat/completions": Chat.of,
    "/completions": Completion.of,
    "/responses": Responses.of,
    "/responses/compact": Uncapped.of,
    "/decisions": Uncapped.of,
    "/embeddings": Embedding.of,
    "/messages": Messages.of,
    "/converse": Converse.of,
    "/converse-stream": Converse.of,
    "/invoke": invoked,
    "/invoke-with-response-stream": invoked,
    "/api/chat": Ollama.of,
    "/api/generate": Ollama.of,
    "/api/embed": OllamaEmbedding.of,
    "/v2/chat": Cohere.of,
    "/v1/chat": CohereV1.of,
    "/v1/embed": CohereEmbedding.of,
    "/v2/embed": CohereEmbedding.of,
    ":rawPredict": Messages.of,
    ":streamRawPredict": Messages.of,
    ":generateContent": Generate.of,
    ":streamGenerateContent": Generate.of,
    "/interactions": Interaction.of,
    ":embedContent": GeminiEmbedding.of,
    ":batchEmbedContents": GeminiEmbedding.of,
    ":predict": GeminiEmbedding.of,
}
_ENDINGS = tuple(_BY_ENDING)


def dialect_for(path: str, host: str = "", body: bytes = b"") -> Dialect | None:
    """The API that a POST to this path may be for. `body` can show a model call that the path does not."""
    path = path.rstrip("/")
    if path.endswith(_ENDINGS):
        for ending in _ENDINGS:
            if path.endswith(ending):
                return partial(_or_unknown, _BY_ENDING[ending])
    return Unknown.of if b'"model' in body or is_paid_endpoint(host, path) else None


def _or_unknown(dialect: Dialect, body: bytes, host: str, path: str, fixed: bool) -> ModelRequest | None:
    return dialect(body, host, path, fixed) or Unknown.of(body, host, path, fixed)


def stated_cost(headers: Mapping[str, str]) -> Decimal | None:
    """The cost of a reply, where a proxy's header states it."""
    stated = headers.get("x-litellm-response-cost")
    return money(stated) if stated else None
