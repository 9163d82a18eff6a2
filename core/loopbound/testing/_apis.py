"""Which API a path belongs to, and how its replies become bytes."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Protocol

from . import _anthropic, _chat, _cohere, _converse, _embeddings, _gemini, _invoke, _ollama, _responses
from ._framing import Framing
from ._output import Output
from ._prompt import Prompt
from ._values import Json


class Dialect(Protocol):
    FRAMING: Framing

    def read(self, path: str, body: Json) -> Prompt: ...
    def check(self, prompt: Prompt, body: Json) -> None: ...
    def error(self, status: int, message: str) -> Json: ...
    def whole(self, output: Output, body: Json) -> Json: ...
    def events(self, output: Output, body: Json) -> Iterator[Json | str]: ...


# The end of a path, the API's name, and the dialect that it is written in.
ROUTES: list[tuple[str, str, Dialect]] = [
    ("/chat/completions", "chat", _chat),
    ("/responses", "responses", _responses),
    ("/v1/messages", "anthropic", _anthropic),
    ("/count-tokens:rawPredict", "count_tokens", _anthropic),
    (":rawPredict", "anthropic", _anthropic),
    (":streamRawPredict", "anthropic", _anthropic),
    (":generateContent", "gemini", _gemini),
    (":streamGenerateContent", "gemini", _gemini),
    ("/converse", "converse", _converse),
    ("/converse-stream", "converse", _converse),
    ("/invoke", "invoke", _invoke),
    ("/invoke-with-response-stream", "invoke", _invoke),
    ("/api/chat", "ollama", _ollama),
    ("/api/generate", "ollama", _ollama),
    ("/v2/chat", "cohere", _cohere),
    ("/embeddings", "embeddings", _chat),
    (":embedContent", "embeddings", _gemini),
    (":batchEmbedContents", "embeddings", _gemini),
    ("/responses/input_tokens", "count_tokens", _responses),
    ("/messages/count_tokens", "count_tokens", _anthropic),
    (":countTokens", "count_tokens", _gemini),
    ("/count-tokens", "count_tokens", _converse),
]
MODEL_APIS = ("chat", "responses", "anthropic", "gemini", "converse", "invoke", "ollama", "cohere")


def route(method: str, path: str) -> tuple[str, Dialect]:
    for ending, api, dialect in ROUTES:
        if (
            method == "POST"
            and path.endswith(ending)
            and ("/model/" in path or dialect not in (_converse, _invoke))
        ):
            return api, dialect
    return "other", _chat


def embed(dialect: Dialect, path: str, body: Json) -> tuple[str, Json, int]:
    """The model, the reply and the tokens to bill."""
    if dialect is _gemini:
        return _gemini.model_of(path), *_embeddings.gemini(body)
    model = _chat.model_of(path, body)
    return model, *_embeddings.openai(model, body)


def counted_as(dialect: Dialect, body: Json) -> Dialect:
    """Bedrock has one endpoint that counts for both of its APIs."""
    return _invoke if dialect is _converse and "invokeModel" in body["input"] else dialect


def count(dialect: Dialect, prompt: Prompt) -> Json:
    return {
        "totalTokens"
        if dialect is _gemini
        else "inputTokens"
        if dialect is _converse
        else "input_tokens": prompt.tokens
    }


def headers(dialect: Dialect, output: Output) -> dict[str, str]:
    """The headers of a plain reply."""
    return _invoke.headers(output) if dialect is _invoke else {}


def stream(dialect: Dialect, output: Output, body: Json, extra: Sequence[Json]) -> Iterator[bytes]:
    """The events, with `extra` after the first."""
    events = dialect.events(output, body)
    first = list(islice(events, 1))  # now, so that a reply which cannot be written fails before the headers
    return map(dialect.FRAMING.frame, chain(first, extra, events))
