"""Read what a model function returned, for calls that the HTTP hook does not see."""

import re
from collections.abc import AsyncIterable, Iterator, Mapping
from enum import Enum
from typing import Any

from loopbound.dialects.anthropic import anthropic_reply
from loopbound.dialects.chat_stream import asked_call, chat_reply
from loopbound.dialects.gemini import gemini_reply
from loopbound.dialects.interactions import interaction_reply
from loopbound.dialects.openai_usage import usage_cost, usage_tokens
from loopbound.dialects.responses import responses_reply
from loopbound.dialects.shapes import Json, obj, objects, string, text_of, tokens, total
from loopbound.values.prompt import AskedCall, Reply

_DEEPEST = 24
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def read_value(value: object) -> Reply:
    """The reply in any value. A stream is left unread, and so has no text."""
    if isinstance(value, Reply):
        return value
    if isinstance(value, str):
        return Reply(text=value)
    try:
        if value is None or isinstance(value, Iterator | AsyncIterable):
            return Reply()
        data = _plain(value, _DEEPEST, {})
        return (_known(data) if isinstance(data, dict) else None) or Reply(text=repr(data))
    except Exception:  # the value's own methods ran, and their faults must not lose the caller its reply
        return Reply()


def _plain(value: Any, depth: int, seen: dict[int, object]) -> Any:
    """The value as JSON-like data, in an order and a form that do not depend on where it is in memory."""
    if isinstance(value, Enum):
        value = value.value
    if value is None or isinstance(value, str | int | float):
        return value
    if not depth or id(value) in seen or isinstance(value, Iterator | AsyncIterable):
        return type(value).__name__
    if isinstance(value, Mapping):
        fields = dict(value)
    elif isinstance(value, list | tuple | set | frozenset):
        if value:
            seen[id(value)] = value
        items = [_plain(item, depth - 1, seen) for item in value]
        return items if isinstance(value, list | tuple) else sorted(items, key=repr)
    else:
        names = getattr(value, "__dict__", None) or getattr(value, "__dataclass_fields__", ())
        fields = {name: getattr(value, name) for name in names if not name.startswith("_")}
        fields |= getattr(value, "__pydantic_extra__", None) or {}
        if not fields:
            return _ADDRESS.sub("", repr(value))
    seen[id(value)] = value
    return {str(name): _plain(fields[name], depth - 1, seen) for name in sorted(fields, key=str)}


def _known(data: Json) -> Reply | None:
    usage = obj(data.get("usage"))
    if any("message" in choice or "text" in choice for choice in objects(data.get("choices"))):
        return chat_reply(data)
    if "usageMetadata" in data or any("content" in item for item in objects(data.get("candidates"))):
        return gemini_reply(data)
    if "stopReason" in data or "inputTokens" in usage:
        return _converse(data)
    if "stop_reason" in data or "cache_read_input_tokens" in usage:
        return anthropic_reply(data)
    if "total_input_tokens" in usage:
        return interaction_reply(data)
    if data.get("object") == "response" or (usage and objects(data.get("output"))):
        return responses_reply(data)
    if "usage_metadata" in data:
        return _langchain(data)
    if usage or data.get("tool_calls") or data.keys() <= {"text", "content", "role", "model"}:
        return _simple(data)
    return None


def _calls(data: Json) -> tuple[AskedCall, ...]:
    return tuple(
        asked_call(call)
        if "function" in call
        else AskedCall(
            string(call.get("name")),
            call.get("arguments", call.get("args", call.get("input"))),
            string(call.get("id")),
        )
        for call in objects(data.get("tool_calls")) + objects(data.get("invalid_tool_calls"))
    )


def _simple(data: Json) -> Reply:
    usage, calls = obj(data.get("usage")), _calls(data)
    content = data.get("text") or data.get("content")
    if content is None and not calls:
        content = {name: value for name, value in data.items() if name not in ("usage", "tool_calls")}
    return Reply(
        usage_tokens(usage, "input_tokens", "output_tokens")
        or usage_tokens(usage, "prompt_tokens", "completion_tokens"),
        string(data.get("model")),
        usd=usage_cost(usage),
        text=text_of(content) or (repr(content) if content else ""),
        calls=calls,
    )


def _langchain(data: Json) -> Reply:
    usage, facts = obj(data["usage_metadata"]), obj(data.get("response_metadata"))
    details = obj(usage.get("input_token_details"))
    long_lived = details.get("ephemeral_1h_input_tokens")
    written = details.get("cache_creation") or total(details.get("ephemeral_5m_input_tokens"), long_lived)
    reason = facts.get("finish_reason") or facts.get("stop_reason") or facts.get("stopReason")
    return Reply(
        tokens(
            usage.get("input_tokens"),
            usage.get("output_tokens"),
            details.get("cache_read"),
            written,
            cache_write_1h_tokens=long_lived,
        ),
        string(facts.get("model_name") or facts.get("model") or facts.get("model_id")),
        string(facts.get("service_tier")) or None,
        cut=string(reason).lower() in ("length", "max_tokens"),
        text=text_of(data.get("content")),
        calls=_calls(data),
    )


def _converse(data: Json) -> Reply:
    usage = obj(data.get("usage"))
    blocks = objects(obj(obj(data.get("output")).get("message")).get("content"))
    read, write = usage.get("cacheReadInputTokens"), usage.get("cacheWriteInputTokens")
    return Reply(
        tokens(total(usage.get("inputTokens", -1), read, write), usage.get("outputTokens"), read, write),
        cut=data.get("stopReason") == "max_tokens",
        text=text_of(blocks),
        calls=tuple(
            AskedCall(string(use.get("name")), use.get("input"), string(use.get("toolUseId")))
            for block in blocks
            if (use := obj(block.get("toolUse")))
        ),
    )
