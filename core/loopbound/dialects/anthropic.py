"""Anthropic Messages, also on Vertex AI and Bedrock."""

import re
from base64 import b64encode
from collections.abc import Callable, Sequence
from urllib.parse import unquote

from loopbound.dialects.base import StreamReader
from loopbound.dialects.bedrock import bedrock_counting
from loopbound.dialects.frames import AwsEventReader
from loopbound.dialects.inputs import Inputs
from loopbound.dialects.request import JsonRequest, own_cap, with_turn
from loopbound.dialects.shapes import (
    Json,
    count,
    dump,
    money,
    obj,
    objects,
    string,
    text_of,
    tokens,
    total,
)
from loopbound.dialects.sse import EventReader
from loopbound.values.prompt import IN_THE_US, AskedCall, OtherUsage, Reply, Tokens, ToolResult

_MODEL_IN_PATH = re.compile(r"/models/([^/]+):\w+$|/model/(.+)/invoke[-a-z]*$")
_BUILT_IN_CLIENT_TOOLS = ("bash_", "text_editor_", "computer_", "memory_", "browser_")
_BUILT_IN_PROMPT, _TOOLSET_PROMPT = 2_000, 10_000
_FREE_TOOLS = ("tool_search_", "web_fetch_", "mcp_toolset")
_MOST_ROUNDS = 10
"""The server pauses a turn after ten rounds of its own tools."""
_COUNTED = frozenset(
    {"model", "messages", "system", "tools", "tool_choice", "thinking", "mcp_servers"}
    | {"context_management", "output_config", "output_format", "anthropic_version", "anthropic_beta"}
)
_READ, _WRITE = "cache_read_input_tokens", "cache_creation_input_tokens"


def anthropic_reply(data: Json) -> Reply:
    usage, blocks = obj(data.get("usage")), objects(data.get("content"))
    return Reply(
        _tokens(usage),
        string(data.get("model")),
        _tier(usage) if usage.get("speed") or usage.get("inference_geo") else None,
        money(usage.get("cost")),
        data.get("stop_reason") == "max_tokens",
        text_of(blocks),
        tuple(
            [
                AskedCall(string(block.get("name")), block.get("input"), string(block.get("id")))
                for block in blocks
                if block.get("type") == "tool_use"
            ]
        ),
        _other_models(usage) if "iterations" in usage else (),
    )


def _tier(fields: Json) -> str:
    """Of a request or its usage. Speed and region have prices of their own, and `service_tier` has none."""
    return (string(fields.get("speed")) or "standard") + IN_THE_US * (fields.get("inference_geo") == "us")


def _other_models(usage: Json) -> tuple[OtherUsage, ...]:
    """The top-level figures leave out an advisor, and the attempts that were declined before a fallback."""
    parts = objects(usage["iterations"])
    answered = [part.get("model") for part in parts if part.get("type") == "fallback_message"]
    return tuple(
        OtherUsage(string(part.get("model")), used)
        for part in parts
        if part.get("type") == "advisor_message"
        or (answered and part.get("type") == "message" and part.get("model") != answered[-1])
        if (used := _tokens(part))
    )


def _tokens(usage: Json) -> Tokens | None:
    if usage.get("input_tokens") is None or usage.get("output_tokens") is None:
        return None
    # Compaction is billed, but left out of the top-level figures.
    parts = [usage, *(part for part in objects(usage.get("iterations")) if part.get("type") == "compaction")]
    fresh, output, read, write = (
        total(*[part.get(name) for part in parts])
        for name in ("input_tokens", "output_tokens", _READ, _WRITE)
    )
    if fresh is None or read is None or write is None:
        return None
    return tokens(
        fresh + read + write,
        output,
        read,
        write,
        cache_write_1h_tokens=obj(usage.get("cache_creation")).get("ephemeral_1h_input_tokens"),
        web_searches=obj(usage.get("server_tool_use")).get("web_search_requests"),
    )


