"""The time that the gateway of `loopbound run` adds to a model call.

    python -m benchmarks.gateway [calls]

A client in a process of its own alternates between the scripted provider and the gateway in front of it, on
connections that it keeps. The figure is the difference of the medians, each to the end of the reply.
"""

import http.client
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from urllib.parse import urlsplit

TARGET_MS = 3
# The bytes of the prompt, whether the reply is a stream, and whether the run has a SQLite store.
CASES = {
    "a 2 kB prompt": (2_000, False, False),
    "a 100 kB prompt": (100_000, False, False),
    "a stream of 50 chunks": (2_000, True, False),
    "a 2 kB prompt, with a SQLite store": (2_000, False, True),
}
WARM_UP = 20


def client(direct: str, case: str, calls: int) -> None:
    size, stream, _ = CASES[case]
    urls = [urlsplit(url) for url in (direct, os.environ["OPENAI_BASE_URL"])]
    connections = [http.client.HTTPConnection(url.netloc) for url in urls]
    times: list[list[float]] = [[], []]
    for number in range(WARM_UP + calls):
        messages = [{"role": "user", "content": f"Question {number}. " + "word " * (size // 5)}]
        body = json.dumps({"model": "gpt-4o", "messages": messages, "stream": stream}).encode()
        for url, connection, taken in zip(urls, connections, times, strict=True):
            began = time.perf_counter()
            connection.request("POST", f"{url.path}/chat/completions", body)
            response = connection.getresponse()
            content = response.read()
            taken.append(1000 * (time.perf_counter() - began))
            assert response.status == 200, content
    print(json.dumps([statistics.median(taken[WARM_UP:]) for taken in times]))


def measure(case: str, calls: int) -> list[float]:
    from loopbound.testing import Provider, Reply

    def script(request):
        return Reply(" ".join(f"word{request.number}-{n}" for n in range(50)), chunks=50)

    with Provider(script, cutoff=10**6) as provider, tempfile.TemporaryDirectory() as folder:
        store = f"sqlite:///{folder}/store.db" if CASES[case][2] else "memory"
        flags = ["--usd", "1000", "--model-calls", "1m", "--store", store]
        program = [sys.executable, __file__, provider.base_url, case, str(calls)]
        command = [sys.executable, "-m", "loopbound", "run", *flags, "--", *program]
        env = os.environ | provider.env | {"no_proxy": "*"}
        result = subprocess.run(command, env=env, capture_output=True, text=True)
        assert f"complete ({WARM_UP + calls:,} model calls" in result.stderr, result.stderr
        return json.loads(result.stdout)


def main(calls: int) -> bool:
    print("| call | direct, ms | through the gateway, ms | added, ms |\n|---|---|---|---|")
    worst = 0.0
    for case in CASES:
        direct, through = measure(case, calls)
        print(f"| {case} | {direct:.2f} | {through:.2f} | {through - direct:.2f} |", flush=True)
        worst = max(worst, through - direct)
    return worst > TARGET_MS


if __name__ == "__main__":
    if len(sys.argv) == 4:
        client(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    else:
        sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 500))
