"""OpenAI Chat Completions, also on Azure and on compatible servers."""

import re
from collections.abc import Sequence
from functools import lru_cache

from loopbound.dialects.base import StreamReader
from loopbound.dialects.chat_stream import ChatReader, UsageRemover, chat_reply
from loopbound.dialects.inputs import Inputs
from loopbound.dialects.openai_usage import describe_model
from loopbound.dialects.request import DROP, JsonRequest, how_many, own_cap, with_turn
from loopbound.dialects.shapes import Json, obj, objects, string
from loopbound.values.exchange import ToolResult

_NEW, _OLD = "max_completion_tokens", "max_tokens"
_CAPS = (_NEW, _OLD, "n_predict")
_OPENAI_HOST = re.compile(r"(^|\.)(api\.openai\.com|azure\.(com|us|cn)|azure-api\.net)$")
_REJECTS_OLD = re.compile(r"(^|[/:.])(o\d\b|gpt-([5-9]|chat)|codex)")
_OTHER_MAKER = re.compile(r"deepseek|llama|stral|phi-|grok|qwen|kimi|cohere")
_HEEDS_NEW = re.compile(r"gpt-\d|claude|gemini")


@lru_cache(256)
def _cap_field(host: str, model: str, deployment: bool) -> str:
    """OpenAI's reasoning models reject the old field, and several other servers ignore the new one."""
    name = model.lower()
    at_openai = deployment or _OPENAI_HOST.search(host)
    return _NEW if _REJECTS_OLD.search(name) or (at_openai and not _OTHER_MAKER.search(name)) else _OLD


class Chat(JsonRequest):
    api = "chat"
    reply_from = staticmethod(chat_reply)
    _added_usage = False

    @staticmethod
    def owns(path: str) -> bool:
        return True

    @staticmethod
    def claims(data: Json, path: str) -> bool:
        return "messages" in data or "model" in data

    def cap_field(self) -> str:
        return _cap_field(self.prompt.host, self.prompt.model, "/deployments/" in self.path)

    def describe(self, inputs: Inputs) -> None:
        data, prompt = self.data, self.prompt
        self._caps = [name for name in _CAPS if data.get(name) is not None]
        if self._caps:
            caps = [own_cap(data[name]) or 0 for name in self._caps]
            prompt.cap = max(caps) if all(caps) else None
            if _OLD not in self._caps and self.cap_field() == _OLD:
                prompt.cap_ignored = not _HEEDS_NEW.search(prompt.model)
        prompt.choices = max(how_many(data.get("n"), "n"), how_many(data.get("best_of"), "best_of"))
        prompt.offers_tools = prompt.offers_tools or bool(data.get("functions"))
        describe_model(inputs)
        self.allow_for_thinking()
        inputs.blocks(data.get("messages"))
        hosted = any(
            tool.get("type") not in ("function", "custom", None) for tool in objects(data.get("tools"))
        )
        if (
            hosted
            or data.get("web_search_options") is not None
            or data.get("data_sources")
            or data.get("plugins")
        ):
            inputs.hosted_tool()
        if data.get("models") or data.get("fallbacks"):
            prompt.unbounded = "it lets the server fall back to another model"

    def results(self) -> Sequence[ToolResult]:
        found = []
        history = self.data.get("messages")
        for message in map(obj, reversed(history) if isinstance(history, list) else ()):
            role = message.get("role")
            if role == "assistant":
                break
            if role in ("tool", "function"):
                call = message.get("tool_call_id") or message.get("name")
                found.append(ToolResult(string(call), message.get("content")))
        return found[::-1]

    def changes(self, cap: int | None, say: str | None, tools_off: bool) -> Json:
        data, changes = self.data, {}
        if cap is not None:
            changes = self._capped(cap) | self.thinking_under(cap)
        if say is not None and "messages" in data:
            changes["messages"] = with_turn(data["messages"], {"role": "user", "content": say})
        if tools_off:
            changes["tool_choice" if data.get("tools") else "function_call"] = "none"
        # Mistral rejects the option, and reports usage without it.
        if self.streamed and self.prompt.host != "api.mistral.ai":
            options = obj(data.get("stream_options"))
            if not options.get("include_usage"):
                changes["stream_options"] = options | {"include_usage": True}
                self._added_usage = True
        return changes

    def _capped(self, cap: int) -> Json:
        changes: Json = dict.fromkeys(self._caps, cap)
        if _OLD not in changes:
            field = self.cap_field()
            changes |= {_NEW: DROP, _OLD: DROP, field: cap}  # some servers reject the two together
        return changes

    def reader(self) -> StreamReader:
        return (UsageRemover if self._added_usage else ChatReader)(self.read)


class Completion(Chat):
    """The older /completions, which takes one prompt or several, as text or as token ids."""

    api = "completions"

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
