"""OpenAI Responses."""

import time
from collections.abc import Iterator

from . import _chat
from ._bill import Usage
from ._framing import NAMED_EVENTS
from ._output import Output, split
from ._prompt import Prompt, Turn, check_cap, check_history, role_of, text_of, usable
from ._values import Json

FRAMING = NAMED_EVENTS
error = _chat.error


def read(path: str, body: Json) -> Prompt:
    functions = [tool for tool in body.get("tools") or () if tool["type"] == "function"]
    choice = body.get("tool_choice")
    return Prompt(
        model=_chat.model_of(path, body),
        stream=bool(body.get("stream")),
        cap=body.get("max_output_tokens"),
        turns=_turns(body),
        schemas=usable(
            {function["name"]: function.get("parameters") or {} for function in functions},
            off=choice == "none",
            only=choice.get("name") if isinstance(choice, dict) else None,
        ),
        definitions=body.get("tools"),
    )


def _turns(body: Json) -> list[Turn]:
    turns = [Turn("system", text_of(body["instructions"]))] if body.get("instructions") else []
    items = body.get("input") or []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        if item.get("type") == "function_call":
            if not turns or turns[-1].role != "assistant":
                turns.append(Turn("assistant", ""))
            turns[-1].calls.append((item["call_id"], item["name"] + item["arguments"]))
        elif item.get("type") == "function_call_output":
            turns.append(Turn("tool", text_of(item["output"]), answers=item["call_id"]))
        elif "role" in item:
            turns.append(Turn(role_of(item["role"]), text_of(item.get("content"))))
    return turns


def check(prompt: Prompt, body: Json) -> None:
    check_cap(prompt.cap, "max_output_tokens", least=16)
    if not body.get("conversation"):  # whose calls the provider does not keep
        check_history(prompt.turns, may_interrupt=("system", "user", "assistant"))


def whole(output: Output, body: Json) -> Json:
    status = "incomplete" if output.truncated else "completed"
    items: list[Json] = []
    if output.text or not output.calls:
        part = {"type": "output_text", "text": output.text, "annotations": [], "logprobs": []}
        items.append(
            {
                "type": "message",
                "id": f"msg_{output.id}",
                "role": "assistant",
                "status": status,
                "content": [part],
            }
        )
    items += [
        {
            "type": "function_call",
            "id": f"fc_{call.id}",
            "call_id": call.id,
            "name": call.name,
            "arguments": call.arguments,
            "status": "completed",
        }
        for call in output.calls
    ]
    return {
        "id": f"resp_{output.id}",
        "object": "response",
        "created_at": int(time.time()),
        "model": output.model,
        "status": status,
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if output.truncated else None,
        "max_output_tokens": body.get("max_output_tokens"),
        "output": items,
        "parallel_tool_calls": True,
        "tool_choice": body.get("tool_choice") or "auto",
        "tools": body.get("tools") or [],
        "service_tier": output.tier or "default",
        "usage": _usage(output.reported) if output.reported else None,
    }


def events(output: Output, body: Json) -> Iterator[Json | str]:
    for number, (kind, event) in enumerate(_events(output, whole(output, body))):
        yield {"type": f"response.{kind}", "sequence_number": number} | event


def _events(output: Output, response: Json) -> Iterator[tuple[str, Json]]:
    started: Json = response | {
        "status": "in_progress",
        "output": [],
        "usage": None,
        "incomplete_details": None,
    }
    yield "created", {"response": started}
    yield "in_progress", {"response": started}
    for index, item in enumerate(response["output"]):
        where = {"output_index": index, "item_id": item["id"]}
        empty: Json = {"content": []} if item["type"] == "message" else {"arguments": ""}
        yield "output_item.added", {"output_index": index, "item": item | empty | {"status": "in_progress"}}
        if item["type"] == "message":
            where["content_index"] = 0
            yield "content_part.added", where | {"part": item["content"][0] | {"text": ""}}
            for piece in output.pieces():
                yield "output_text.delta", where | {"delta": piece, "logprobs": []}
            yield "output_text.done", where | {"text": output.text, "logprobs": []}
            yield "content_part.done", where | {"part": item["content"][0]}
        else:
            for piece in split(item["arguments"], output.chunks or 2):
                yield "function_call_arguments.delta", where | {"delta": piece}
            yield (
                "function_call_arguments.done",
                where | {"name": item["name"], "arguments": item["arguments"]},
            )
        yield "output_item.done", {"output_index": index, "item": item}
    yield response["status"], {"response": response}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.input,
        "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": usage.written},
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.input + usage.output,
    }
