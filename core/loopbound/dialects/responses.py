"""OpenAI's Responses API, and its billed relatives that take no output cap."""

import re
from collections.abc import Callable, Sequence
from itertools import groupby
from operator import itemgetter

from loopbound.dialects.base import StreamReader
from loopbound.dialects.image_tool import image_usage
from loopbound.dialects.inputs import Inputs
from loopbound.dialects.openai_usage import describe_model, describe_reasoning, usage_cost, usage_tokens
from loopbound.dialects.request import JsonRequest, own_cap, with_turn
from loopbound.dialects.shapes import Json, count, dump, obj, objects, parse, string, text_of
from loopbound.dialects.sse import EventReader
from loopbound.values.prompt import AskedCall, Reply, ToolResult

_CLIENT_TOOLS = ("function", "custom", "namespace")
_BUILT_IN_CLIENT_TOOLS = ("computer", "computer_use_preview", "local_shell", "apply_patch")
_BUILT_IN_PROMPT = 2_000
_SEARCH_TOOLS, _FREE_TOOLS = ("web_search", "file_search"), ("mcp", "tool_search")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_COUNTED = frozenset(
    {"model", "input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "reasoning", "text"}
    | {"conversation", "previous_response_id", "truncation", "personality"}
)
_DELTA = re.compile(rb'response\.(\w++)\.delta["\n].{0,400}?"delta": ?"([^"\\]*+(?:\\.[^"\\]*+)*+)"')


def responses_reply(data: Json) -> Reply:
    usage, output = obj(data.get("usage")), objects(data.get("output"))
    kinds = [item.get("type") for item in output]
    reply = Reply(
        model=string(data.get("model")),
        tier=string(data.get("service_tier")) or None,
        cut=obj(data.get("incomplete_details")).get("reason") == "max_output_tokens",
        text="".join([text_of(item.get("content")) for item in output if item.get("type") == "message"]),
        calls=tuple([_asked(item) for item in output if _is_call(item)]),
        id=string(data.get("id")),
        pending=data.get("status") in ("queued", "in_progress"),
    )
    if "reasoning" in kinds:
        reply.kept_items = tuple(
            [string(item.get("id")) for item in output if item.get("type") == "reasoning"]
        )
    if not reply.pending:
        reply.usd = usage_cost(usage)
        reply.tokens = usage_tokens(
            usage,
            "input_tokens",
            "output_tokens",
            web_searches=kinds.count("web_search_call"),
            storage_searches=kinds.count("file_search_call"),
        )
        if "image_generation_call" in kinds:
            reply.media = True
            reply.others = image_usage(data)
    return reply


def _is_call(item: Json) -> bool:
    return "call_id" in item and string(item.get("type")).endswith("_call")


def _asked(item: Json) -> AskedCall:
    fields = ("arguments", "input", "action", "actions", "operation")
    arguments = next((item[name] for name in fields if item.get(name) is not None), None)
    return AskedCall(string(item.get("name") or item["type"]), arguments, string(item["call_id"]))


class Responses(JsonRequest):
    api = "responses"
    cap_fields = ("max_output_tokens",)
    reply_from = staticmethod(responses_reply)

    @staticmethod
    def claims(data: Json, path: str) -> bool:
        if "model" in data:
            return not data.keys().isdisjoint(
                ("input", "instructions", "prompt", "previous_response_id", "conversation")
            )
        return "id" in obj(data.get("prompt")) or ("input" in data and path.endswith("/v1/responses"))

    def describe(self, inputs: Inputs) -> None:
        data, prompt = self.data, self.prompt
        prompt.cap = own_cap(data.get("max_output_tokens"))
        prompt.repeatable = not data.get("conversation")
        if "reasoning" in data:
            describe_reasoning(self, inputs)
        if "text" in data and obj(obj(data["text"]).get("format")).get("schema"):
            inputs.output_schema()
        describe_model(inputs)
        if data.get("previous_response_id") or data.get("conversation"):
            inputs.server_history(data.get("previous_response_id"))
        if data.get("prompt"):
            inputs.unbounded("it uses a stored prompt, which may have hosted tools")
        if data.get("context_management"):
            inputs.unbounded("it lets the server compact its history")
        if obj(data.get("multi_agent")).get("enabled"):
            prompt.repeatable = False
            inputs.unbounded("it runs a team of agents on the server")
        if data.get("background"):
            prompt.repeatable = False
        if data.get("tools"):
            self._describe_tools(inputs)
        inputs.blocks(data.get("input"))

    def _describe_tools(self, inputs: Inputs) -> None:
        hosted = []
        for tool in objects(self.data["tools"]):
            kind = string(tool.get("type"))
            local = obj(tool.get("environment")).get("type", "local") == "local"
            if (
                kind in _BUILT_IN_CLIENT_TOOLS
                or (kind == "shell" and local)
                or tool.get("execution") == "client"
            ):
                self.prompt.extra_input += _BUILT_IN_PROMPT
            elif kind not in _CLIENT_TOOLS:
                hosted.append(kind)
        if not hosted:
            return
        uses = count(self.data.get("max_tool_calls"))
        if uses is not None and all(kind.startswith(_SEARCH_TOOLS + _FREE_TOOLS) for kind in hosted):
            inputs.hosted_tool(uses, uses * any(kind.startswith(_SEARCH_TOOLS) for kind in hosted))
        else:
            inputs.hosted_tool()

    def results(self) -> Sequence[ToolResult]:
        found = []
        history = self.data.get("input")
        for item in map(obj, reversed(history) if isinstance(history, list) else ()):
            if string(item.get("type")).endswith("_call_output"):
                failed = item.get("status") == "failed"
                found.append(ToolResult(string(item.get("call_id")), item.get("output"), failed))
            elif item.get("role") == "assistant" or _is_call(item):
                break
        return found[::-1]

    def changes(self, cap: int | None, say: str | None, tools_off: bool) -> Json:
        changes: Json = {}
        if cap is not None:
            changes["max_output_tokens"] = cap
        if say is not None:
            history = self.data.get("input")
            if isinstance(history, str):
                history = [{"role": "user", "content": history}]
            changes["input"] = with_turn(history, {"role": "user", "content": say})
        if tools_off:
            changes["tool_choice"] = "none"
        return changes

    def counting(self) -> tuple[str, bytes] | None:
        if not self.path.endswith("/responses") or self.data.get("prompt"):  # it takes no stored prompt
            return None
        return self.path + "/input_tokens", dump(self.only(_COUNTED))

    def reader(self) -> StreamReader:
        return ResponsesReader(self.read)


class Uncapped(Responses):
    """/responses/compact and /decisions: billed in tokens, with no field for a cap."""

    @staticmethod
    def claims(data: Json, path: str) -> bool:
        return "model" in data and ("questions" in data or "/responses/" in path)

    def describe(self, inputs: Inputs) -> None:
        super().describe(inputs)
        self.prompt.signed = True
        self.prompt.offers_tools = False
        self.prompt.unbounded = "its endpoint takes no output cap"


class ResponsesReader(EventReader):
    """The last event repeats the whole response. What comes before matters only if that never arrives."""

    ending = b'"response"'

    def __init__(self, read_whole: Callable[[bytes], Reply]) -> None:
        super().__init__(read_whole)
        self._response: Json = {}
        self._calls: dict[str, AskedCall] = {}

    def read_events(self, events: bytes) -> None:
        for kind, deltas in groupby(_DELTA.findall(events), itemgetter(0)):
            self._any_event = True
            text = string(parse(b'"%b"' % b"".join(map(itemgetter(1), deltas))))
            if kind == b"output_text":
                self._text.append(text)
            else:
                self.saw(text, is_prose=kind != b"audio")
        if b'"response"' in events or b'"call_id"' in events:
            wanted = [e for e in events.split(b"\n\n") if b'"response"' in e or b'"call_id"' in e]
            super().read_events(b"\n\n".join(wanted))

    def take(self, event: Json) -> None:
        if self.done:
            return
        if _is_call(item := obj(event.get("item"))):
            call = _asked(item)
            self._calls[call.id] = call
        self._response = obj(event.get("response")) or self._response
        self.done = event.get("type") in _LAST_EVENTS

    def gathered(self) -> Reply:
        reply = responses_reply(self._response)
        if not self.done:
            reply.tokens = reply.usd = None
            reply.pending = bool(self._response.get("background"))
            reply.text = "".join(self._text)
            reply.calls = tuple(self._calls.values())
        return reply

    def measured(self) -> Reply:
        reply = self.gathered()
        reply.seen_bytes = self._other_bytes + len(reply.text.encode())  # calls were counted by their deltas
        return reply
