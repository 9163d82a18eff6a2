"""Cohere's chat, in both versions, and its embeddings. Usage is what it bills, not all that it processed."""

from collections.abc import Callable, Sequence

from loopbound.dialects.base import StreamReader
from loopbound.dialects.chat import Chat
from loopbound.dialects.chat_stream import asked_call
from loopbound.dialects.embeddings import Embedding
from loopbound.dialects.frames import LineReader
from loopbound.dialects.inputs import Inputs
from loopbound.dialects.request import JsonRequest, own_cap, with_turn
from loopbound.dialects.shapes import Json, count, obj, objects, string, text_of, tokens
from loopbound.dialects.sse import EventReader
from loopbound.values.prompt import AskedCall, Reply, ToolResult


def _billed(data: Json) -> Json:
    return obj(obj(data.get("usage") or data.get("meta")).get("billed_units"))


def cohere_reply(data: Json) -> Reply:
    message, billed = obj(data.get("message")), _billed(data)
    calls = [asked_call(call) for call in objects(message.get("tool_calls"))]
    calls += [
        AskedCall(string(call.get("name")), call.get("parameters"))
        for call in objects(data.get("tool_calls"))
    ]
    return Reply(
        tokens(billed.get("input_tokens"), billed.get("output_tokens")),
        cut=data.get("finish_reason") == "MAX_TOKENS",
        text=text_of(message.get("content") or data.get("text")),
        calls=tuple(calls),
    )


class Cohere(Chat):
    """Version 2, whose history is that of Chat Completions."""

    api = "cohere"
    cap_fields = ("max_tokens",)
    reply_from = staticmethod(cohere_reply)

    @staticmethod
    def owns(path: str) -> bool:
        return False

    @staticmethod
    def claims(data: Json, path: str) -> bool:
        return "model" in data and "messages" in data

    def describe(self, inputs: Inputs) -> None:
        self.prompt.cap = own_cap(self.data.get("max_tokens"))
        self.note_thinking("thinking", "token_budget", within_cap=False)
        inputs.blocks(self.data["messages"])

    def changes(self, cap: int | None, say: str | None, tools_off: bool) -> Json:
        changes: Json = {} if cap is None else {"max_tokens": cap}
        if say is not None:
            changes["messages"] = with_turn(self.data["messages"], {"role": "user", "content": say})
        if tools_off:
            changes["tool_choice"] = "NONE"
        return changes

    def reader(self) -> StreamReader:
        return _Reader(self.read)


class _Reader(EventReader):
    ending = b"message-end"

    def __init__(self, read_whole: Callable[[bytes], Reply]) -> None:
        super().__init__(read_whole)
        self._calls: dict[int | None, tuple[AskedCall, list[str]]] = {}
        self._ending_facts: Json = {}

    def take(self, event: Json) -> None:
        delta = obj(event.get("delta"))
        message = obj(delta.get("message"))
        content = obj(message.get("content"))
        self._text.append(string(content.get("text")))
        self.saw(content.get("thinking") or message.get("tool_plan"))
        if call := obj(message.get("tool_calls")):
            piece = asked_call(call)
            _, parts = self._calls.setdefault(count(event.get("index")), (piece, []))
            self.add_arguments(parts, piece.arguments)
        if event.get("type") == "message-end":
            self._ending_facts, self.done = delta, True

    def gathered(self) -> Reply:
        reply = cohere_reply(self._ending_facts | {"text": "".join(self._text)})
        reply.calls = tuple([call._replace(arguments="".join(parts)) for call, parts in self._calls.values()])
        return reply


class CohereV1(JsonRequest):
    api = "cohere"
    cap_fields = ("max_tokens",)
    reply_from = staticmethod(cohere_reply)

    @staticmethod
    def claims(data: Json, path: str) -> bool:
        return "message" in data and string(data.get("model")).startswith(("command", "c4ai"))

    def describe(self, inputs: Inputs) -> None:
        self.prompt.cap = own_cap(self.data.get("max_tokens"))
        self.prompt.offers_tools = False  # there is no way to switch them off
        if self.data.get("conversation_id"):
            inputs.server_history()
            self.prompt.repeatable = False
        if self.data.get("connectors"):
            inputs.hosted_tool()

    def results(self) -> Sequence[ToolResult]:
        return ()

    def changes(self, cap: int | None, say: str | None, tools_off: bool) -> Json:
        return {} if cap is None else {"max_tokens": cap}

    def reader(self) -> StreamReader:
        return _V1Reader(self.read)


class _V1Reader(LineReader):
    _whole: Json = {}

    def take(self, event: Json) -> None:
        if event.get("event_type") == "stream-end":
            self._whole, self.done = obj(event.get("response")), True
        else:
            self.saw(event.get("text"))

    def gathered(self) -> Reply:
        return cohere_reply(self._whole)


class CohereEmbedding(Embedding):
    @staticmethod
    def reply_from(data: Json) -> Reply:
        return Reply(tokens(_billed(data).get("input_tokens"), 0))

    @staticmethod
    def claims(data: Json, path: str) -> bool:
        return "model" in data and "texts" in data
