"""Batches at Anthropic, OpenAI and Gemini: their requests' worst case, and the usage in their results."""

import re
from collections.abc import Callable, Iterable, Iterator

from loopbound.dialects.anthropic import Messages, anthropic_reply
from loopbound.dialects.base import ModelRequest, Unreadable
from loopbound.dialects.chat import Chat, Completion
from loopbound.dialects.chat_stream import chat_reply
from loopbound.dialects.embeddings import Embedding, GeminiEmbedding, embedding_reply
from loopbound.dialects.gemini import Generate, gemini_reply
from loopbound.dialects.orders.reading import Asked, Hear, Listener, fields, last_segment
from loopbound.dialects.responses import Responses, responses_reply
from loopbound.dialects.shapes import Json, dump, obj, objects, parse, string
from loopbound.prices.reply_limits import reply_limit
from loopbound.values.orders import Item, News, Order
from loopbound.values.prompt import Prompt, Reply, Tokens

_Dialect = Callable[[bytes, str, str, bool], ModelRequest | None]
_IN_A_FILE: dict[str, _Dialect] = {
    "/chat/completions": Chat.of,
    "/completions": Completion.of,
    "/responses": Responses.of,
    "/embeddings": Embedding.of,
}
_FOR_A_BATCH = re.compile(rb'name="purpose"\r\n\r\nbatch\b')
_DEARER = ("writes_cache", "long_cache", "media")
_ENDED = ("completed", "succeeded", "failed", "expired", "cancelled")
UNREAD = Item("batch")
"""Stands for requests that cannot be read."""


def _order(requests: Iterable[ModelRequest | None]) -> Order:
    """Requests of one model and about one size become one item, so that any batch is small to keep."""
    groups: dict[object, Item] = {}
    unbounded = None
    for request in requests:
        if request is None:
            return Order([UNREAD], is_job=True)
        item, unbounded = _worst_case(request.prompt), unbounded or request.prompt.unbounded
        assert item.tokens
        key = item.model, item.dearer, item.tokens.input.bit_length(), item.tokens.output
        if (like := groups.get(key)) and like.tokens:
            item = item._replace(tokens=max(item.tokens, like.tokens), times=like.times + 1)
        groups[key] = item
    return Order([*groups.values()] or [UNREAD], unbounded, is_job=True)


def _worst_case(prompt: Prompt) -> Item:
    cap = reply_limit(prompt.model).most if prompt.cap is None else prompt.cap
    most = Tokens(len(prompt.text) + prompt.extra_input, cap * prompt.choices)
    dearer = tuple(flag for flag in _DEARER if getattr(prompt, flag))
    return Item(prompt.model, None, tokens=most, in_batch=True, dearer=dearer)


def at_anthropic(asked: Asked) -> tuple[Order, Hear]:
    bodies = (dump(each.get("params")) for each in objects(asked.data.get("requests")))
    return _order(Messages.of(body, "", "/v1/messages", True) for body in bodies), hear_batch


def at_gemini(asked: Asked) -> tuple[Order, Hear]:
    given = obj(obj(obj(asked.data.get("batch")).get("inputConfig")).get("requests")).get("requests")
    model, _, verb = asked.path.rpartition(":")
    dialect: _Dialect = GeminiEmbedding.of if "Embed" in verb else Generate.of
    path = model + (":embedContent" if "Embed" in verb else ":generateContent")
    return _order(dialect(dump(each.get("request")), "", path, True) for each in objects(given)), hear_batch


def from_a_file(asked: Asked) -> tuple[Order, Hear] | None:
    if asked.text("endpoint").endswith("/moderations"):
        return None
    return Order([UNREAD], is_job=True, upload=asked.text("input_file_id")), hear_batch


def is_for_a_batch(form: bytes) -> bool:
    """Its purpose may come before its file or after it."""
    return _FOR_A_BATCH.search(form[:4096] + form[-4096:]) is not None


def uploaded(form: bytes) -> Order:
    """What a batch made of this upload would order."""
    lines = fields(form).get("file")
    try:
        return _order(_in_file(lines if isinstance(lines, bytes) else b""))
    except Unreadable:
        return _order([])


def _in_file(lines: bytes) -> Iterator[ModelRequest | None]:
    for line in filter(bytes.strip, lines.splitlines()):
        record = obj(parse(line))
        path = string(record.get("url"))
        dialect = next((each for ending, each in _IN_A_FILE.items() if path.endswith(ending)), None)
        body = obj(record.get("body"))
        yield dialect(dump(body), "", path, True) if dialect else None


def hear_batch(record: Json, news: News) -> None:
    """A batch as its provider describes it. Anthropic's has its results at a path of its own."""
    news.job = string(record.get("id")) or last_segment(record.get("name"))
    about = obj(record.get("metadata")) if "name" in record else {}
    state = string(record.get("status") or about.get("state")).lower()
    if not state.endswith(_ENDED):
        return
    output = obj(about.get("output"))
    inline = obj(output.get("inlinedResponses") or output.get("inlinedEmbedContentResponses"))
    news.results_in = string(record.get("output_file_id")) or last_segment(output.get("responsesFile"))
    if results := objects(inline.get("inlinedResponses")):
        if all([_hear_result(each, news) for each in results]):  # noqa: C419
            news.state = "ended"
    elif not news.results_in and (
        state.endswith("failed") or obj(record.get("request_counts")).get("completed") == 0
    ):
        news.state, news.delivered = "ended", 0


def _hear_result(record: Json, news: News) -> bool:
    """Add one request's usage. False if it was answered, and its usage cannot be read."""
    response = obj(record.get("response"))
    if message := obj(obj(record.get("result")).get("message")):
        reply = anthropic_reply(message)
    elif not response or response.get("status_code", 200) != 200:
        return bool(response) or not record.keys().isdisjoint(("result", "error", "status"))
    else:
        reply = _reply(obj(response.get("body")) or response)
    used = [(reply.model, reply.tokens), *((other.model, other.tokens) for other in reply.others)]
    news.items += [Item(model, None, tokens=tokens, in_batch=True) for model, tokens in used]
    return reply.tokens is not None


def _reply(body: Json) -> Reply:
    if "candidates" in body or "modelVersion" in body:
        return gemini_reply(body)
    return (chat_reply if "choices" in body else responses_reply if "output" in body else embedding_reply)(
        body
    )


class Results(Listener):
    """A batch's results, one on each line. They settle it only if all of them were read."""

    def __init__(self) -> None:
        super().__init__(self._take)
        self._is_readable = True

    def _take(self, record: Json, news: News) -> None:
        self._is_readable &= _hear_result(record, news)

    def end(self) -> None:
        super().end()
        if self._is_readable and self._has_records:
            self.news.state, self.news.delivered = "ended", None if self.news.items else 0
