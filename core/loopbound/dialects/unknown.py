"""A request that looks like a model call, to an API that has no dialect. It can be counted and no more."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from loopbound.dialects.base import ModelRequest, StreamReader
from loopbound.dialects.bedrock import bedrock_model
from loopbound.dialects.openai_usage import usage_cost, usage_tokens
from loopbound.dialects.shapes import is_record, obj, parse, string
from loopbound.values.prompt import Prompt, Reply, Tokens, ToolResult
from loopbound.values.urls import without_keys

_PAID_PATH = re.compile(
    r"(?:/images/(?:generations|edits|variations)|/audio/(?:speech|transcriptions|translations)"
    r"|/v\d\w*/rerank|/threads/(?:thread_\w+/)?runs(?:/\w+/submit_tool_outputs)?|/fine_tuning/jobs"
    r"|/messages/batches|/models/[^/]+:(?:predictLongRunning|rawPredict|streamRawPredict|batchGenerateContent)"
    r"|/(?:publishers/[^/]+|v1beta)/models/[^/]+:predict|/v1/text-to-speech/\w+(?:/stream)?(?:/with-timestamps)?"
    r"|/model/.+/invoke[-a-z]*|/agentAliases/\w+/sessions/[^/]+/text|/retrieveAndGenerate\w*)/?$"
)
# Paths that an application could well have too, so they count only at a provider.
_PROVIDER = re.compile(
    r"api\.(openai|anthropic|mistral|x|cohere|replicate)\.(com|ai)$|\.openai\.azure\.com$|^generativelanguage\.|^bedrock"
)
_PAID_AT_PROVIDER = re.compile(
    r"/(videos|batches|batch/jobs|ocr|conversations|async-invoke|rerank|cachedContents|predictions|v1/chat)$"
    r"|/videos/.*(remix|generations)$|/sessions/\w+/events$|:predict$"
)
_FREE = re.compile(r"(?i)(token(s|ize|izer)(:rawPredict)?|/moderations|/api/(show|pull|push|create|copy))/?$")
_PROMPT_FIELDS = ("messages", "prompt", "contents")
_INPUT_FIELDS = ("input", "inputs", "text", "texts", "query", "documents", "document", "message")
_AI_MODEL = re.compile(
    r"(?i)gpt|claude|gemini|llama|(mi|mini|magi|code|dev)stral|qwen|deepseek|grok|command-|embed|rerank"
    r"|voyage-|jina|sonar|\btts-|-tts|whisper|eleven_"
)
_ID = re.compile(r"\b(thread|run|sesn)_\w+|(?<=/sessions/)[^/]+|(?<=/)([a-z]+_)?\d[\w-]*")
"""Left out of a warning, so that one endpoint gets one."""
_USAGE = re.compile(rb'"usage":\s*(?=\{)')
_EDGE = 8192


def is_paid_endpoint(host: str, path: str) -> bool:
    return bool(_PAID_PATH.search(path) or (_PROVIDER.search(host) and _PAID_AT_PROVIDER.search(path)))


class Unknown(ModelRequest):
    @classmethod
    def of(cls, body: bytes, host: str, path: str, signed: bool) -> Self | None:
        if _FREE.search(path):
            return None
        is_paid = is_paid_endpoint(host, path)
        data = obj(parse(body)) if is_paid or b'"model' in body else {}
        model = string(data.get("model") or data.get("modelId") or data.get("model_id"))
        if not is_paid:
            fields = _PROMPT_FIELDS + _INPUT_FIELDS if _AI_MODEL.search(model) else _PROMPT_FIELDS
            if not (model and any(map(data.get, fields))) or is_record(data):
                return None
        elif path.endswith("/conversations") and "inputs" not in data:  # OpenAI's only stores items
            return None
        streamed = bool(data.get("stream")) or "stream" in path.lower() or path.endswith(("speech", "text"))
        return cls(model or bedrock_model(path), host, path, streamed)

    def __init__(self, model: str, host: str, path: str, streamed: bool) -> None:
        self.streamed = streamed
        self.prompt = Prompt(
            model,
            b"",
            host,
            "unknown",
            cap=0,
            least_cap=0,
            signed=True,
            repeatable=False,
            unknown_api=True,
            needs_price=False,
        )
        where = _ID.sub("*", without_keys(path))[-120:]
        self.prompt.unbounded = f"loopbound cannot read or cap its API ({host + where!r})"

    def results(self) -> Sequence[ToolResult]:
        return ()

    def rewrite(self, **changes: object) -> None:
        return None

    def takes_cap(self, without: frozenset[str]) -> bool:
        return False

    def new_fields(self) -> frozenset[str]:
        return frozenset()

    def read(self, content: bytes) -> Reply:
        return _reply(content[:_EDGE] + content[-_EDGE:])

    def reader(self) -> StreamReader:
        return _Reader()


def _reply(edges: bytes) -> Reply:
    """Take the usage if it is in one of OpenAI's forms. The rest may be megabytes of media."""
    for found in reversed([*_USAGE.finditer(edges)][-2:]):
        with suppress(ValueError, RecursionError):
            usage = json.JSONDecoder().raw_decode(edges[found.end() :].decode(errors="replace"))[0]
            used = usage_tokens(usage, "input_tokens", "output_tokens") or usage_tokens(
                usage, "prompt_tokens", "completion_tokens"
            )
            return Reply(used or Tokens(0, 0), usd=usage_cost(usage))
    return Reply(Tokens(0, 0))


class _Reader(StreamReader):
    _tail = b""

    def feed(self, chunk: bytes) -> bytes:
        self._tail = (self._tail + chunk[-_EDGE:])[-_EDGE:]
        return chunk

    def flush(self) -> bytes:
        return b""

    def reply(self) -> Reply:
        return _reply(self._tail)
