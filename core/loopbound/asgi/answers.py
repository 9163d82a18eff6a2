"""What a client is told of a stop."""

import json
import math
import time
from collections.abc import Iterable, MutableMapping
from typing import Any

from loopbound.values.outcome import Outcome

Message = MutableMapping[str, Any]
Headers = Iterable[tuple[bytes, bytes]]

STATUS_HEADER = b"x-loopbound-status"
_OUR_FAILURES = {"store": (503, 1013), "fault": (500, 1011)}
_LIMIT_REACHED = 429, 1008


def codes(outcome: Outcome) -> tuple[int, int]:
    """An HTTP status and a WebSocket's close code."""
    return _OUR_FAILURES.get(outcome.stop.bound if outcome.stop else "", _LIMIT_REACHED)


def with_marks(headers: Headers, outcome: Outcome) -> list[tuple[bytes, bytes]]:
    """`headers`, with the run's status and when to come back unless they have those."""
    marks = {STATUS_HEADER: outcome.status.value}
    if outcome.stop and outcome.stop.resets_at:
        marks[b"retry-after"] = str(max(1, math.ceil(outcome.stop.resets_at.timestamp() - time.time())))
    headers = list(headers)
    names = {name.lower() for name, _ in headers}
    return [*headers, *((name, value.encode()) for name, value in marks.items() if name not in names)]


def refusal(outcome: Outcome, replaced_headers: Headers) -> list[Message]:
    resets_at = outcome.stop and outcome.stop.resets_at
    content = {
        "detail": outcome.user_message(),
        "status": outcome.status.value,
        "run_id": outcome.run_id,
        "resets_at": resets_at.isoformat() if resets_at else None,
    }
    body = json.dumps(content).encode()
    # A browser hides a response from its page unless the CORS headers stay.
    headers = [pair for pair in replaced_headers if pair[0].lower().startswith((b"access-control-", b"vary"))]
    headers += [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    return [
        {"type": "http.response.start", "status": codes(outcome)[0], "headers": with_marks(headers, outcome)},
        {"type": "http.response.body", "body": body},
    ]
