"""The example service under uvicorn, with many streamed chats at once and a third of the clients leaving.

    python -m benchmarks.service [--quick]

Each store is tried with caps that leave room, and with caps that run out. It fails if a promise is broken.
"""

import argparse
import asyncio
import json
import logging
import multiprocessing
import os
import socket
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from typing import NamedTuple

import aiohttp
import openai
import uvicorn

from examples.service import create_app
from loopbound import open_store
from loopbound.testing import Provider, Reply
from tests.stores.postgres import Postgres

CHATS_PER_TENANT = 30
WORKERS = 2
CAPS = {"roomy": Decimal(10), "tight": Decimal("0.20")}
MOST_OVERCHARGE = Decimal("0.03")
LAST_WORD = "Goodbye."
INPUT_TOKENS = {False: 50, True: 60}
"""Of a client that stays, and of one that leaves: it tells their calls apart in the store."""


class Chat(NamedTuple):
    end: str
    """"whole", "left", "broken off", or the status of a refusal."""
    first_word: float | None


def model(leaves: bool) -> Provider:
    """A short gpt-5 chat: half a second of reasoning, then two seconds of text."""
    text, timing = "Some more words. " * 60 + LAST_WORD, {"delay": 0.5, "drip": 0.1, "chunks": 20}
    reply = Reply(text, input_tokens=INPUT_TOKENS[leaves], output_tokens=500, reasoning_tokens=200, **timing)
    return Provider(reply, stop_on_close=True)


async def to_its_provider(request) -> None:
    """Each tenant has a provider for those who stay and one for those who leave. The question names it."""
    request.url = request.url.join(json.loads(request.content)["messages"][0]["content"] + request.url.path)


