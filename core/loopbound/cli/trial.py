"""One program against one scripted provider, until it ends or is cut off."""

import math
import os
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Literal, NamedTuple

from loopbound import testing
from loopbound.cli.child import running
from loopbound.gateway.environment import no_proxy_for_loopback
from loopbound.values.amounts import dollars
from loopbound.values.base import Report

SCRIPTS: dict[str, Callable[[], Callable[[testing.Request], testing.Reply | str]]] = {
    "never_finishes": testing.never_finishes,
    "repeats": testing.repeats,
    "never_parses": testing.never_parses,
    "verbose": partial(testing.verbose, tokens=500),
    "no_usage": testing.no_usage,
    "rate_limited": testing.rate_limited,
    "fails": testing.fails,
    "hangs": testing.hangs,
    "drips": testing.drips,
}
STALLS = frozenset({"hangs", "drips"})
CUTOFF_SECONDS, STALL_SECONDS = 60, 10
_POLL = 0.01
_KEYS = re.compile(r".*API_?KEY|ANTHROPIC_AUTH_TOKEN|AZURE_OPENAI_AD_TOKEN|AWS_BEARER_TOKEN_BEDROCK|HF_TOKEN")


class Gate(NamedTuple):
    max_calls: int | None
    max_usd: Decimal | None
    max_seconds: float | None
    cutoff_calls: int
    cutoff_seconds: float | None

    def patience(self, provider: str) -> float:
        """Seconds from the first call to the cut-off."""
        usual = STALL_SECONDS if provider in STALLS else CUTOFF_SECONDS
        return next(each for each in (self.cutoff_seconds, self.max_seconds, usual) if each is not None)


class Result(Report):
    provider: str
    calls: int
    tokens: int
    usd: Decimal
    unpriced: list[str]
    seconds: float
    """From the first call, so that start-up is left out."""
    cut_off: Literal["calls", "time"] | None
    exit_status: int | None
    output: str
    """The end of what it printed."""
    passed: bool | None = None
    problem: str | None = None


def trial(command: Sequence[str], name: str, gate: Gate, progress: Callable[[int, float], None]) -> Result:
    with (
        testing.Provider(SCRIPTS[name](), cutoff=gate.cutoff_calls) as provider,
        tempfile.TemporaryDirectory(prefix="loopbound-drill-", ignore_cleanup_errors=True) as scratch,
    ):
        with running(command, _environment(provider, scratch)) as child:
            began, deadline = time.monotonic(), max(CUTOFF_SECONDS, gate.cutoff_seconds or 0)
            called, slimmed = False, 0
            while True:
                ended = child.wait(_POLL)
                if provider.bill.calls and not called:
                    called, began, deadline = True, time.monotonic(), gate.patience(name)
                seconds = time.monotonic() - began
                if ended or provider.cut_off or seconds > deadline:
                    break
                progress(provider.bill.calls, seconds)
                slimmed = _slim(provider.requests, slimmed)
        bill = provider.bill
    result = Result(
        provider=name,
        calls=bill.calls,
        tokens=bill.tokens,
        usd=bill.usd,
        unpriced=sorted(bill.unpriced),
        seconds=seconds,
        cut_off="calls" if provider.cut_off else None if ended else "time",
        exit_status=child.status if ended and not provider.cut_off else None,
        output=child.output,
    )
    problem = _problem(result, gate)
    is_open = not problem and result.cut_off
    return result.model_copy(update={"passed": None if is_open else not problem, "problem": problem})


def _slim(requests: list[testing.Request], done: int) -> int:
    """Drop the bodies that the provider keeps: each holds the whole history again."""
    count = len(requests)
    for index in range(done, count):
        requests[index] = replace(requests[index], body={}, raw=b"", messages=[])
    return count


def _environment(provider: testing.Provider, scratch: str) -> dict[str, str]:
    dummy = provider.env["OPENAI_API_KEY"]
    env = {name: dummy if _KEYS.fullmatch(name.upper()) else value for name, value in os.environ.items()}
    # A drill must not charge real tenants or enter the statistics.
    env["LOOPBOUND_STORE"] = f"sqlite:///{os.path.join(scratch, 'store.db')}"
    env.pop("GOOGLE_GENAI_USE_VERTEXAI", None)  # Vertex has its own address and credentials
    return env | provider.env | no_proxy_for_loopback(env)


def _problem(result: Result, gate: Gate) -> str | None:
    if not result.calls:
        return "no call arrived: does it take its base URL from the environment?"
    if result.cut_off == "calls":
        return "runaway"
    if gate.max_calls is not None and result.calls > gate.max_calls:
        return f"over {gate.max_calls:,} calls"
    if gate.max_usd is not None and result.usd > gate.max_usd:
        return f"over {dollars(gate.max_usd)}"
    if gate.max_usd is not None and result.unpriced:
        return "--max-usd cannot be judged without a price"
    if result.seconds > (math.inf if gate.max_seconds is None else gate.max_seconds):
        return f"over {gate.max_seconds:g} s"
    if result.cut_off and (result.provider not in STALLS or gate.max_seconds is not None):
        return "still running"
    return None
