"""Anthropic Messages."""

import json
from collections.abc import Iterator

from ._bill import Usage
from ._framing import NAMED_EVENTS
from ._output import Output, split
from ._prompt import Block, Prompt, Rejected, Turn, check_cap, check_history, text_of, usable
from ._values import Json

FRAMING = NAMED_EVENTS


def read(path: str, body: Json) -> Prompt:
    choice = body.get("tool_choice") or {}
    turns = [Turn("system", text_of(body["system"]))] if body.get("system") else []
    return Prompt(
        model=str(body["model"] if "Predict" not in path else path.rpartition("/")[2].rpartition(":")[0]),
        stream=bool(body.get("stream")),
        cap=body.get("max_tokens"),
        turns=turns + [turn for message in body["messages"] for turn in _turns(message)],
        schemas=usable(
            {
                tool["name"]: tool["input_schema"]
                for tool in body.get("tools") or ()
                if "input_schema" in tool
            },
            off=choice.get("type") == "none",
            only=choice.get("name"),
        ),
        definitions=body.get("tools"),
        blocks=list(_blocks(body)),
    )


def _blocks(body: Json) -> Iterator[Block]:
    yield from map(_block, [*(body.get("tools") or ()), *_parts(body.get("system"))])
    blocks = [_block(part) for message in body["messages"] for part in _parts(message["content"])]
    if blocks and body.get("cache_control"):  # at the top level it marks the last block
        blocks[-1] = blocks[-1]._replace(keep=body["cache_control"].get("ttl", "5m"))
    yield from (block._replace(setting=body.get("thinking")) for block in blocks)


def _parts(content: str | list[Json] | None) -> list[Json]:
    return [{"text": content}] if isinstance(content, str) else content or []


def _block(block: Json) -> Block:
    rest = {name: value for name, value in block.items() if name != "cache_control"}
    mark = block.get("cache_control")
    return Block(block.get("text") or json.dumps(rest, separators=(",", ":")), mark and mark.get("ttl", "5m"))


def _turns(message: Json) -> Iterator[Turn]:
    blocks = [] if isinstance(message["content"], str) else message["content"]
    results = [block for block in blocks if block["type"] == "tool_result"]
    for block in results:
        yield Turn("tool", text_of(block.get("content")), answers=block["tool_use_id"])
    if not results or len(results) < len(blocks):
        uses = [block for block in blocks if block["type"] == "tool_use"]
        calls = [(use["id"], use["name"] + json.dumps(use["input"])) for use in uses]
        yield Turn(message["role"], text_of(message["content"]), calls)


def check(prompt: Prompt, body: Json) -> None:
    if prompt.cap is None:
        raise Rejected("'max_tokens' is required.")
    check_cap(prompt.cap, "max_tokens")
    thinking = (body.get("thinking") or {}).get("budget_tokens")
    check_cap(thinking, "thinking.budget_tokens", least=1024)
    if thinking is not None and thinking >= prompt.cap:
        raise Rejected("'max_tokens' must be greater than 'thinking.budget_tokens'.")
    check_history(prompt.turns, may_interrupt=("assistant",))


def error(status: int, message: str) -> Json:
    usual = "api_error" if status >= 500 else "invalid_request_error"
    kind = {429: "rate_limit_error", 529: "overloaded_error"}.get(status, usual)
    return {"type": "error", "error": {"type": kind, "message": message}}


def whole(output: Output, body: Json) -> Json:
    text = [{"type": "text", "text": output.text}] if output.text or not output.calls else []
    uses = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": json.loads(call.arguments)}
        for call in output.calls
    ]
    return {
        "id": f"msg_{output.id}",
        "type": "message",
        "role": "assistant",
        "model": output.model,
        "content": [*text, *uses],
        "stop_reason": "max_tokens" if output.truncated else "tool_use" if uses else "end_turn",
        "stop_sequence": None,
    } | ({"usage": _usage(output.reported, output.tier)} if output.reported else {})


def events(output: Output, body: Json) -> Iterator[Json | str]:
    message = whole(output, body)
    first = {"usage": message["usage"] | {"output_tokens": 1}} if output.reported else {}
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None} | first}
    yield {"type": "ping"}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty = block | {"text": ""}
            deltas = ({"type": "text_delta", "text": piece} for piece in output.pieces())
        else:
            empty = block | {"input": {}}
            pieces = split(json.dumps(block["input"]), output.chunks or 2)
            deltas = ({"type": "input_json_delta", "partial_json": piece} for piece in pieces)
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    counts = {name: value for name, value in message.get("usage", {}).items() if name.endswith("_tokens")}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending} | ({"usage": counts} if counts else {})
    yield {"type": "message_stop"}


def _usage(usage: Usage, tier: str | None) -> Json:
    return {
        "input_tokens": usage.input - usage.cached - usage.written,
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": usage.written,
        "cache_creation": {
            "ephemeral_5m_input_tokens": usage.written - usage.for_an_hour,
            "ephemeral_1h_input_tokens": usage.for_an_hour,
        },
        "output_tokens": usage.output,
        "service_tier": tier or "standard",
    }