def work(listener: socket.socket, base_url: str, store_url: str, cap: str, ready, errors) -> None:
    class CountErrors(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            # A stream that its cap cuts is broken off, which uvicorn logs as an error.
            if not (record.exc_info and record.exc_info[0].__name__ == "BudgetExceeded"):
                errors.value += 1
                print(self.format(record), file=sys.stderr)

    logging.getLogger().addHandler(CountErrors(logging.ERROR))
    sys.stdout = open(os.devnull, "w")  # noqa: SIM115 (the example prints its alerts)
    http = openai.DefaultAsyncHttpxClient(event_hooks={"request": [to_its_provider]})
    app = create_app(
        openai.AsyncOpenAI(base_url=base_url, api_key="unused", http_client=http), store_url, cap
    )
    ready.wait()
    uvicorn.Server(uvicorn.Config(app, log_config=None)).run([listener])


@contextmanager
def service(base_url: str, store_url: str, cap: Decimal) -> Iterator[tuple[str, object]]:
    context = multiprocessing.get_context("spawn")
    ready, errors = context.Barrier(WORKERS + 1), context.Value("i")
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        arguments = listener, base_url, store_url, str(cap), ready, errors
        workers = [context.Process(target=work, args=arguments) for _ in range(WORKERS)]
        for worker in workers:
            worker.start()
        try:
            ready.wait(120)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/chat/", errors
        finally:
            for worker in workers:
                worker.kill()
                worker.join()


async def chat(
    session: aiohttp.ClientSession, url: str, tenant: str, provider: Provider, leaves: bool
) -> Chat:
    began, first_word = time.monotonic(), None
    async with session.post(url, json={"text": provider.url}, headers={"x-tenant": tenant}) as response:
        if response.status != 200:
            return Chat(str(response.status), None)
        try:
            text = await response.content.readany()
            first_word = time.monotonic() - began
            if leaves:
                response.close()
                return Chat("left", first_word)
            text += await response.content.read()
        except aiohttp.ClientPayloadError:
            return Chat("broken off", first_word)
    return Chat("whole" if text.decode().endswith(LAST_WORD) else "cut unnoticed", first_word)


async def crowd(url: str, providers: dict[str, dict[bool, Provider]], each: int) -> list[Chat]:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        leaving = [number % 3 == 1 for number in range(each)]
        return await asyncio.gather(
            *(
                chat(session, url, tenant, pair[leaves], leaves)
                for leaves in leaving
                for tenant, pair in providers.items()
            )
        )


def total(charges: list) -> Decimal:
    return sum(each.usd for each in charges)


def measure(store_url: str, cap: Decimal, chats: int) -> tuple[dict[str, object], list[str]]:
    """The figures, and the promises that were broken."""
    store, tenants = open_store(store_url), [f"tenant-{n}" for n in range(chats // CHATS_PER_TENANT)]
    with ExitStack() as stack:
        spare = stack.enter_context(model(False))
        providers = {
            name: {leaves: stack.enter_context(model(leaves)) for leaves in (False, True)} for name in tenants
        }
        url, errors = stack.enter_context(service(spare.base_url, store_url, cap))
        asyncio.run(crowd(url, {f"warm-up-{n}": {False: spare} for n in range(4 * WORKERS)}, 1))
        began = time.monotonic()
        results = asyncio.run(crowd(url, providers, CHATS_PER_TENANT))
        seconds = time.monotonic() - began
        time.sleep(4)  # for the streams that were left to end, on both sides
        runs = [run for run in store.runs(limit=10 * chats) if run.tenant in tenants]
        balances = [record for record in store.tenants() if record.tenant in tenants]
    charges = [step.usage for run in runs for step in store.steps(run.run_id)]
    completed = [each for each in charges if not each.estimated and each.input_tokens == INPUT_TOKENS[False]]
    stayed, left = ([pair[leaves].bill for pair in providers.values()] for leaves in (False, True))
    dearest = max(one.usd + other.usd for one, other in zip(stayed, left, strict=True))
    too_much = total(charges) - total(stayed + left)
    # The bill does not list calls, so the whole of the largest estimate stands for the worst overcharge.
    overcharge = max((each.usd for each in charges if each.estimated), default=0)
    ends, statuses = Counter(each.end for each in results), Counter(run.status for run in runs)
    first_word = statistics.median(each.first_word for each in results if each.first_word)
    promises = {
        "no cap is passed": dearest <= cap and all(each.spent.usd <= cap for each in balances),
        "no hold is left": not any(each.held.usd or each.held.model_calls for each in balances),
        "each chat has a run that ended": len(runs) == chats
        and statuses.keys() <= {"complete", "cancelled", "incomplete"},
        "completed calls equal the bill": total(completed) == total(stayed),
        "every billed call is in the store": len(charges) >= sum(bill.calls for bill in stayed + left)
        and too_much >= 0,
        "a disconnect is overcharged by at most 3 cents": overcharge <= MOST_OVERCHARGE,
        "a cap cuts at most one reply of each tenant": ends["broken off"] <= len(tenants),
        "no client gets an error": ends.keys() <= {"whole", "left", "429", "broken off"} and not errors.value,
        "with room, nobody is refused": cap != CAPS["roomy"] or ends.keys() <= {"whole", "left"},
    }
    figures = {
        "whole": ends["whole"],
        "left": ends["left"],
        "429": ends["429"],
        "cut by the cap": ends["broken off"],
        "dearest tenant's bill": f"${dearest:.3f}",
        "a disconnect's overcharge, mean": f"${too_much / max(1, ends['left']):.3f}",
        "at most": f"${overcharge:.3f}",
        "first word, median": f"{first_word:.1f} s",
        "all": f"{seconds:.1f} s",
    }
    broken = [f"not true that {promise}" for promise, is_kept in promises.items() if not is_kept]
    stops = {run.stop.bound: run.stop.detail for run in runs if run.stop}
    return figures, broken and [*broken, f"{ends}, {statuses}, {stops}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="60 chats, not 300")
    chats, broken = 60 if parser.parse_args().quick else 300, []
    with tempfile.TemporaryDirectory() as folder, Postgres(fsync=True) as postgres:
        stores = {
            "SQLite": lambda name: f"sqlite:///{folder}/{name}.db",
            "PostgreSQL": lambda _: postgres.new_url(),
        }
        for number, (store, name) in enumerate((store, name) for store in stores for name in CAPS):
            figures, failures = measure(stores[store](name), CAPS[name], chats)
            if not number:
                print("| store | cap |", " | ".join(figures), "|\n" + "|---" * (len(figures) + 2) + "|")
            print(f"| {store} | ${CAPS[name]} |", " | ".join(map(str, figures.values())), "|", flush=True)
            broken += [f"{store}, ${CAPS[name]}: {failure}" for failure in failures]
    sys.exit("\n".join(broken) or None)


if __name__ == "__main__":
    main()
