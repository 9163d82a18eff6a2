"""What the tests' child processes do. A spawned child imports this, so it imports little."""

import contextlib
import json
import os
import urllib.request

import loopbound


def ask(url, row=0):
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": f"Label row {row}."}]}
    request = urllib.request.Request(
        f"{url}/chat/completions", json.dumps(body).encode(), {"content-type": "application/json"}
    )
    with urllib.request.urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]["content"]


def ask_often(url):
    for row in range(12):
        with contextlib.suppress(loopbound.BudgetExceeded):
            ask(url, f"{os.getpid()}-{row}")


def serve(url, jobs, done):
    while jobs.get():
        done.put(ask(url))


def run_id():
    run = loopbound.current_run()
    return run and run.run_id
