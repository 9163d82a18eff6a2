"""Bound the input that a request's text does not show: media, server prompts, hidden context."""

import re
from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

from loopbound.dialects.images import SCALES_ANY_IMAGE, image_tokens
from loopbound.dialects.shapes import Json, obj, string
from loopbound.values.prompt import Prompt

_CITATION_PROMPT = 1_000
_AUDIO_BYTES_PER_TOKEN = 16  # a second is at most 32 tokens, and at least 1,000 bytes of base64
_CACHE_MARK = re.compile(rb'"cache_control": ?\{[^{}]{0,80}\}')
_PLAIN = frozenset({"text", "input_text", "output_text", "tool_use", "function_call", "thinking"})
IMAGE_BLOCKS = ("image", "image_url", "input_image", "computer_screenshot")
_FILES = frozenset(
    {"file", "input_file", "document", "document_url", "container_upload"}
    | {"video", "video_url", "input_video", "audio_url"}
)


class Overhead(NamedTuple):
    """The most tokens that a server adds for its chat template and its tool prompt."""

    template: int
    tools: int


_OVERHEADS = (
    (r"gpt-[34]|\bo\d\b|gpt-5(?![.\d])", Overhead(0, 100)),
    (r"gpt-\d|gemini", Overhead(0, 300)),
    (r"claude", Overhead(0, 1_000)),
    (r"nova-", Overhead(100, 1_500)),
)


@lru_cache(256)
def overhead(model: str) -> Overhead:
    known = (found for family, found in _OVERHEADS if re.search(family, model.lower()))
    return next(known, Overhead(100, 400))


class Inputs:
    """Writes into a prompt what it finds in the request. `finish` completes it."""

    __slots__ = ("_blobs", "_cites", "_has_schema", "prompt")

    def __init__(self, prompt: Prompt) -> None:
        self.prompt = prompt
        self._blobs: list[str] = []
        self._has_schema = self._cites = False

    def hidden(self, why: str) -> None:
        """The model reads more than the request shows."""
        self.prompt.hidden = self.prompt.hidden or why

    def unbounded(self, why: str) -> None:
        """The model reads more than the request shows, any number of times."""
        self.hidden(why)
        self.prompt.unbounded = self.prompt.unbounded or why

    def server_history(self, last_reply: object = None) -> None:
        self.prompt.continues, self.prompt.history_id = True, string(last_reply)

    def continuation(self, token: str, context: int | None) -> None:
        """It asks for more of an answer. `context` is all of its input, if the part before this was seen."""
        prompt = self.prompt
        prompt.continues, prompt.history_tokens = True, context
        if context is None:
            self._blobs.append(token)
        else:
            prompt.text, prompt.extra_input, self._blobs = b"%x" % hash(token), 0, []
            prompt.hidden = prompt.unbounded  # its files are in `context`, but a hosted tool can find more

    def hosted_tool(self, uses: int | None = None, searches: int = 0) -> None:
        """`uses` is the limit on all its hosted tools, if any, and `searches` on those with a fee."""
        prompt = self.prompt
        prompt.repeatable = False
        if uses is None:
            self.unbounded("it uses a hosted tool with no limit on its uses or its fees")
        else:
            self.hidden("it uses a hosted tool")
            # The model answers after its last use, and may first try one more, which is turned down.
            prompt.passes, prompt.searches = uses + 2, searches

    def output_schema(self) -> None:
        """A server explains a schema to the model much as it explains tools."""
        self._has_schema = True

    def citations(self) -> None:
        self._cites = True

    def image(self, data: str) -> None:
        model = self.prompt.model
        self._media(data, image_tokens(model, data))
        if not (data or SCALES_ANY_IMAGE.search(model)):
            self.hidden("it names an image that the server fetches")

    def audio(self, data: str) -> None:
        self._media(data, len(data) // _AUDIO_BYTES_PER_TOKEN + 100)
        if not data:
            self.hidden("it names audio that the server fetches")

    def file(self, data: str) -> None:
        self._media(data, 0)
        self.hidden("it carries a file whose size in tokens is unknown")

    def _media(self, data: str, tokens: int) -> None:
        self.prompt.media = True
        self.prompt.extra_input += tokens
        if len(data) > 64:
            self._blobs.append(data)

    def blocks(self, blocks: object) -> None:
        """Look through messages or typed content blocks, which all but Gemini's `parts` share."""
        for block in blocks if isinstance(blocks, list) else (blocks,):
            if not isinstance(block, dict):
                continue
            if (kind := block.get("type")) is not None and self._is_leaf(string(kind), block):
                continue
            inner = block.get("content") or block.get("output") or block.get("result")
            if inner is not None and not isinstance(inner, str):
                self.blocks(inner)
            if block.get("audio"):
                self.audio("")

    def _is_leaf(self, kind: str, block: Json) -> bool:
        if kind in _PLAIN:
            return True
        if obj(block.get("citations")).get("enabled"):
            self.citations()
        if kind in IMAGE_BLOCKS:
            self.image(_inline(block, kind))
        elif kind in ("input_audio", "audio"):
            self.audio(_inline(block, kind))
        elif kind in _FILES:
            source = obj(block.get("source"))
            if source.get("type") in ("text", "content"):
                self.blocks(source.get("content"))
            else:
                self.file(_inline(block, kind))
        elif kind == "item_reference" or (kind == "reasoning" and not block.get("encrypted_content")):
            self.prompt.kept_items.append(string(block.get("id")))
        elif kind == "tool_reference":
            self.hidden("it loads a deferred tool")
        else:
            return False
        return True

    def cache_marks(self) -> None:
        """Note Anthropic's cache marks, and take them out of the text: they move at every turn."""
        prompt, kept, start = self.prompt, [], 0
        text = prompt.text
        at = text.find(b'"cache_control"')
        while at >= 0:
            mark = _CACHE_MARK.match(text, at)
            if mark and b'"ephemeral"' in mark[0]:
                prompt.writes_cache = True
                prompt.long_cache |= b'"ttl"' in mark[0] and b'"5m"' not in mark[0]
                before = text[start:at]
                kept.append(before.rstrip(b", "))
                start = mark.end() + (before.endswith(b"{") and text.startswith(b",", mark.end()))
            at = text.find(b'"cache_control"', at + 1)
        if kept:
            prompt.text = b"".join([*kept, text[start:]])

    def finish(self) -> None:
        prompt = self.prompt
        if not prompt.embedding:
            explained = prompt.offers_tools + self._has_schema
            template, tools = overhead(prompt.model)
            prompt.extra_input += template + tools * explained + _CITATION_PROMPT * self._cites
        if self._blobs:
            prompt.text = _without(prompt.text, self._blobs)


def _inline(block: Json, kind: str) -> str:
    """A media block's inline data, wherever its API keeps it, or "" if it only names it."""
    holder = block.get("source") or block.get(kind) or block.get("image_url") or block
    if isinstance(holder, dict):
        if data := string(holder.get("data") or holder.get("file_data")):
            return data
        holder = holder.get("url")
    return holder if isinstance(holder, str) and holder.startswith("data:") else ""


def _without(text: bytes, blobs: list[str]) -> bytes:
    """The text with a checksum for each blob, so that prompts with different media still differ."""
    kept, start = [], 0
    for blob in blobs:
        data = blob.encode(errors="replace")
        at = text.find(data, start)
        if at < 0:  # escaped in a way of its own: the rest is counted as text, which is only looser
            break
        kept += [text[start:at], b"%08x" % crc32(data)]
        start = at + len(data)
    return b"".join([*kept, text[start:]])
