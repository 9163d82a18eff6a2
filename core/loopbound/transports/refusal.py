"""The reply that stands in for a request which is not sent."""

import json
from typing import NamedTuple

from loopbound.state.refusal import MARK
from loopbound.transports import sdk_errors


class MadeUpReply(NamedTuple):
    status: int
    reason: str
    """The error of `raise_for_status()` quotes this and not the body."""
    headers: dict[str, str]
    body: bytes


def refusal(bound: str, detail: str) -> MadeUpReply:
    """A 400 that every SDK reads as an error and none retries."""
    sdk_errors.watch()
    error = {
        "message": f"{MARK} {detail}",
        "type": "budget_exceeded",
        "code": 400,
        "status": "BUDGET_EXCEEDED",
    }
    headers = {"content-type": "application/json", "x-should-retry": "false", "x-loopbound-stop": bound}
    body = json.dumps(
        {"type": "error", "error": error, "message": error["message"], "__type": "BudgetExceeded"}
    ).encode()
    return MadeUpReply(400, f"{MARK} Budget Exceeded", headers, body)