class Messages(JsonRequest):
    api = "anthropic"
    cap_fields = ("max_tokens",)
    reply_from = staticmethod(anthropic_reply)

    @staticmethod
    def claims(data: Json, path: str) -> bool:
        if "anthropic_version" in data:
            return "messages" in data and "count-tokens" not in path
        return "model" in data and "messages" in data and path.endswith("/messages")

    def model(self) -> str:
        found = _MODEL_IN_PATH.search(self.path)
        return unquote(found[1] or found[2]) if found else super().model()

    def describe(self, inputs: Inputs) -> None:
        data, prompt = self.data, self.prompt
        self._framed = self.path.endswith("/invoke-with-response-stream")
        self.streamed = self.streamed or self._framed
        prompt.cap = own_cap(data.get("max_tokens"))
        prompt.tier = _tier(data)
        self.note_thinking("thinking", "budget_tokens")
        if data.get("output_format") or obj(data.get("output_config")).get("format"):
            inputs.output_schema()
        inputs.cache_marks()
        inputs.blocks(data.get("messages"))
        if data.get("tools") or data.get("mcp_servers"):
            self._describe_tools(inputs)
        if data.get("container"):
            inputs.hosted_tool()
        if data.get("thread") or obj(data.get("resumption")).get("token"):
            inputs.server_history()
            prompt.repeatable = False
        edits = objects(obj(data.get("context_management")).get("edits"))
        if data.get("compaction") or any(string(edit.get("type")).startswith("compact") for edit in edits):
            inputs.unbounded("it lets the server compact its history")
        if data.get("fallbacks"):
            prompt.unbounded = "it lets the server fall back to another model"

    def _describe_tools(self, inputs: Inputs) -> None:
        uses, searches = _MOST_ROUNDS * bool(self.data.get("mcp_servers")), 0
        for tool in objects(self.data.get("tools")):
            kind = string(tool.get("type"))
            if kind in ("", "custom"):
                continue
            most = count(tool.get("max_uses"))
            if kind.startswith(_BUILT_IN_CLIENT_TOOLS):
                self.prompt.extra_input += _TOOLSET_PROMPT if "toolset" in kind else _BUILT_IN_PROMPT
            elif kind.startswith(_FREE_TOOLS):
                uses += most or _MOST_ROUNDS
            elif kind.startswith("web_search_") and most:  # one round can hold any number of searches
                uses, searches = uses + most, searches + most
            else:
                inputs.hosted_tool()
        if uses:
            inputs.hosted_tool(min(uses, _MOST_ROUNDS), searches)

    def results(self) -> Sequence[ToolResult]:
        found: list[ToolResult] = []
        history = self.data["messages"]
        for message in map(obj, reversed(history) if isinstance(history, list) else ()):
            if message.get("role") == "assistant":
                break
            found += [
                ToolResult(
                    string(block.get("tool_use_id")), block.get("content"), bool(block.get("is_error"))
                )
                for block in reversed(objects(message.get("content")))
                if block.get("type") == "tool_result"
            ]
        return found[::-1]

    def changes(self, cap: int | None, say: str | None, tools_off: bool) -> Json:
        changes: Json = {} if cap is None else {"max_tokens": cap}
        if say is not None:
            changes["messages"] = with_turn(self.data["messages"], {"role": "user", "content": say})
        if tools_off:
            changes["tool_choice"] = {"type": "none"}
        return changes

    def counting(self) -> tuple[str, bytes] | None:
        path, counted = self.path, self.only(_COUNTED)
        if self.prompt.continues:
            return None
        if path.endswith("/messages"):
            return path + "/count_tokens", dump(counted)
        if path.endswith("Predict"):  # Vertex AI
            return f"{path.rpartition('/')[0]}/count-tokens:rawPredict", dump(
                counted | {"model": self.model()}
            )
        body = b64encode(dump(counted | {"max_tokens": self.prompt.cap})).decode()
        return bedrock_counting(path, {"invokeModel": {"body": body}})

    def reader(self) -> StreamReader:
        return (_BedrockReader if self._framed else _Reader)(self.read)


class _Reader(EventReader):
    ending = b"message_stop"

    def __init__(self, read_whole: Callable[[bytes], Reply]) -> None:
        super().__init__(read_whole)
        self._message: Json = {}
        self._usage: Json = {}
        self._usage_is_final = False
        self._calls: dict[int | None, tuple[Json, list[str]]] = {}

    def take(self, event: Json) -> None:
        kind, delta = event.get("type"), obj(event.get("delta"))
        if kind == "content_block_delta":
            if "text" in delta:
                self._text.append(string(delta["text"]))
            elif call := self._calls.get(count(event.get("index"))):
                self.add_arguments(call[1], delta.get("partial_json"))
            else:
                self.saw(delta.get("thinking") or delta.get("partial_json"))
        elif kind == "content_block_start":
            block = obj(event.get("content_block"))
            self._text.append(string(block.get("text")))
            if block.get("type") == "tool_use":
                self._calls[count(event.get("index"))] = (block, [])
        elif kind == "message_start":
            self._message = obj(event.get("message"))
            self._usage = obj(self._message.get("usage"))
        elif kind == "message_delta":
            self._message |= delta
            usage = {name: value for name, value in obj(event.get("usage")).items() if value is not None}
            self._usage |= usage
            self._usage_is_final |= "output_tokens" in usage
        elif kind == "message_stop":
            self.done = True

    def gathered(self) -> Reply:
        calls = [
            block | {"input": "".join(parts) or block.get("input")} for block, parts in self._calls.values()
        ]
        content = [{"text": "".join(self._text)}, *calls]
        usage = {"output_tokens": 0} | self._usage
        reply = anthropic_reply(self._message | {"usage": usage, "content": content})
        if not self._usage_is_final:
            reply.seen, reply.tokens, reply.usd = reply.tokens, None, None
        return reply


class _BedrockReader(AwsEventReader, _Reader):
    """The same events, in AWS's binary messages."""
