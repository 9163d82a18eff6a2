"""Bedrock's InvokeModel, whose body is each model family's own."""

import re
from collections.abc import Callable, Sequence

from loopbound.dialects.anthropic import Messages
from loopbound.dialects.base import ModelRequest, StreamReader
from loopbound.dialects.bedrock import bedrock_model
from loopbound.dialects.chat import Chat
from loopbound.dialects.chat_stream import ChatReader
from loopbound.dialects.converse import Converse
from loopbound.dialects.embeddings import Embedding
from loopbound.dialects.frames import AwsEventReader
from loopbound.dialects.inputs import Inputs
from loopbound.dialects.request import JsonRequest, how_many, own_cap
from loopbound.dialects.shapes import Json, obj, objects, string, tokens, total
from loopbound.values.prompt import Reply, Tokens, ToolResult

_METRICS = "amazon-bedrock-invocationMetrics"
_TEXT_MODEL = re.compile(r"meta\.|mistral\.|cohere\.command|deepseek\.|titan-t|claude")
_TEXT_FIELDS = ("generation", "outputText", "text", "completion")
_REASON_FIELDS = ("stop_reason", "completionReason", "finish_reason")


def invoked(body: bytes, host: str, path: str, signed: bool) -> ModelRequest | None:
    for family in (Messages, _Embedding, _Nova, _Chat, _Text):
        if request := family.of(body, host, path, signed):
            return request
    return None


def _metered(event: Json) -> Tokens | None:
    """Bedrock's count in a stream's last chunk."""
    kinds = ("input", "output", "cacheReadInput", "cacheWriteInput")
    fresh, output, read, write = [obj(event.get(_METRICS)).get(f"{kind}TokenCount") for kind in kinds]
    return tokens(total(fresh, read, write), output, read, write)


class _Nova(Converse):
    @staticmethod
    def owns(path: str) -> bool:
        return False

    @staticmethod
    def claims(data: Json, path: str) -> bool:
        return "messages" in data and (
            "nova" in bedrock_model(path) or "schemaVersion" in data or "inferenceConfig" in data
        )


class _Chat(Chat):
    """The families that take OpenAI's Chat Completions."""

    @staticmethod
    def owns(path: str) -> bool:
        return False

    @staticmethod
    def claims(data: Json, path: str) -> bool:
        return "messages" in data and "/model/" in path

    def model(self) -> str:
        return bedrock_model(self.path)

    def describe(self, inputs: Inputs) -> None:
        super().describe(inputs)
        self.streamed = self.path.endswith("stream")

    def changes(self, cap: int | None, say: str | None, tools_off: bool) -> Json:
        changes = super().changes(cap, say, tools_off)
        changes.pop("stream_options", None)  # Bedrock adds its own count
        return changes

    def reader(self) -> StreamReader:
        return _ChatReader(self.read)


class _ChatReader(AwsEventReader, ChatReader):
    _tokens: Tokens | None = None

    def take(self, event: Json) -> None:
        super().take(event)
        if _METRICS in event:
            self._tokens, self.done = _metered(event), True

    def gathered(self) -> Reply:
        reply = super().gathered()
        reply.tokens = reply.tokens or self._tokens
        return reply


def _text_reply(data: Json) -> Reply:
    lists = (objects(data.get(name)) for name in ("outputs", "results", "generations", "choices"))
    first = (next(filter(None, lists), None) or [data])[0]
    return Reply(
        tokens(data.get("prompt_token_count"), data.get("generation_token_count")),
        cut=any(string(first.get(name)).lower() in ("length", "max_tokens") for name in _REASON_FIELDS),
        text="".join([string(first.get(name)) for name in _TEXT_FIELDS]),
    )


class _Text(JsonRequest):
    """The families that take one text: Llama, Mistral, Titan, Command and DeepSeek."""

    api = "invoke"
    cap_fields = ("max_tokens", "max_gen_len", "max_tokens_to_sample", "textGenerationConfig")
    reply_from = staticmethod(_text_reply)

    @staticmethod
    def claims(data: Json, path: str) -> bool:
        model = bedrock_model(path)
        is_text = _TEXT_MODEL.search(model) or not data.keys().isdisjoint(_Text.cap_fields)
        return bool(model and is_text) and not data.keys().isdisjoint(("prompt", "inputText", "message"))

    def model(self) -> str:
        return bedrock_model(self.path)

    def describe(self, inputs: Inputs) -> None:
        data, prompt = self.data, self.prompt
        self.streamed = self.path.endswith("stream")
        usual = (
            "textGenerationConfig"
            if "inputText" in data
            else "max_gen_len"
            if "meta." in prompt.model
            else "max_tokens"
        )
        self._field = next((name for name in self.cap_fields if name in data), usual)
        cap = data.get(self._field)
        prompt.cap = own_cap(obj(cap).get("maxTokenCount", cap))
        if prompt.cap is None and self._field != "max_tokens":
            prompt.cap = 512  # the default of Llama and Titan, which a cap of ours must not raise
        prompt.choices = how_many(data.get("num_generations"), "num_generations")
        prompt.offers_tools = False  # there is no way to switch them off
        for image in data["images"] if isinstance(data.get("images"), list) else ():
            inputs.image(string(image))

    def results(self) -> Sequence[ToolResult]:
        return ()

    def changes(self, cap: int | None, say: str | None, tools_off: bool) -> Json:
        if cap is not None and self._field == "textGenerationConfig":
            return {self._field: obj(self.data.get(self._field)) | {"maxTokenCount": cap}}
        return {} if cap is None else {self._field: cap}

    def reader(self) -> StreamReader:
        return _TextReader(self.read)


class _TextReader(AwsEventReader):
    def __init__(self, read_whole: Callable[[bytes], Reply]) -> None:
        super().__init__(read_whole)
        self._cut, self._tokens = False, _metered({})

    def take(self, event: Json) -> None:
        piece = _text_reply(event)
        self._text.append(piece.text)
        self._cut |= piece.cut
        if _METRICS in event:
            self._tokens, self.done = _metered(event), True

    def gathered(self) -> Reply:
        return Reply(self._tokens, cut=self._cut, text="".join(self._text))


class _Embedding(Embedding):
    @staticmethod
    def reply_from(data: Json) -> Reply:
        return Reply(tokens(data.get("inputTextTokenCount"), 0))

    @staticmethod
    def claims(data: Json, path: str) -> bool:
        return (
            "embed" in bedrock_model(path)
            and ("texts" in data or "inputText" in data)
            and "inputImage" not in data
        )

    def model(self) -> str:
        return bedrock_model(self.path)
