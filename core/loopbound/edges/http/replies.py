"""Replies that loopbound makes up or amends."""

import json
from contextlib import suppress
from email.utils import parsedate_to_datetime
from time import time
from typing import Any

from loopbound.runtime.refusal import MARK

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.5, 8.0


def refusal(lib: Any, request: Any, bound: str, detail: str) -> Any:
    """A 400 that every SDK reads as an error and none retries."""
    error = {
        "message": f"{MARK} {detail}",
        "type": "budget_exceeded",
        "code": 400,
        "status": "BUDGET_EXCEEDED",
    }
    headers = {"content-type": "application/json", "x-should-retry": "false", "x-loopbound-stop": bound}
    content = json.dumps({"type": "error", "error": error}).encode()
    # The error of `raise_for_status()` quotes the reason and not the body.
    reason = {"reason_phrase": f"{MARK} Budget Exceeded".encode()}
    return lib.Response(400, headers=headers, content=content, request=request, extensions=reason)


def is_retryable(status: int) -> bool:
    return status in (408, 409, 429) or status >= 500


def retry_after(headers: Any) -> float | None:
    """The seconds that a reply asks its client to wait."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return float(headers[name]) * unit
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time()
    return None


def sdk_backoff(request: Any) -> float:
    """The longest that the OpenAI and Anthropic SDKs sleep after this attempt fails."""
    retries = request.headers.get("x-stainless-retry-count", "")
    return min(_FIRST_BACKOFF * 2.0 ** min(int(retries), 8), _LONGEST_BACKOFF) if retries.isdecimal() else 0
