"""OpenAI Chat Completions, also on Azure and on compatible servers."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import ClassVar

from loopbound.dialects.base import StreamReader
from loopbound.dialects.chat_count import (
    FOR_EACH_MESSAGE,
    OPENAI_MODEL,
    allowed_for_linked_images,
    as_responses_input,
)
from loopbound.dialects.chat_stream import ChatReader, UsageRemover, chat_reply
from loopbound.dialects.inputs import Inputs
from loopbound.dialects.openai_usage import describe_model, describe_reasoning
from loopbound.dialects.request import DROP, JsonRequest, how_many, own_cap, with_turn
from loopbound.dialects.shapes import Json, dump, obj, objects, string
from loopbound.values.prompt import ToolResult

_NEW, _OLD = "max_completion_tokens", "max_tokens"
_CAPS = (_NEW, _OLD, "n_predict")
_OPENAI_HOST = re.compile(r"(^|\.)(api\.openai\.com|azure\.(com|us|cn)|azure-api\.net)$")
_REJECTS_OLD = re.compile(r"(^|[/:.])(o\d\b|gpt-([5-9]|chat)|codex)")
_OTHER_MAKER = re.compile(r"deepseek|llama|stral|phi-|grok|qwen|kimi|cohere")
_HEEDS_NEW = re.compile(r"gpt-\d|claude|gemini")
# At Alibaba and ByteDance the old field caps only the answer, and the new one the thinking too.
_DASHSCOPE = ".aliyuncs.com"
_OLD_MAY_BE_WEAKER = re.compile(r"qwen|qwq|doubao", re.IGNORECASE)
_RARE = frozenset(
    {"n", "best_of", "functions", "thinking", "reasoning", "thinking_budget", "response_format"}
    | {"web_search_options", "data_sources", "plugins", "models", "fallbacks"}
)


@lru_cache(256)
def _cap_field(host: str, model: str, deployment: bool) -> str:
    """OpenAI's reasoning models reject the old field, and several other servers ignore the new one."""
    name = model.lower()
    at_openai = deployment or _OPENAI_HOST.search(host)
    return _NEW if _REJECTS_OLD.search(name) or (at_openai and not _OTHER_MAKER.search(name)) else _OLD


