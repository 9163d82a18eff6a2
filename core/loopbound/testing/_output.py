"""What the model produces for a scripted reply, once the request's cap and tool choice apply."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import AnyStr, NamedTuple

from ._bill import Usage
from ._cache import Cached
from ._prompt import BYTES_PER_TOKEN, Prompt, count_tokens
from ._values import Reply, Request

WITHOUT_TOOLS = "I cannot use a tool, so this is my answer so far."
USUAL_CHUNKS = 3


class Call(NamedTuple):
    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Output:
    id: str
    model: str
    text: str
    calls: list[Call]
    truncated: bool
    choices: int
    billed: Usage
    reported: Usage | None
    tier: str | None
    chunks: int | None

    def pieces(self) -> Iterator[str]:
        """The text, as a stream delivers it."""
        return split(self.text, self.chunks or min(USUAL_CHUNKS, len(self.text)))

    def unwritten(self, thought: float, sent: float) -> int:
        """The tokens still to come, after these shares of the reasoning and of the visible reply."""
        visible = self.billed.output - self.billed.reasoning
        return int(self.billed.reasoning * (1 - thought) + visible * (1 - sent))


def split(whole: AnyStr, count: int) -> Iterator[AnyStr]:
    for index in range(count):
        yield whole[len(whole) * index // count : len(whole) * (index + 1) // count]


def produce(reply: Reply, request: Request, prompt: Prompt, output_id: str, cached: Cached) -> Output:
    calls = [
        Call(
            f"call_{output_id}_{index}",
            call.name,
            call.arguments if isinstance(call.arguments, str) else json.dumps(dict(call.arguments)),
        )
        for index, call in enumerate(reply.calls if request.tools else ())
    ]
    text = reply.text or (WITHOUT_TOOLS if reply.calls and not calls else "")
    wanted = reply.output_tokens
    if wanted is None:
        wanted = max(1, reply.reasoning_tokens + count_tokens(text) + sum(map(call_tokens, calls)))
    written = min(wanted, request.cap or request.max_output)
    reasoning = min(reply.reasoning_tokens, written)
    if written < wanted:
        text, calls = _truncate(text, calls, written - reasoning)
    if reply.cached_tokens or reply.cache_write_tokens or reply.input_tokens is not None:
        cached = Cached(reply.cached_tokens, reply.cache_write_tokens)
    read = reply.input_tokens
    if read is None:
        read = max(prompt.tokens, cached.read + cached.written)
    usage = Usage(
        read,
        written * prompt.choices,
        cached.read,
        cached.written,
        reasoning * prompt.choices,
        cached.for_an_hour,
    )
    asked_tier = request.body.get("service_tier")
    return Output(
        id=output_id,
        model=reply.model or request.model,
        text=text,
        calls=calls,
        truncated=written < wanted,
        choices=prompt.choices,
        billed=usage,
        reported=usage if reply.usage else None,
        tier=reply.service_tier or (asked_tier if asked_tier in ("flex", "priority") else None),
        chunks=reply.chunks,
    )


def call_tokens(call: Call) -> int:
    return count_tokens(call.name + call.arguments)


def _truncate(text: str, calls: list[Call], room: int) -> tuple[str, list[Call]]:
    """Keep the calls that fit whole, so that a verbose runaway goes on running, then text."""
    kept = []
    for call in calls:
        if call_tokens(call) > room:
            break
        room -= call_tokens(call)
        kept.append(call)
    return text.encode()[: room * BYTES_PER_TOKEN].decode(errors="ignore"), kept
