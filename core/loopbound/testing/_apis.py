"""Which API a path belongs to, and how its replies become bytes."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Protocol

from . import _anthropic, _chat, _embeddings, _gemini, _responses
from ._output import Output
from ._prompt import Prompt
from ._values import Json


class Dialect(Protocol):
    NAMED_EVENTS: bool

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
    (":generateContent", "gemini", _gemini),
    (":streamGenerateContent", "gemini", _gemini),
    ("/embeddings", "embeddings", _chat),
    (":embedContent", "embeddings", _gemini),
    (":batchEmbedContents", "embeddings", _gemini),
    ("/responses/input_tokens", "count_tokens", _responses),
    ("/messages/count_tokens", "count_tokens", _anthropic),
    (":countTokens", "count_tokens", _gemini),
]
MODEL_APIS = ("chat", "responses", "anthropic", "gemini")


def route(method: str, path: str) -> tuple[str, Dialect]:
    for ending, api, dialect in ROUTES:
        if method == "POST" and path.endswith(ending):
            return api, dialect
    return "other", _chat


def embed(dialect: Dialect, path: str, body: Json) -> tuple[str, Json, int]:
    """The model, the reply and the tokens to bill."""
    if dialect is _gemini:
        return _gemini.model_of(path), *_embeddings.gemini(body)
    model = _chat.model_of(path, body)
    return model, *_embeddings.openai(model, body)


def count(dialect: Dialect, prompt: Prompt) -> Json:
    return {"totalTokens" if dialect is _gemini else "input_tokens": prompt.tokens}


def encode(body: Json) -> bytes:
    return json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode(errors="backslashreplace")


def stream(dialect: Dialect, output: Output, body: Json, extra: Sequence[Json]) -> Iterator[bytes]:
    """Server-sent events, with `extra` after the first."""
    events = dialect.events(output, body)
    first = list(islice(events, 1))  # now, so that a reply which cannot be written fails before the headers
    return (_frame(event, dialect.NAMED_EVENTS) for event in chain(first, extra, events))


def _frame(event: Json | str, named: bool) -> bytes:
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if named and "type" in event else ""
    return name.encode() + b"data: " + encode(event) + b"\n\n"
