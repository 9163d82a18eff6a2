"""Bedrock's Converse and ConverseStream. Amazon's Nova takes the same body through InvokeModel."""

from collections.abc import Callable, Sequence

from loopbound.dialects.base import StreamReader
from loopbound.dialects.bedrock import bedrock_counting, bedrock_model
from loopbound.dialects.envelope import GUARDRAIL
from loopbound.dialects.frames import AwsEventReader
from loopbound.dialects.inputs import Inputs
from loopbound.dialects.request import DROP, JsonRequest, own_cap
from loopbound.dialects.shapes import Json, count, dump, obj, objects, string, text_of, tokens, total
from loopbound.values.prompt import AskedCall, Reply, Tokens, ToolResult

_COUNTED = frozenset({"messages", "system", "toolConfig", "additionalModelRequestFields"})
_EXTRA = "additionalModelRequestFields"


def converse_reply(data: Json) -> Reply:
    blocks = objects(obj(obj(data.get("output")).get("message")).get("content"))
    uses = [
        use for block in blocks if (use := obj(block.get("toolUse"))) and use.get("type") != "server_tool_use"
    ]
    return Reply(
        _tokens(obj(data.get("usage"))),
        string(obj(obj(data.get("trace")).get("promptRouter")).get("invokedModelId")),
        _tier(data),
        cut=data.get("stopReason") == "max_tokens",
        text=text_of(blocks),
        calls=tuple(
            [
                AskedCall(string(use.get("name")), use.get("input"), string(use.get("toolUseId")))
                for use in uses
            ]
        ),
    )


def _tier(data: Json) -> str | None:
    if obj(data.get("performanceConfig")).get("latency") == "optimized":
        return "optimized"
    return string(obj(data.get("serviceTier")).get("type")) or None


def _tokens(usage: Json) -> Tokens | None:
    read, write = (
        usage.get(f"cache{kind}InputTokens", usage.get(f"cache{kind}InputTokenCount"))
        for kind in ("Read", "Write")
    )
    hour = [each.get("inputTokens") for each in objects(usage.get("cacheDetails")) if each.get("ttl") == "1h"]
    taken = total(usage.get("inputTokens", -1), read, write)
    return tokens(taken, usage.get("outputTokens"), read, write, cache_write_1h_tokens=total(*hour))


class Converse(JsonRequest):
    api = "converse"
    cap_fields = ("inferenceConfig",)
    reply_from = staticmethod(converse_reply)

    @staticmethod
    def owns(path: str) -> bool:
        return "/model/" in path

    @staticmethod
    def claims(data: Json, path: str) -> bool:
        return "/model/" in path

    def model(self) -> str:
        return bedrock_model(self.path)

    def describe(self, inputs: Inputs) -> None:
        data, prompt = self.data, self.prompt
        self.streamed = self.path.endswith("stream")
        config, tools = obj(data.get("inferenceConfig")), objects(obj(data.get("toolConfig")).get("tools"))
        self._cap_name = "max_new_tokens" if "max_new_tokens" in config else "maxTokens"
        prompt.cap = own_cap(config.get(self._cap_name))
        prompt.offers_tools, prompt.tier = bool(tools), _tier(data)
        self.note_thinking(_EXTRA, "thinking", "budget_tokens")
        for blocks in (
            tools,
            data.get("system"),
            *[each.get("content") for each in objects(data.get("messages"))],
        ):
            _describe_blocks(inputs, blocks)
        if obj(data.get("outputConfig")).get("textFormat"):
            inputs.output_schema()
        if ":prompt/" in prompt.model:
            inputs.hidden("it uses a stored prompt")
            prompt.signed = prompt.rejects_cap = True  # Bedrock takes no inferenceConfig beside one
        # Through InvokeModel, Nova has this among its inference settings.
        reasoning = obj(data.get(_EXTRA)).get("reasoningConfig") or (data | config).get("reasoningConfig")
        if obj(reasoning).get("maxReasoningEffort") == "high":
            prompt.rejects_cap = True
        if data.get("guardrailConfig"):
            prompt.repeatable, prompt.unbounded = False, GUARDRAIL

    def results(self) -> Sequence[ToolResult]:
        found: list[Json] = []
        for message in reversed(objects(self.data.get("messages"))):
            if message.get("role") == "assistant":
                break
            found[:0] = [
                obj(block["toolResult"]) for block in objects(message.get("content")) if "toolResult" in block
            ]
        return [
            ToolResult(string(each.get("toolUseId")), each.get("content"), each.get("status") == "error")
            for each in found
        ]

    def changes(self, cap: int | None, say: str | None, tools_off: bool) -> Json:
        changes: Json = {}
        if cap is not None:
            changes["inferenceConfig"] = obj(self.data.get("inferenceConfig")) | {self._cap_name: cap}
        messages = objects(self.data.get("messages"))
        if tools_off:  # no tool choice means "none", and a history of tool calls needs its tools
            messages = [message | {"content": _as_text(message.get("content"))} for message in messages]
            changes |= {"toolConfig": DROP, "messages": messages}
        if say is not None:
            changes["messages"] = _saying(
                messages, {"text": say}, beside_results="anthropic." in self.prompt.model
            )
        return changes

    def counting(self) -> tuple[str, bytes] | None:
        return bedrock_counting(self.path, {"converse": self.only(_COUNTED)})

    def reader(self) -> StreamReader:
        return _Reader(self.read)


