"""The CPU that loopbound adds to a call, beside the SDK's own and beside runbound.

    python -m benchmarks.overhead

Each contender has a process of its own, and so has the provider. They take turns in short rounds, and the
figure is the median over rounds of the client process's CPU time.
"""

import contextlib
import inspect
import itertools
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection

ROUNDS = 41
CALLS = {"small": 30, "prose": 8, "code": 8, "fresh": 8, "stream": 1}
SIZE = 200_000
MOST_FOR_NOTING = 40e-6


def serve(pipe: Connection) -> None:
    from loopbound.testing import Provider, Reply, Request

    def script(request: Request) -> Reply:
        if request.stream:
            return Reply("".join(f"{n:04} " for n in range(2000)), chunks=2000)
        return Reply(f"Answer {request.number}.")

    with Provider(script, cutoff=10**9) as provider:
        pipe.send(provider.base_url)
        while pipe.recv():
            calls = provider.bill.calls
            provider.reset()
            pipe.send(calls)


def guard(contender: str) -> Callable[[], contextlib.AbstractContextManager[object]]:
    if contender == "loopbound":
        from loopbound import Budget

        return Budget(model_calls=10**9, tokens=10**12, seconds=10**6, usd=10**6).start
    if contender == "tight":  # gpt-5's worst case does not fit half of this, so each request gets a cap
        from loopbound import Budget

        return Budget(tokens=5 * 10**6, usd=2).start
    if contender == "runbound":
        import runbound

        runbound.init(
            token="",
            control_plane_url="",
            export_events=False,
            coverage_check_seconds=None,
            on_anomaly="raise",
            budget_admission=True,
            max_steps=10**9,
            max_total_tokens=10**12,
            budget_usd=1e9,
            max_session_seconds=1e6,
        )
    return contextlib.nullcontext


def work(contender: str, base_url: str, pipe: Connection) -> None:
    import argparse

    import openai

    start = guard(contender)
    create = openai.OpenAI(base_url=base_url, api_key="unused").chat.completions.create
    context = {
        "small": "You are helpful.",
        "stream": "You are helpful.",
        "prose": ("The quick brown fox jumps over the lazy dog, and then it rests. " * 4000)[:SIZE],
        "code": (inspect.getsource(argparse) * 3)[:SIZE],
    }
    numbers = itertools.count()

    def call(case: str) -> float:
        number = next(numbers)
        question = {"role": "user", "content": f"Question {number}"}
        text = context["prose"].replace("fox", f"{number % 1000:03}") if case == "fresh" else context[case]
        messages = [{"role": "system", "content": text}, question]
        began = time.process_time()
        reply = create(model="gpt-5", messages=messages, stream=case == "stream")
        for _ in reply if case == "stream" else ():
            pass
        return time.process_time() - began

    while case := pipe.recv():
        with start():
            call(case)  # the process has been idle, so its caches are cold
            seconds = statistics.mean(call(case) for _ in range(CALLS[case]))
        pipe.send(seconds)


@contextlib.contextmanager
def process(target: Callable[..., None], *args: str) -> Iterator[Connection]:
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("spawn").Process(target=target, args=(*args, theirs), daemon=True)
    child.start()
    theirs.close()
    yield ours
    ours.send(None)
    child.join()


def ask(pipe: Connection, message: object) -> float:
    pipe.send(message)
    return pipe.recv()


def measure() -> dict[str, dict[str, float]]:
    """For each case, the SDK's own seconds and the seconds that each guard adds."""
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(process(serve))
        url = server.recv()
        workers = {
            name: stack.enter_context(process(work, name, url))
            for name in ("sdk", "loopbound", "tight", "runbound")
        }
        figures = {}
        for case, calls in CALLS.items():
            rounds = []
            for _ in range(ROUNDS):
                rounds.append({name: ask(pipe, case) for name, pipe in workers.items()})
                assert ask(server, True) == len(workers) * (calls + 1)
            figures[case] = {
                name: statistics.median(each[name] - each["sdk"] * (name != "sdk") for each in rounds)
                for name in workers
            }
        return figures


def noting_places(base_url: str, pipe: Connection) -> None:
    """It is lost in the noise between processes, so its two steps are timed where they run."""
    import openai

    from loopbound import Budget
    from loopbound.features.diagnosis import plugin

    spans: list[float] = []

    def timed(step: Callable[..., object]) -> Callable[..., object]:
        def run(*args: object) -> object:
            began = time.perf_counter()
            result = step(*args)
            spans[-1] += time.perf_counter() - began
            return result

        run.__code__ = run.__code__.replace(co_filename=plugin.__file__)  # or it would be the place found
        return run

    plugin.Diagnose.for_model, plugin._Note.after = (
        timed(plugin.Diagnose.for_model),
        timed(plugin._Note.after),
    )
    create = openai.OpenAI(base_url=base_url, api_key="unused").chat.completions.create
    while pipe.recv():
        with Budget(model_calls=10**9).start():
            for number in range(300):
                spans.append(0)
                create(model="gpt-5", messages=[{"role": "user", "content": f"Question {number}"}])
        pipe.send(statistics.median(spans))


def measure_noting() -> float:
    with process(serve) as server, process(noting_places, server.recv()) as worker:
        return ask(worker, True)


def main() -> int:
    figures, noting = measure(), measure_noting()
    rows = [
        ("one small call", "small", figures["small"]["runbound"], "runbound's"),
        ("a 200 KB prompt of prose", "prose", 0.15 * figures["prose"]["sdk"], "15%"),
        ("a 200 KB prompt of source code", "code", 0.15 * figures["code"]["sdk"], "15%"),
        ("a 200 KB prompt that is new on every call", "fresh", 0.15 * figures["fresh"]["sdk"], "15%"),
        ("a stream of 2,000 chunks", "stream", 0.10 * figures["stream"]["sdk"], "10%"),
    ]
    print("| CPU | the SDK alone | loopbound adds | under `usd=2` | runbound adds | target | met |")
    print("|---" * 7 + "|")
    for title, case, most, target in rows:
        sdk, *others = figures[case].values()
        added = " | ".join(f"{each * 1e6:,.0f} µs ({each / sdk:.0%})" for each in others)
        is_met = max(others[:2]) <= most
        print(f"| {title} | {sdk * 1e6:,.0f} µs | {added} | {target} | {'yes' if is_met else 'NO'} |")
    is_slow = noting > MOST_FOR_NOTING
    print(f"| of that, noting places | | {noting * 1e6:,.0f} µs | | | 40 µs | {'NO' if is_slow else 'yes'} |")
    return is_slow or any(
        max(figures[case]["loopbound"], figures[case]["tight"]) > most for _, case, most, _ in rows
    )


if __name__ == "__main__":
    sys.exit(main())
