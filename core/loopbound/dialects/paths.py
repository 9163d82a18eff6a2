"""Which dialect reads a request, by its path."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from pkgutil import resolve_name

from loopbound.dialects.anthropic import Messages
from loopbound.dialects.base import ModelRequest
from loopbound.dialects.chat import Chat, Completion
from loopbound.dialects.embeddings import Embedding, GeminiEmbedding
from loopbound.dialects.gemini import Generate
from loopbound.dialects.hosts import is_vendors
from loopbound.dialects.interactions import Interaction
from loopbound.dialects.orders.endpoints import endpoint_at
from loopbound.dialects.orders.request import order_at
from loopbound.dialects.responses import Responses, Uncapped
from loopbound.dialects.unknown import resembling

Dialect = Callable[[bytes, str, str, bool], ModelRequest | None]
"""Takes a body, its host, its path and whether it is signed. Gives None for what is no model request."""


def _later(name: str) -> Dialect:
    """A dialect that most programs never need, and so is loaded at its first request."""
    return lambda *request: resolve_name(f"{__package__}.{name}")(*request)


_BY_ENDING: dict[str, Dialect] = {
    "/chat/completions": Chat.of,
    "/completions": Completion.of,
    "/responses": Responses.of,
    "/responses/compact": Uncapped.of,
    "/decisions": Uncapped.of,
    "/embeddings": Embedding.of,
    "/messages": Messages.of,
    "/converse": _later("converse:Converse.of"),
    "/converse-stream": _later("converse:Converse.of"),
    "/invoke": _later("invoke:invoked"),
    "/invoke-with-response-stream": _later("invoke:invoked"),
    "/api/chat": _later("ollama:Ollama.of"),
    "/api/generate": _later("ollama:Ollama.of"),
    "/api/embed": _later("ollama:OllamaEmbedding.of"),
    "/v2/chat": _later("cohere:Cohere.of"),
    "/v1/chat": _later("cohere:CohereV1.of"),
    "/v1/embed": _later("cohere:CohereEmbedding.of"),
    "/v2/embed": _later("cohere:CohereEmbedding.of"),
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
_ONLY_A_MODELS = re.compile(
    r"/chat/completions$|/v\d\w*/(messages|responses(/compact)?|completions|embeddings|interactions|decisions)$"
    r"|:\w+$|/(model|deployments)/"
)
"""Those of the paths above that an application is unlikely to have."""


def dialect_for(
    path: str, host: str = "", body: bytes = b"", headers: Mapping[str, str] = {}, port: int | None = None
) -> Dialect | None:
    """How to read a POST that may cost money. `body` can show a model call that the path does not."""
    path = path.rstrip("/")
    dialect, is_sure = _by_ending(path) if path.endswith(_ENDINGS) else (None, False)
    if dialect and is_sure:
        return partial(_or_else, dialect, headers, port)
    return _other(dialect, path, host, body, headers, port)


@lru_cache(256)
def _by_ending(path: str) -> tuple[Dialect, bool]:
    """Its dialect, and whether only a model's API would have this path."""
    dialect = next(_BY_ENDING[ending] for ending in _ENDINGS if path.endswith(ending))
    return dialect, bool(_ONLY_A_MODELS.search(path))


def _other(
    dialect: Dialect | None, path: str, host: str, body: bytes, headers: Mapping[str, str], port: int | None
) -> Dialect | None:
    from_vendor = is_vendors(host, headers)
    if dialect and from_vendor:
        return partial(_or_else, dialect, headers, port)
    if not dialect and (endpoint := endpoint_at(host, path, is_vendors=from_vendor)):
        return partial(order_at, endpoint, from_vendor) if endpoint.reader else None
    return partial(resembling, dialect, port) if dialect or b'"model' in body else None


def _or_else(
    dialect: Dialect,
    headers: Mapping[str, str],
    port: int | None,
    body: bytes,
    host: str,
    path: str,
    signed: bool,
) -> ModelRequest | None:
    """A body that is not in its API's form may still be paid for."""
    if request := dialect(body, host, path, signed):
        return request
    other = _other(None, path.rstrip("/"), host, body, headers, port)
    return other(body, host, path, signed) if other else None
