"""Bedrock Converse and ConverseStream."""

import json
from collections.abc import Iterator

from ._bill import Usage
from ._framing import AWS_EVENTS
from ._output import Output, split
from ._prompt import Block, Prompt, Rejected, Turn, check_cap, check_history, text_of, usable
from ._values import Json

FRAMING = AWS_EVENTS


def model_of(path: str) -> str:
    return path.partition("/model/")[2].rpartition("/")[0]


def read(path: str, body: Json) -> Prompt:
    config = body.get("toolConfig") or {}
    specs = [tool["toolSpec"] for tool in config.get("tools") or () if "toolSpec" in tool]
    turns = [Turn("system", text_of(body["system"]))] if body.get("system") else []
    parts = [*config.get("tools", ()), *(body.get("system") or ())]
    parts += [part for message in body["messages"] for part in message["content"]]
    return Prompt(
        model=model_of(path),
        stream=path.endswith("stream"),
        cap=(body.get("inferenceConfig") or {}).get("maxTokens"),
        turns=turns + [turn for message in body["messages"] for turn in _turns(message)],
        schemas=usable(
            {spec["name"]: spec["inputSchema"]["json"] for spec in specs},
            off=False,
            only=config.get("toolChoice", {}).get("tool", {}).get("name"),
        ),
        definitions=specs,
        blocks=[_block(part) for part in parts],
    )


def _block(part: Json) -> Block:
    if "cachePoint" in part:
        return Block("", part["cachePoint"].get("ttl", "5m"))
    return Block(part.get("text") or json.dumps(part, separators=(",", ":")))


def _turns(message: Json) -> Iterator[Turn]:
    blocks = message["content"]
    results = [block["toolResult"] for block in blocks if "toolResult" in block]
    for result in results:
        said = "".join(part.get("text") or json.dumps(part.get("json", "")) for part in result["content"])
        yield Turn("tool", said, answers=result["toolUseId"])
    if len(results) < len(blocks):
        uses = [block["toolUse"] for block in blocks if "toolUse" in block]
        calls = [(use["toolUseId"], use["name"] + json.dumps(use["input"])) for use in uses]
        yield Turn(message["role"], text_of(blocks), calls)


def check(prompt: Prompt, body: Json) -> None:
    check_cap(prompt.cap, "maxTokens")
    thinking = (body.get("additionalModelRequestFields") or {}).get("thinking", {}).get("budget_tokens")
    check_cap(thinking, "thinking.budget_tokens", least=1024)
    if thinking and prompt.cap and thinking >= prompt.cap:
        raise Rejected("`max_tokens` must be greater than `thinking.budget_tokens`.")
    if not body.get("toolConfig") and any(turn.calls for turn in prompt.turns):
        raise Rejected(
            "The toolConfig field must be defined when using toolUse and toolResult content blocks."
        )
    check_history(prompt.turns)


def error(status: int, message: str) -> Json:
    kinds = {400: "ValidationException", 403: "InvalidSignatureException", 429: "ThrottlingException"}
    return {"__type": kinds.get(status, "InternalServerException"), "message": message}


def whole(output: Output, body: Json) -> Json:
    content: list[Json] = [{"text": output.text}] if output.text or not output.calls else []
    content += [
        {"toolUse": {"toolUseId": call.id, "name": call.name, "input": json.loads(call.arguments)}}
        for call in output.calls
    ]
    return {"output": {"message": {"role": "assistant", "content": content}}} | _stop(output) | _facts(output)


def events(output: Output, body: Json) -> Iterator[Json]:
    yield {"messageStart": {"role": "assistant"}}
    for index, block in enumerate(whole(output, body)["output"]["message"]["content"]):
        where = {"contentBlockIndex": index}
        deltas: list[Json] = [{"text": piece} for piece in output.pieces()]
        if use := block.get("toolUse"):
            deltas = [
                {"toolUse": {"input": piece}}
                for piece in split(json.dumps(use.pop("input")), output.chunks or 2)
            ]
            yield {"contentBlockStart": where | {"start": block}}
        for delta in deltas:
            yield {"contentBlockDelta": where | {"delta": delta}}
        yield {"contentBlockStop": where}
    yield {"messageStop": _stop(output)}
    yield {"metadata": _facts(output)}


def _stop(output: Output) -> Json:
    return {"stopReason": "max_tokens" if output.truncated else "tool_use" if output.calls else "end_turn"}


def _facts(output: Output) -> Json:
    return {"metrics": {"latencyMs": 1}} | ({"usage": _usage(output.reported)} if output.reported else {})


def _usage(usage: Usage) -> Json:
    hour = {"cacheDetails": [{"ttl": "1h", "inputTokens": usage.for_an_hour}]} if usage.for_an_hour else {}
    return hour | {
        "inputTokens": usage.input - usage.cached - usage.written,
        "outputTokens": usage.output,
        "totalTokens": usage.input + usage.output,
        "cacheReadInputTokens": usage.cached,
        "cacheWriteInputTokens": usage.written,
    }
