"""The CPU that loopbound's hooks add to an HTTP request outside a run, on each client.

    python -m benchmarks.clients [rounds]

A whole request varies by more than the hooks cost. So the figure is the time in each patched method with the
library's own method replaced by one that returns at once, summed over those that a request passes through.
"""

import asyncio
import sys
import time
from collections.abc import Callable
from inspect import iscoroutinefunction

import aiohttp
import botocore.auth
import httpcore
import httpx
import urllib3
from dspy._vendor.lm15.transports import StdlibTransport

import loopbound

CALLS = 20_000
URLLIB3 = [
    (urllib3.HTTPConnectionPool, "_make_request", 3),
    (urllib3.connection.HTTPConnection, "getresponse", 0),
]
# The class, the method, and how many arguments it takes.
PATHS = {
    "httpx": [
        (httpx.Client, "send", 1),
        (httpx.HTTPTransport, "handle_request", 1),
        (httpcore.HTTP11Connection, "handle_request", 1),
    ],
    "httpx, async": [(httpx.AsyncClient, "send", 1), (httpx.AsyncHTTPTransport, "handle_async_request", 1)],
    "requests": URLLIB3,
    "botocore": [*URLLIB3, (botocore.auth.SigV4Auth, "add_auth", 1)],
    "aiohttp": [(aiohttp.ClientSession, "_request", 2)],
    "aiobotocore": [(aiohttp.ClientSession, "_request", 2), (botocore.auth.SigV4Auth, "add_auth", 1)],
    "DSPy": [(StdlibTransport, "stream", 1), (StdlibTransport, "_read_head", 1)],
}


def stub(is_async: bool) -> Callable[..., object]:
    async def awaited(*args: object, **options: object) -> None:
        pass

    return awaited if is_async else lambda *args, **options: None


async def seconds(method: Callable[..., object], arguments: int) -> float:
    args, began = [None] * (arguments + 1), time.process_time()
    if iscoroutinefunction(method):
        for _ in range(CALLS):
            await method(*args)
    else:
        for _ in range(CALLS):
            method(*args)
    return (time.process_time() - began) / CALLS


async def main(rounds: int) -> bool:
    stubs = {hook: stub(iscoroutinefunction(getattr(*hook[:2]))) for path in PATHS.values() for hook in path}
    for (owner, name, _), method in stubs.items():
        setattr(owner, name, method)
    loopbound.Budget().run(str)
    added = {}
    for hook, bare in stubs.items():
        patched = getattr(*hook[:2])
        assert patched is not bare, hook
        times = [(await seconds(patched, hook[2]), await seconds(bare, hook[2])) for _ in range(rounds)]
        added[hook] = min(each[0] for each in times) - min(each[1] for each in times)
    costs = {client: sum(added[hook] for hook in path) for client, path in PATHS.items()}
    print("| client | added to a request outside a run | against httpx |\n|---|---|---|")
    for client, cost in costs.items():
        print(f"| {client} | {cost * 1e6:.2f} µs | {cost / costs['httpx']:.2f} |")
    return any(cost > costs["httpx"] for client, cost in costs.items() if "httpx" not in client)


if __name__ == "__main__":
    sys.exit(asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 15)))
