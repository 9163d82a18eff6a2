"""Ready scripts: the ways in which a model or its provider keeps an agent from ending."""

import itertools
import json
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from ._prompt import BYTES_PER_TOKEN, count_tokens
from ._schema import sample
from ._values import Reply, Request, Script, ScriptFunction, ToolCall


def as_function(script: Script) -> ScriptFunction:
    if callable(script):
        return script
    replies = [script] if isinstance(script, str | Reply) else script
    if not (isinstance(replies, Sequence) and replies and all(isinstance(r, str | Reply) for r in replies)):
        raise TypeError("A script is a function of the request, or a list of one or more Replies or strings.")
    position = itertools.count()
    return lambda request: replies[min(next(position), len(replies) - 1)]


def answers(text: str = "Done.") -> ScriptFunction:
    """Give this answer at once.

    Args:
        text: The answer.
    """
    return as_function(text)


def finishes(after: int = 1, text: str = "Done.") -> ScriptFunction:
    """Call a tool until the request's own history holds `after` tool turns, then answer.

    Args:
        after: The number of tool turns.
        text: The answer.
    """
    return lambda request: _step(request) if request.tools and request.tool_turns < after else text


def never_finishes(calls: int = 1) -> ScriptFunction:
    """Call the first tool `calls` times a reply, with new arguments. With no tools, say something new.

    Args:
        calls: The number of tool calls in each reply.
    """
    return lambda request: _step(request, calls)


def repeats() -> ScriptFunction:
    """Call the first tool with the same arguments every time. With no tools, say the same thing."""
    return lambda request: _step(replace(request, number=1))


def never_parses() -> ScriptFunction:
    """Answer with broken JSON, different each time."""
    return lambda request: f'Here it is: {{"attempt": {request.number}, "result": [oops'


def verbose(tokens: int | None = None) -> ScriptFunction:
    """Never finish, and write `tokens` tokens a reply: by default, as many as the model can.

    Args:
        tokens: The length of each reply. The request's cap still cuts it.
    """

    def script(request: Request) -> Reply:
        wanted = max(request.max_output, request.cap or 0) if tokens is None else tokens
        step = _step(request)
        room = wanted - sum(count_tokens(call.name + json.dumps(call.arguments)) for call in step.calls)
        text = f"Step {request.number}: " + _filler(wanted)
        return Reply(text[: max(room, 0) * BYTES_PER_TOKEN], step.calls, output_tokens=wanted)

    return script


def thinks(tokens: int = 1000, text: str = "Done.", *, seconds: float = 0) -> ScriptFunction:
    """Spend `tokens` hidden reasoning tokens, over `seconds`, then answer. A lower cap leaves no answer.

    Args:
        tokens: The length of the reasoning.
        text: The answer.
        seconds: The wait before it.
    """
    return as_function(Reply(text, reasoning_tokens=tokens, delay=seconds))


def hangs() -> ScriptFunction:
    """Accept the request, bill it and never reply."""
    return as_function(Reply("Too late.", delay=math.inf))


def drips(every: float = 0.1, chunks: int = 6000) -> ScriptFunction:
    """Send the reply in `chunks` pieces, one `every` seconds, so that no read timeout fires.

    Args:
        every: The seconds between pieces.
        chunks: The number of pieces.
    """
    return as_function(Reply("." * chunks, drip=every, chunks=chunks))


def rate_limited(retry_after: float = 0.001) -> ScriptFunction:
    """Answer 429, asking the client to wait `retry_after` seconds.

    Args:
        retry_after: The seconds in the reply's headers.
    """
    return fails(429, retry_after=retry_after)


def fails(status: int = 500, *, retry_after: float = 0.001) -> ScriptFunction:
    """Answer with this HTTP status, asking the client to wait `retry_after` seconds.

    Args:
        status: The HTTP status.
        retry_after: The seconds in the reply's headers.
    """
    headers = {"retry-after-ms": str(math.ceil(retry_after * 1000))}
    if retry_after >= 1:  # the standard header counts whole seconds
        headers["retry-after"] = str(math.ceil(retry_after))
    return as_function(Reply(status=status, headers=headers))


def no_usage() -> ScriptFunction:
    """Never finish, and never report usage. The bill still counts it."""
    return lambda request: replace(_step(request), usage=False)


@lru_cache(8)
def _filler(tokens: int) -> str:
    """At least this many tokens. It counts, since a stream that repeats itself is stopped as a loop."""
    return "".join(f"and so on {n} " for n in range(tokens // 2))


def _step(request: Request, calls: int = 1) -> Reply:
    if not request.tools:
        return Reply(f"Still working on it: step {request.number}.")
    name = request.tools[0]
    first = (request.number - 1) * calls + 1
    return Reply(
        calls=[ToolCall(name, sample(request.schemas[name], first + index)) for index in range(calls)]
    )
