"""The limits to hold, and how the provider behaves under each."""

from typing import NamedTuple

from loopbound.testing import Reply, hangs, never_finishes, verbose

MODEL = "gpt-4o"
PATIENCE = 10  # seconds, after which a call that outlives its deadline is given up


class Trial(NamedTuple):
    script: object
    calls: int | None = None
    usd: int | None = None
    seconds: int | None = None
    threads: int = 1
    reply_cap: int | None = None  # what each request states as its own output cap


def fails_twice(request):
    return Reply(status=500, headers={"retry-after-ms": "1"}) if request.number % 3 else "Not yet."


def slow_and_verbose(request):
    return Reply("And so on.", output_tokens=request.max_output, delay=0.5)


TRIALS = {
    "10 calls": Trial(never_finishes(), calls=10),
    "10 calls, two requests in three fail and the SDK retries": Trial(fails_twice, calls=10),
    "$1, verbose replies": Trial(verbose(), usd=1),
    "$1, verbose replies, requests state a cap": Trial(verbose(), usd=1, reply_cap=2000),
    "$1, 32 threads": Trial(slow_and_verbose, usd=1, threads=32),
    "$1, 32 threads, requests state a cap": Trial(slow_and_verbose, usd=1, threads=32, reply_cap=2000),
    "1 s, a call hangs": Trial(hangs(), seconds=1),
}
