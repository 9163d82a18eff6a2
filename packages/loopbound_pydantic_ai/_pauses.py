"""Tie a conversation that waits for deferred tool calls to the run that it paused."""

import hashlib
from collections.abc import Sequence

from pydantic_ai import DeferredToolResults, ModelMessage, ModelResponse, ToolApproved

from loopbound import Decision
from loopbound.adapter import decision_from


def pause_key(messages: Sequence[ModelMessage], depth: int) -> str | None:
    """Names the last reply if a call of it has no result. It is the same after a trip through JSON."""
    answered: set[str | None] = set()
    for message in reversed(messages):
        if isinstance(message, ModelResponse):
            calls = [call.tool_call_id for call in message.tool_calls]
            name = f"{depth} {message.run_id} {calls}".encode()
            return None if answered >= set(calls) else f"pydantic-ai:{hashlib.sha256(name).hexdigest()}"
        answered |= {getattr(part, "tool_call_id", None) for part in message.parts}
    return None


def decision_in(results: DeferredToolResults) -> Decision | None:
    return decision_from(
        each is True or isinstance(each, ToolApproved) for each in results.approvals.values()
    )