def _describe_blocks(inputs: Inputs, blocks: object) -> None:
    media = {"image": inputs.image, "audio": inputs.audio, "document": inputs.file, "video": inputs.file}
    for block in objects(blocks):
        for kind, value in block.items():
            if obj(obj(value).get("citations")).get("enabled"):
                inputs.citations()
            if kind in media:
                source = obj(obj(value).get("source"))
                if "text" not in source and "content" not in source:
                    media[kind](string(source.get("bytes")))
            elif kind == "toolResult":
                _describe_blocks(inputs, obj(value).get("content"))
            elif kind == "systemTool":
                inputs.hosted_tool()
            elif kind == "cachePoint":
                inputs.prompt.writes_cache = True
                inputs.prompt.long_cache |= obj(value).get("ttl", "5m") != "5m"


def _as_text(blocks: object) -> list[Json]:
    """A message's blocks with its tool calls and results told as text."""
    told: list[Json] = []
    for block in objects(blocks):
        if use := obj(block.get("toolUse")):
            told.append({"text": f"Called {use.get('name')} with {dump(use.get('input')).decode()}"})
        elif result := obj(block.get("toolResult")):
            told.append({"text": "The result:"})
            told += [
                {"text": dump(part["json"]).decode()} if "json" in part else part
                for part in objects(result.get("content"))
                if part.get("text") != ""
            ]
        else:
            told.append(block)
    return told


def _saying(messages: list[Json], text: Json, *, beside_results: bool) -> list[Json]:
    """Roles must alternate, and most models take no text in a turn of tool results, except inside one."""
    if not messages or messages[-1].get("role") != "user":
        return [*messages, {"role": "user", "content": [text]}]
    blocks = objects(messages[-1].get("content"))
    if not beside_results and blocks and (result := obj(blocks[-1].get("toolResult"))):
        text = {"toolResult": result | {"content": [*objects(result.get("content")), text]}}
        blocks.pop()
    return [*messages[:-1], messages[-1] | {"content": [*blocks, text]}]


class _Reader(AwsEventReader):
    def __init__(self, read_whole: Callable[[bytes], Reply]) -> None:
        super().__init__(read_whole)
        self._calls: dict[int | None, tuple[Json, list[str]]] = {}
        self._facts: Json = {}

    def take(self, event: Json) -> None:
        if block := obj(event.get("contentBlockDelta")):
            delta = obj(block.get("delta"))
            self._text.append(string(delta.get("text")))
            self.saw(obj(delta.get("reasoningContent")).get("text"))
            if call := self._calls.get(count(block.get("contentBlockIndex"))):
                self.add_arguments(call[1], obj(delta.get("toolUse")).get("input"))
        elif block := obj(event.get("contentBlockStart")):
            if use := obj(obj(block.get("start")).get("toolUse")):
                self._calls[count(block.get("contentBlockIndex"))] = (use, [])
        else:
            self._facts |= obj(event.get("messageStop")) | obj(event.get("metadata"))
            self.done = "usage" in self._facts and "stopReason" in self._facts

    def gathered(self) -> Reply:
        calls: list[Json] = [
            {"toolUse": use | {"input": "".join(parts) or {}}} for use, parts in self._calls.values()
        ]
        content = [{"text": "".join(self._text)}, *calls]
        return converse_reply(self._facts | {"output": {"message": {"content": content}}})
