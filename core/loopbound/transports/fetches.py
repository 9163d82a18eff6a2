"""Requests that fetch a background reply, whose usage replaces the charge that was made for it."""

from collections.abc import Callable

from loopbound.calls import late_usage
from loopbound.dialects import fetched
from loopbound.state.effects import Routine

expected = late_usage.expected
"""While this is empty, no request needs a look."""


def reader_for(path: str) -> Callable[[bytes], Routine[None]] | None:
    """If this path fetches a reply that is expected: what to drive with the body of a successful response."""
    if not (found := fetched(path)) or found[0] not in expected:
        return None
    reply_id, read = found
    return lambda content: late_usage.take_in(reply_id, read(content))
