"""200 calls from four processes under a `Rate` just below the provider's limit, against the least time.

python -m benchmarks.rate
"""

import sys
import tempfile
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import openai

from loopbound import Budget, Rate
from loopbound.testing import Provider, Reply, Request
from tests.core.agents import ask
from tests.stores.kit import in_processes
from tests.stores.postgres import Postgres, binaries

CALLS, PROCESSES, THREADS = 200, 4, 10
PROVIDERS_LIMIT, OUR_LIMIT, SECONDS, REPLY_SECONDS = 51, 50, 10, 0.2
"""The span is a sixth of a provider's minute, to keep the benchmark short."""
LEAST = (CALLS // OUR_LIMIT - 1) * SECONDS + REPLY_SECONDS
TARGET = 1.1


class Limited:
    """A provider's script that answers 429 to a request that its latest span has no room for."""

    def __init__(self) -> None:
        self.refused, self.first = 0, 0.0
        self._answered: deque[float] = deque(maxlen=PROVIDERS_LIMIT)
        self._lock = threading.Lock()

    def __call__(self, request: Request) -> Reply:
        with self._lock:
            now = time.monotonic()
            self.first = self.first or now
            if len(self._answered) == PROVIDERS_LIMIT and now - self._answered[0] < SECONDS:
                self.refused += 1
                return Reply("Rate limit reached.", status=429)
            self._answered.append(now)
        return Reply("Done.", delay=REPLY_SECONDS)


def measure(url: str, caps: list[Rate]) -> tuple[int, int, float]:
    """The calls that were answered, the 429s, and the seconds from the first request to the last reply."""
    budget, script = Budget(store=url), Limited()
    with Provider() as provider:
        budget.run(lambda: ask(openai.OpenAI(base_url=provider.base_url, api_key="dummy")))  # load all, once
        provider.script = script

        def work(_: int) -> tuple[int, float]:
            client = openai.OpenAI(base_url=provider.base_url, api_key="dummy", max_retries=0)

            def call(_: int) -> bool:
                try:
                    return budget.run(lambda: ask(client), caps=caps).status == "complete"
                except openai.RateLimitError:
                    return False

            with ThreadPoolExecutor(THREADS) as threads:
                return sum(threads.map(call, range(CALLS // PROCESSES))), time.monotonic()

        answered, ended = zip(*in_processes(PROCESSES, work), strict=True)
    return sum(answered), script.refused, max(ended) - script.first


def row(name: str, url: str, caps: list[Rate]) -> bool:
    answered, refused, seconds = measure(url, caps)
    print(f"| {name} | {answered} | {refused} | {seconds:.1f} | {seconds / LEAST:.2f} |", flush=True)
    return (answered, refused) == (CALLS, 0) and seconds <= TARGET * LEAST


def main() -> int:
    caps = [Rate("openai", model_calls=OUR_LIMIT, seconds=SECONDS)]
    print(f"| | answered | 429s | seconds | times the least ({LEAST} s) |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        row("no `Rate`", f"sqlite:///{folder}/store.db", [])
        met = [row("SQLite", f"sqlite:///{folder}/store.db", caps)]
    if binaries():
        with Postgres() as server:
            met.append(row("PostgreSQL", server.new_url(), caps))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
