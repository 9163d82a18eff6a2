"""The time that the gateway of `loopbound run` adds to a model call.

    python -m benchmarks.gateway [calls]

The scripted provider plays api.openai.com, over TLS, behind a proxy on loopback. A client in a process of its
own alternates between that proxy and the gateway in front of it, on connections that it keeps. The figure is
the difference of the medians.
"""

import json
import os
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import httpx

TARGET_MS = 2
WARM_UP = 20
URL = "https://api.openai.com/v1/chat/completions"


class Case(NamedTuple):
    prompt_bytes: int = 2_000
    stream: bool = False
    to_first_chunk: bool = False
    """The provider then waits 25 ms between chunks, so one that was held back would show."""
    http2: bool = False
    """Only the gateway speaks it, so the figure includes what HTTP/2 costs the client."""
    store: bool = False
    """Its two commits are the store's cost, so the target does not apply."""


CASES = {
    "a 2 kB prompt": Case(),
    "a 100 kB prompt": Case(prompt_bytes=100_000),
    "a stream of 50 chunks": Case(stream=True),
    "a slow stream's first chunk": Case(stream=True, to_first_chunk=True),
    "a 2 kB prompt, on HTTP/2": Case(http2=True),
    "a 2 kB prompt, with a SQLite store": Case(store=True),
}


def client(direct: str, case: Case, calls: int) -> None:
    roots = ssl.create_default_context(cafile=os.environ["SSL_CERT_FILE"])
    proxies = (direct, os.environ["HTTPS_PROXY"])
    clients = [httpx.Client(proxy=each, verify=roots, http2=case.http2, trust_env=False) for each in proxies]
    times: list[list[float]] = [[], []]
    for number in range(WARM_UP + calls):
        messages = [{"role": "user", "content": f"Question {number}. " + "word " * (case.prompt_bytes // 5)}]
        body = json.dumps({"model": "gpt-4o", "messages": messages, "stream": case.stream}).encode()
        for http, taken in zip(clients, times, strict=True):
            began = time.perf_counter()
            with http.stream("POST", URL, content=body) as response:
                arrivals = [time.perf_counter() for _ in response.raise_for_status().iter_raw()]
            taken.append(1000 * (arrivals[0 if case.to_first_chunk else -1] - began))
    print(json.dumps([statistics.median(taken[WARM_UP:]) for taken in times]))


def measure(name: str, calls: int) -> list[float]:
    from loopbound.testing import Provider, Reply
    from tests.gateway.internet import Internet

    case = CASES[name]
    calls, chunks, drip = (calls // 5, 2, 0.025) if case.to_first_chunk else (calls, 50, 0)

    def script(request):
        return Reply(" ".join(f"word{request.number}-{n}" for n in range(50)), chunks=chunks, drip=drip)

    with (
        Provider(script, cutoff=10**6) as provider,
        tempfile.TemporaryDirectory() as folder,
        Internet(provider, Path(folder)) as internet,
    ):
        store = f"sqlite:///{folder}/store.db" if case.store else "memory"
        flags = ["--usd", "1000", "--model-calls", "1m", "--store", store]
        program = [sys.executable, __file__, internet.proxy, name, str(calls)]
        command = [sys.executable, "-m", "loopbound", "run", *flags, "--", *program]
        env = os.environ | internet.trust | {"https_proxy": internet.proxy, "no_proxy": "localhost"}
        result = subprocess.run(command, env=env, capture_output=True, text=True)
        assert f"complete ({WARM_UP + calls:,} model calls" in result.stderr, result.stderr
        return json.loads(result.stdout)


def main(calls: int) -> bool:
    print("| call | direct, ms | through the gateway, ms | added, ms |\n|---|---|---|---|")
    is_missed = False
    for name, case in CASES.items():
        direct, through = measure(name, calls)
        print(f"| {name} | {direct:.2f} | {through:.2f} | {through - direct:.2f} |", flush=True)
        is_missed |= through - direct > TARGET_MS and not case.store
    return is_missed


if __name__ == "__main__":
    if len(sys.argv) == 4:
        client(sys.argv[1], CASES[sys.argv[2]], int(sys.argv[3]))
    else:
        sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 500))
