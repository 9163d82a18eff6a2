"""How soon the caller has control again under `seconds=1`.

python -m benchmarks.deadline
"""

import asyncio
import sys
import time
from collections.abc import Callable
from functools import partial

import openai

from loopbound import Budget, Outcome, bounded_tool
from loopbound.testing import Provider, Reply, drips, hangs
from tests.core.agents import aask, aforever, ask, forever, run_async

BUDGET = Budget(seconds=1)
TARGET = 1.5


def slowest(run: Callable[[], Outcome]) -> float:
    times = []
    for _ in range(3):
        began = time.monotonic()
        stop = run().stop
        times.append(time.monotonic() - began)
        assert stop and stop.bound == "seconds"
    return max(times)


def main() -> int:
    with Provider() as provider:
        options = {"base_url": provider.base_url, "api_key": "unused", "max_retries": 9}
        rows = {}

        async def ask_for_ever(stream: bool) -> None:
            async with openai.AsyncOpenAI(**options) as client:
                await aforever(partial(aask, client, stream=stream))()

        for title, script, stream in [
            ("a hung request", hangs(), False),
            ("a dripping stream", drips(), True),
            ("the SDK's backoff after 500s", [Reply(status=500)], False),
        ]:
            provider.script = script
            sync = forever(partial(ask, openai.OpenAI(**options), stream=stream))
            async_ = partial(ask_for_ever, stream)
            rows[title] = slowest(partial(BUDGET.run, sync)), slowest(partial(run_async, BUDGET, async_))
    rows["a hung tool"] = (
        slowest(lambda: BUDGET.run(partial(bounded_tool(time.sleep), 30))),
        slowest(lambda: run_async(BUDGET, partial(bounded_tool(asyncio.sleep), 30))),
    )
    print("| stuck in | sync | async |\n|---|---|---|")
    for title, (sync_time, async_time) in rows.items():
        print(f"| {title} | {sync_time:.2f} s | {async_time:.2f} s |")
    return max(map(max, rows.values())) > TARGET


if __name__ == "__main__":
    sys.exit(main())
