"""Keep an SDK's sleep before a retry inside the deadline."""

import math
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from time import time
from typing import Any

from loopbound.state.breach import out_of_time
from loopbound.state.refusal import refused
from loopbound.state.run import RunState
from loopbound.state.scope import current

SLACK = 0.05
"""Added to a wait that is meant to end at the deadline, so that it does not end just before."""
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.5, 8.0


def after_status(run: RunState, sent: Mapping[str, str], status: int, got: MutableMapping[str, str]) -> None:
    """`sent` and `got` are the headers of the request and of its reply."""
    if (status not in (408, 409, 429) and status < 500) or got.get("x-should-retry") == "false":
        return
    if (wait := _retry_after(got)) is not None and wait > 0:
        _stop_if_too_long(run, wait, f"HTTP {status}")
    elif run.has_set_deadline() and (backoff := _sdk_backoff(sent)) > (left := run.least_seconds_left()):
        got["retry-after-ms"] = str(math.ceil(min(backoff * 0.75, max(0, left) + SLACK) * 1000))


def after_error(run: RunState, sent: Mapping[str, str], error: Exception) -> None:
    _stop_if_too_long(run, _sdk_backoff(sent) - 0.25, type(error).__name__)


def shorten_backoff(original: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Stands in for a client's method that says how many seconds to sleep before a retry."""
    seconds = original(*args, **options)
    if seconds and (scope := current()) and (left := scope.run.least_seconds_left()) > 0:
        return min(seconds, left + SLACK)
    return seconds


def _stop_if_too_long(run: RunState, wait: float, what: str) -> None:
    for each in run.chain:
        is_firm = not each.bounds.is_default("seconds") and each.bounds.action("seconds") != "escalate"
        if is_firm and wait > each.seconds_left():
            each.stop(out_of_time(each, f": a retry after {what} would come too late").stop)
            raise refused(run)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a reply asks its client to wait."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return float(headers[name]) * unit
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time()
    return None


def _sdk_backoff(headers: Mapping[str, str]) -> float:
    """The longest that the OpenAI and Anthropic SDKs sleep after this attempt fails."""
    retries = headers.get("x-stainless-retry-count", "")
    return min(_FIRST_BACKOFF * 2.0 ** min(int(retries), 8), _LONGEST_BACKOFF) if retries.isdecimal() else 0
