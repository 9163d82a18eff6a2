"""Replies that a provider keeps, whose usage can turn up after the call that made them."""

import re
from collections.abc import Callable
from functools import partial

from loopbound.dialects.interactions import InteractionReader, interaction_reply
from loopbound.dialects.responses import ResponsesReader, responses_reply
from loopbound.dialects.shapes import obj, parse
from loopbound.values.prompt import Reply

_STORED = re.compile(r"/(responses|interactions)/(?!(?:compact|input_tokens)/?$)([^/]+?)(?:[/:]cancel)?/?$")


def fetched(path: str) -> tuple[str, Callable[[bytes], Reply]] | None:
    """For a path that gets or cancels a stored reply: its id, and how to read the body that comes back."""
    found = _STORED.search(path)
    return (found[2], partial(_read, found[1])) if found else None


def _read(kind: str, content: bytes) -> Reply:
    """The body is the reply as JSON, or all of its stream."""
    reply_from = responses_reply if kind == "responses" else interaction_reply
    reader_class = ResponsesReader if kind == "responses" else InteractionReader
    reader = reader_class(lambda whole: reply_from(obj(parse(whole))))
    reader.feed(content)
    return reader.reply()
