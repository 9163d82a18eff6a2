"""Ollama's own API: chat, generate and embed."""

from collections.abc import Callable, Sequence

from loopbound.dialects.base import StreamReader
from loopbound.dialects.embeddings import Embedding
from loopbound.dialects.envelope import describe_ollama
from loopbound.dialects.frames import LineReader
from loopbound.dialects.gemini import numbered
from loopbound.dialects.inputs import Inputs
from loopbound.dialects.request import JsonRequest, with_turn
from loopbound.dialects.shapes import Json, count, obj, objects, string, tokens
from loopbound.values.prompt import AskedCall, Reply, ToolResult


def ollama_reply(data: Json) -> Reply:
    message = obj(data.get("message"))
    calls = [obj(call.get("function")) for call in objects(message.get("tool_calls"))]
    return Reply(
        # A prompt that was wholly in the server's cache has no count.
        tokens(data.get("prompt_eval_count") or 1, data.get("eval_count")),
        string(data.get("model")),
        cut=data.get("done_reason") == "length",
        text=string(message.get("content") or data.get("response")),
        calls=tuple(
            [AskedCall(string(call.get("name")), call.get("arguments"), id) for call, id in numbered(calls)]
        ),
    )


class Ollama(JsonRequest):
    api = "ollama"
    cap_fields = ("options",)
    reply_from = staticmethod(ollama_reply)

    @staticmethod
    def claims(data: Json, path: str) -> bool:
        """A request with no input only loads the model."""
        return "model" in data and bool(data.get("messages" if path.endswith("/chat") else "prompt"))

    def describe(self, inputs: Inputs) -> None:
        data = self.data
        describe_ollama(self.prompt)
        self.streamed = data.get("stream") is not False
        self.prompt.cap = count(obj(data.get("options")).get("num_predict")) or None
        for holder in [data, *objects(data.get("messages"))]:
            for image in holder["images"] if isinstance(holder.get("images"), list) else ():
                inputs.image(string(image))

    def results(self) -> Sequence[ToolResult]:
        """Results carry no id, so each is paired with the call in the same place."""
        found: list[Json] = []
        for message in reversed(objects(self.data.get("messages"))):
            if message.get("role") == "assistant":
                calls = ollama_reply({"message": message}).calls
                return [
                    ToolResult(call.id, each.get("content"))
                    for call, each in zip(calls, found[::-1], strict=False)
                ]
            if message.get("role") == "tool":
                found.append(message)
        return ()

    def changes(self, cap: int | None, say: str | None, tools_off: bool) -> Json:
        data, changes = self.data, dict[str, object]()
        if cap is not None:
            changes["options"] = obj(data.get("options")) | {"num_predict": cap}
        if say is not None and "messages" in data:
            changes["messages"] = with_turn(data["messages"], {"role": "user", "content": say})
        if tools_off:
            changes["tools"] = []
        return changes

    def reader(self) -> StreamReader:
        return _Reader(self.read)


class _Reader(LineReader):
    def __init__(self, read_whole: Callable[[bytes], Reply]) -> None:
        super().__init__(read_whole)
        self._calls: list[Json] = []
        self._last: Json = {}

    def take(self, event: Json) -> None:
        message = obj(event.get("message"))
        self._text.append(string(message.get("content") or event.get("response")))
        self._calls += objects(message.get("tool_calls"))
        self.saw(message.get("thinking") or event.get("thinking"))
        if event.get("done"):
            self._last, self.done = event, True

    def gathered(self) -> Reply:
        return ollama_reply(
            self._last | {"message": {"content": "".join(self._text), "tool_calls": self._calls}}
        )


class OllamaEmbedding(Embedding):
    @staticmethod
    def reply_from(data: Json) -> Reply:
        return Reply(tokens(data.get("prompt_eval_count"), 0))

    def describe(self, inputs: Inputs) -> None:
        super().describe(inputs)
        describe_ollama(self.prompt)