class Chat(JsonRequest):
    api = "chat"
    reply_from = staticmethod(chat_reply)
    cap_fields: ClassVar[tuple[str, ...]] = (_NEW, _OLD)

    @staticmethod
    def owns(path: str) -> bool:
        return True

    @staticmethod
    def claims(data: Json, path: str) -> bool:
        return "messages" in data or "model" in data

    def cap_field(self) -> str:
        return _cap_field(self.prompt.host, self.prompt.model, "/deployments/" in self.path)

    def describe(self, inputs: Inputs) -> None:
        data = self.data
        if not data.keys().isdisjoint(_RARE):
            self._describe_options(inputs)
        self._caps: dict[str, int | None] = {}
        for name in _CAPS:
            if data.get(name) is not None:
                self._caps[name] = own_cap(data[name])
        if self._caps:
            self._describe_cap()
        describe_model(inputs)
        inputs.blocks(data.get("messages"))
        if tools := data.get("tools"):
            for tool in objects(tools):
                if tool.get("type") not in ("function", "custom", None):
                    inputs.hosted_tool()

    def _describe_options(self, inputs: Inputs) -> None:
        data, prompt = self.data, self.prompt
        prompt.choices = max(how_many(data.get("n"), "n"), how_many(data.get("best_of"), "best_of"))
        prompt.offers_tools = prompt.offers_tools or bool(data.get("functions"))
        if data.get("response_format"):
            inputs.output_schema()
        if "reasoning" in data:
            describe_reasoning(self, inputs)
        elif "thinking_budget" in data:
            self.note_thinking("thinking_budget", within_cap=False)
        if not prompt.thinking:
            self.note_thinking("thinking", "budget_tokens")
        if data.get("web_search_options") is not None or data.get("data_sources") or data.get("plugins"):
            inputs.hosted_tool()
        if data.get("models") or data.get("fallbacks"):
            prompt.unbounded = "it lets the server fall back to another model"

    def _describe_cap(self) -> None:
        prompt, caps = self.prompt, self._caps
        if None in caps.values():
            return
        prompt.cap = max(filter(None, caps.values()))
        if _OLD not in caps:
            prompt.cap_ignored = self.cap_field() == _OLD and not _HEEDS_NEW.search(prompt.model)
        elif _NEW not in caps and prompt.host.endswith(_DASHSCOPE):
            is_limited = prompt.thinking or self.data.get("enable_thinking") is False
            prompt.cap = prompt.cap + prompt.thinking if is_limited else None

    def results(self) -> Sequence[ToolResult]:
        found = []
        history = self.data.get("messages")
        for message in reversed(history) if isinstance(history, list) else ():
            role = message.get("role") if isinstance(message, dict) else None
            if role == "assistant":
                break
            if role in ("tool", "function"):
                call = message.get("tool_call_id") or message.get("name")
                found.append(ToolResult(string(call), message.get("content")))
        return found[::-1]

    def changes(self, cap: int | None, say: str | None, tools_off: bool) -> Json:
        data = self.data
        changes = {} if cap is None else self._capped(cap)
        if say is not None and "messages" in data:
            changes["messages"] = with_turn(data["messages"], {"role": "user", "content": say})
        if tools_off:
            changes["tool_choice" if data.get("tools") else "function_call"] = "none"
        # Mistral rejects the option, and reports usage without it.
        if self.streamed and "stream_options" not in self.without and self.prompt.host != "api.mistral.ai":
            changes["stream_options"] = obj(data.get("stream_options")) | {"include_usage": True}
        return changes

    def _capped(self, cap: int) -> Json:
        """No cap of the caller's is raised, or replaced by a field that may bound less."""
        prompt = self.prompt
        changes: Json = {name: min(own or cap, cap) for name, own in self._caps.items()}
        if prompt.host.endswith(_DASHSCOPE):
            return dict.fromkeys(self.cap_fields, cap) | changes
        if _OLD in changes or (_NEW in changes and not prompt.cap_ignored):
            return changes
        field = next(
            (name for name in (self.cap_field(), *self.cap_fields) if name not in self.without), None
        )
        if field is None or field in changes:
            return changes
        if _NEW in changes and _OLD_MAY_BE_WEAKER.search(prompt.model):
            return changes | {_OLD: changes[_NEW]}
        # Some servers reject the two fields together.
        return changes | {_NEW: DROP, _OLD: DROP, field: changes.get(_NEW, cap)}

    def counting(self) -> tuple[str, bytes] | None:
        base, is_chat, _ = self.path.rpartition("/chat/completions")
        if not (is_chat and OPENAI_MODEL.match(self.prompt.model)) or "/deployments/" in base:
            return None
        if any(message.get("audio") for message in objects(self.data.get("messages"))):  # kept by the server
            return None
        counted = {"model": self.prompt.model, "input": as_responses_input(self.data)}
        return base + "/responses/input_tokens", dump(counted)

    def read_count(self, content: bytes) -> int | None:
        framing = FOR_EACH_MESSAGE * len(objects(self.data.get("messages")))
        counted = super().read_count(content)
        unseen = self.prompt.extra_input - allowed_for_linked_images(self.data, self.prompt.model)
        return counted and counted + framing + unseen

    def reader(self) -> StreamReader:
        return (UsageRemover if "stream_options" in self.added and not self.shows_usage else ChatReader)(
            self.read
        )


class Completion(Chat):
    """The older /completions, which takes one prompt or several, as text or as token ids."""

    api = "completions"
    cap_fields = (_OLD,)

    @staticmethod
    def owns(path: str) -> bool:
        return False

    @staticmethod
    def claims(data: Json, path: str) -> bool:
        return "prompt" in data and ("model" in data or "/deployments/" in path or "/v1/completions" in path)

    def cap_field(self) -> str:
        return _OLD

    def describe(self, inputs: Inputs) -> None:
        super().describe(inputs)
        prompt, prompts = self.prompt, self.data["prompt"]
        if isinstance(prompts, list) and prompts and not isinstance(prompts[0], int):
            prompt.choices *= len(prompts)
        if _OLD not in self.data and _OPENAI_HOST.search(prompt.host):
            prompt.cap = 16  # the API's default, which a cap of ours must not raise
