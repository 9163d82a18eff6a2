"""A request to an unknown host that only resembles a model call. It may be an application's own.

It is sent unchanged, as a *trial*, and its reply decides. If the server answers as a model does, the request
is charged, and later ones are model calls. If not, it is not counted, and later ones are left alone.
"""

import re
from collections.abc import Callable
from functools import partial
from http import HTTPStatus

from loopbound.dialects.base import ModelRequest
from loopbound.dialects.orders.endpoints import shape_of
from loopbound.dialects.orders.media import hear_usage
from loopbound.dialects.orders.reading import Listener
from loopbound.dialects.orders.request import OrderRequest
from loopbound.dialects.shapes import Json, count, is_record, obj, parse, string
from loopbound.prices.reply_limits import reply_limit
from loopbound.values.newest import Newest
from loopbound.values.orders import Item, News, Order
from loopbound.values.prompt import Prompt, Tokens

_PROMPT_FIELDS = ("messages", "prompt", "contents")
_INPUT_FIELDS = ("input", "inputs", "text", "texts", "query", "documents", "document", "message")
_AI_MODEL = re.compile(
    r"(?i)gpt|claude|gemini|gemma|llama|(mi|mini|magi|code|dev)stral|qwen|deepseek|grok|command-|embed|rerank"
    r"|voyage-|jina|sonar|\btts-|-tts|whisper|eleven_|^o\d|^phi\d|\d+b\b"
)
_BARE_PATH = re.compile(r"(/api|/openai|/ollama)?(/v\d|/api)?/(?!messages)\w+/?")
"""An API's path with nothing of an application's before it. Messages has a header to be known by."""
_OLLAMAS_PORT = 11434
_ANSWER_FIELDS = frozenset(
    {"usage", "usageMetadata", "choices", "candidates", "completion", "generation", "generations"}
    | {"generated_text", "output_text", "embedding", "embeddings"}
    | {"finish_reason", "stop_reason", "eval_count"}
)
_COMMON_FIELDS = frozenset({"delta", "token", "response", "output", "answer", "reply", "text", "content"})
"""A small model server answers in one of these, and so may an application."""

_is_model_server: Newest[tuple[str, int | None, str], bool] = Newest(1000)
"""What each endpoint's trial showed, by its host, its port and the shape of its path."""


def resembling(
    dialect: Callable[[bytes, str, str, bool], ModelRequest | None] | None,
    port: int | None,
    body: bytes,
    host: str,
    path: str,
    signed: bool,
) -> ModelRequest | None:
    """Given the first two, this is a dialect. `dialect` is that of the API whose path ends like this one."""
    request = dialect(body, host, path, signed) if dialect else None
    is_usual = port == _OLLAMAS_PORT or (
        request and _BARE_PATH.fullmatch(path) and _AI_MODEL.search(request.prompt.model)
    )
    if request and is_usual:
        return request
    endpoint = host, port, shape_of(path)
    verdict = _is_model_server.get(endpoint)
    if verdict is False or (verdict and request):
        return request if verdict else None
    data = obj(parse(body)) if b'"model' in body else {}
    if not (prompt := request.prompt if request else _prompt_in(data, body)):
        return None
    cap = reply_limit(prompt.model).most if prompt.cap is None else prompt.cap
    item = Item(
        prompt.model, None, tokens=Tokens(len(prompt.text) + prompt.extra_input, cap * prompt.choices)
    )
    where = host + endpoint[2]
    why = f"loopbound cannot read or cap its API ({where!r})"
    if request:
        why = f"it was the first to {where!r}, which was not yet known to be a model's server"
    listener = _Trial(
        item,
        request,
        frozenset(data),
        None if verdict else partial(_is_model_server.put, endpoint),
    )
    order = Order(
        [item], why, needs_price=False, is_elastic=True, is_trial=not verdict, has_dialect=bool(request)
    )
    return OrderRequest(
        order,
        listener,
        host,
        streamed=request.streamed if request else bool(data.get("stream")),
        signed=signed,
    )


def _prompt_in(data: Json, body: bytes) -> Prompt | None:
    """The prompt of a body that has a model and something for it to read, and no answer yet."""
    model = string(data.get("model") or data.get("modelId") or data.get("model_id"))
    fields = _PROMPT_FIELDS + _INPUT_FIELDS if _AI_MODEL.search(model) else _PROMPT_FIELDS
    if not (model and any(map(data.get, fields))) or is_record(data):
        return None
    return Prompt(model, body, cap=count(data.get("max_tokens")))


class _Trial(Listener):
    _is_like_a_model = _has_text = _is_by_a_user = _has_failed = _has_ended = False

    def __init__(
        self,
        item: Item,
        request: ModelRequest | None,
        asked: frozenset[str],
        decide: Callable[[bool], object] | None,
    ) -> None:
        """`asked` are the request's fields. They show no answer, as the request may be echoed."""
        super().__init__(self._take)
        self._answers, self._common = _ANSWER_FIELDS - asked, _COMMON_FIELDS - asked
        self._item, self._request, self._decide = item, request, decide
        self._reader = request.reader() if request and request.streamed else None
        self._content, self._size = bytearray(), 0

    def _take(self, record: Json, news: News) -> None:
        self._is_like_a_model |= any(map(record.get, self._answers))
        self._has_text |= any(map(record.get, self._common))
        self._is_by_a_user |= record.get("role") == "user"
        self._has_failed |= bool(record.get("error"))
        if not self._request:
            hear_usage(self._item, record, news)

    def feed(self, chunk: bytes) -> None:
        super().feed(chunk)
        self._size += len(chunk)
        if self._reader:
            self._reader.feed(chunk)
            if self._reader.done:  # the caller may leave at this chunk
                self.end()
        elif self._request:
            self._content += chunk

    def end(self) -> None:
        if self._has_ended:
            return
        self._has_ended = True
        super().end()
        news, request = self.news, self._request
        reply = request and (self._reader.reply() if self._reader else request.read(bytes(self._content)))
        if reply and reply.tokens:
            news.items, news.usd = [self._item._replace(tokens=reply.tokens)], reply.usd
        has_text = self._has_text or bool(reply and (reply.text or reply.calls))
        is_model = self._is_like_a_model or bool(news.items) or (has_text and not self._is_an_applications())
        if self._decide and (is_model or not self._has_failed):  # an error shows neither
            self._decide(is_model)
            news.is_free = not is_model
        if not news.items and (most := self._item.tokens):  # a token is at least a byte
            news.items = [self._item._replace(tokens=most._replace(output=min(most.output, self._size)))]
            news.is_guess = True

    def _is_an_applications(self) -> bool:
        """It has stored a record, or its "model" is a product's name, such as "ThinkPad X1"."""
        model = self._item.model
        is_a_product = " " in model and not _AI_MODEL.search(model)
        return self.status == HTTPStatus.CREATED or self._is_by_a_user or is_a_product
