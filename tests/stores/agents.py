"""Agents on the OpenAI SDK, and worker processes to run them in."""

import multiprocessing
import time
from contextlib import contextmanager

import openai

from loopbound import Budget, Price
from loopbound.testing import Provider

# Input is free and an output token costs a tenth of a cent, so that a call's price is a round number.
MODEL, RATES = "flat", {"input": 0, "output": 1000}


def flat_provider(script):
    return Provider(script, cutoff=100_000, prices={MODEL: RATES})


def budget(url, **fields):
    return Budget(store=url, prices={MODEL: Price(**RATES)}, **{"repeats": None, **fields})


def asker(provider):
    """A function that makes one model call, holding at most `cents`. Make one in each process."""
    client = openai.OpenAI(base_url=provider.base_url, api_key="dummy", max_retries=0)

    def ask(cents=1, text="Go on.", **more):
        messages = [{"role": "user", "content": text}]
        return client.chat.completions.create(model=MODEL, messages=messages, max_tokens=cents * 10, **more)

    return ask


def forever(ask, *args, **more):
    def agent():
        while True:
            ask(*args, **more)

    return agent


@contextmanager
def worker(work):
    """Run `work` in another process. Yields the process, with a `result()` that waits for it."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=lambda: writer.send(work()), daemon=True)
    process.start()
    writer.close()
    process.result = reader.recv
    try:
        yield process
    finally:
        process.kill()
        process.join()
        reader.close()


def elsewhere(work):
    with worker(work) as process:
        return process.result()


def until(condition, seconds=40):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result
