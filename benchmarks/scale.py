"""What loopbound costs when it is idle, in a long run, in many runs, and to import.

    python -m benchmarks.scale

The model here is a function behind httpx's mock transport, so that loopbound is most of what is measured.
"""

import asyncio
import gc
import itertools
import os
import statistics
import subprocess
import sys
import threading
import time
import timeit
import tracemalloc
from collections.abc import Callable

import httpx2

import loopbound
from loopbound import Budget, bounded_tool

Row = tuple[str, str, str, bool]
ROOMY = Budget(model_calls=10**9, tokens=10**12, seconds=10**6, usd=10**6)
URL = "http://127.0.0.1/v1/chat/completions"
numbers = itertools.count()
served = itertools.count()


def model(request: httpx2.Request) -> httpx2.Response:
    choice = {"message": {"content": f"Answer {next(served)}"}, "finish_reason": "stop"}
    return httpx2.Response(
        200, json={"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 3}}
    )


def body() -> dict[str, object]:
    return {"model": "gpt-4o", "messages": [{"role": "user", "content": f"Question {next(numbers)}"}]}


client = httpx2.Client(transport=httpx2.MockTransport(model))
tool = bounded_tool(lambda n: n, "search")


def step() -> None:
    client.post(URL, json=body()).raise_for_status()
    tool(next(numbers))


def idle() -> Row:
    """A closed client's `send` fails at once, so the hook's own cost is not lost in noise."""
    closed, request = httpx2.Client(verify=False), httpx2.Request("POST", URL)
    closed.close()

    def send() -> None:
        try:  # noqa: SIM105
            closed.send(request, stream=True)
        except RuntimeError:
            pass

    def best() -> float:
        return min(timeit.repeat(send, number=20_000, repeat=15)) / 20_000

    loopbound.unpatch()
    without = best()
    Budget().run(int)
    added = (best() - without) * 1e6
    return "added to an HTTP request outside a run", f"{added:.2f} µs", "under 2 µs", added < 2


def traced(work: Callable[[], object]) -> int:
    work()
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


def long_run() -> list[Row]:
    def timed(bound: Callable[[], None]) -> float:
        return timeit.timeit(bound, number=10, timer=time.process_time)

    with ROOMY.start() as run:
        old = run.bind(step)
    tracemalloc.start()
    sizes = [traced(lambda: [old() for _ in range(5000)] and None) for _ in range(2)]
    tracemalloc.stop()
    ratios = []
    for _ in range(101):
        with ROOMY.start() as run:
            young = run.bind(step)
        timed(young)
        ratios.append(timed(old) / timed(young))
    ratio, growth = statistics.median(ratios), (sizes[1] - sizes[0]) / 1e3
    return [
        ("step 10,000 of a run against step 10", f"{ratio:.2f} times", "at most 1.1", ratio <= 1.1),
        ("memory from step 5,000 to step 10,000", f"{growth:+.0f} kB", "bounded", growth < 100),
    ]


def concurrent_runs() -> Row:
    async def slow_model(request: httpx2.Request) -> httpx2.Response:
        await asyncio.sleep(0.05)
        threads.append(threading.active_count())
        return model(request)

    async def runaway() -> None:
        while True:
            (await aclient.post(URL, json=body())).raise_for_status()

    async def all_at_once() -> list[loopbound.Outcome]:
        return await asyncio.gather(*(Budget(model_calls=5, seconds=600).arun(runaway) for _ in range(1000)))

    threads: list[int] = []
    aclient = httpx2.AsyncClient(transport=httpx2.MockTransport(slow_model))
    counts = {outcome.usage.model_calls for outcome in asyncio.run(all_at_once())}
    figure = f"{len(threads):,} requests, {max(threads)} threads"
    met = (counts, len(threads)) == ({5}, 5000) and max(threads) < 10
    return "1,000 concurrent runs of 5 calls", figure, "exact; no thread for each run", met


def many_runs() -> Row:
    def half() -> None:
        for _ in range(10_000):
            assert ROOMY.run(step).usage.model_calls == 1

    blocks = []
    for _ in range(2):
        half()
        gc.collect()
        blocks.append(sys.getallocatedblocks())
    growth = blocks[1] / blocks[0] - 1
    return "allocated blocks from run 10,000 to run 20,000", f"{growth:+.2%}", "flat", growth < 0.01


def importing() -> Row:
    code = "import openai, time; t = time.perf_counter(); import loopbound; print(time.perf_counter() - t)"
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}  # an installed package has its bytecode
    times = [float(subprocess.check_output([sys.executable, "-c", code], env=env)) for _ in range(9)]
    ms = statistics.median(times) * 1e3
    return "`import loopbound` after `import openai`", f"{ms:.0f} ms", "under 50 ms", ms < 50


def main() -> int:
    rows = [idle(), *long_run(), concurrent_runs(), many_runs(), importing()]
    print("| figure | measured | target | met |\n|---|---|---|---|")
    for title, figure, target, met in rows:
        print(f"| {title} | {figure} | {target} | {'yes' if met else 'NO'} |")
    return not all(row[3] for row in rows)


if __name__ == "__main__":
    sys.exit(main())
