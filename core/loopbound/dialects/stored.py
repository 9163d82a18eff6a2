"""Replies that a provider keeps, whose usage can turn up after the call that made them."""

import re

from loopbound.dialects.base import StreamReader
from loopbound.dialects.interactions import InteractionReader, interaction_reply
from loopbound.dialects.responses import ResponsesReader, responses_reply
from loopbound.dialects.shapes import obj, parse

_STORED = re.compile(r"/(responses|interactions)/(?!(?:compact|input_tokens)/?$)([^/]+?)(?:[/:]cancel)?/?$")


def fetched(path: str) -> tuple[str, StreamReader] | None:
    """For a path that gets or cancels a stored reply: its id, and a reader for its JSON or its stream."""
    if not (found := _STORED.search(path)):
        return None
    reply_from = responses_reply if found[1] == "responses" else interaction_reply
    reader_class = ResponsesReader if found[1] == "responses" else InteractionReader
    return found[2], reader_class(lambda whole: reply_from(obj(parse(whole))))
