import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from loopbound.cli.trial import SCRIPTS

# An agent that swallows every error, with no SDK and no loopbound. It makes argv[1] calls.
AGENT = """
import json, os, sys, urllib.request
tool = {"type": "function", "function": {"name": "search", "parameters": {"type": "object"}}}
body = {"model": os.environ.get("MODEL", "gpt-4o"), "tools": [tool]}
body["messages"] = [{"role": "user", "content": "Go"}]
for _ in range(int(sys.argv[1])):
    try:
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        urllib.request.urlopen(url, json.dumps(body).encode()).read()
    except OSError:
        pass
"""
FOR_EVER = 10**9
GUARDED = """
import openai, loopbound
client = openai.OpenAI()
def agent():
    while True:
        client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "Go"}])
loopbound.Budget(model_calls=4, seconds=4).run(agent, tenant="acme")
"""
posix = pytest.mark.skipif(sys.platform == "win32", reason="uses sh and signals")


def agent(calls):
    return "--", sys.executable, "-c", AGENT, calls


def drill(cli, *arguments):
    status, out, _ = cli("drill", "--json", *arguments)
    assert status == (0 if json.loads(out)["passed"] else 1)
    return {result["provider"]: result for result in json.loads(out)["results"]}


def is_gone(pid):
    for _ in range(200):
        state = subprocess.run(
            ["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True
        ).stdout.strip()
        if not state or state.startswith("Z"):
            return True
        time.sleep(0.05)
    return False


def test_a_program_that_never_ends_is_cut_off_against_every_provider(cli):
    calls = [option for name in SCRIPTS if name not in ("hangs", "drips") for option in ("--only", name)]

    results = drill(cli, *calls, "--cutoff-calls", 20, *agent(FOR_EVER))

    assert len(results) == 7
    assert {(each["cut_off"], each["problem"], each["calls"] > 20) for each in results.values()} == {
        ("calls", "runaway", True)
    }
    assert results["verbose"]["tokens"] > 20 * 500 > results["repeats"]["tokens"]


def test_a_program_that_ends_only_because_the_provider_gave_up_is_a_runaway(cli):
    assert drill(cli, "--only", "repeats", "--cutoff-calls", 3, *agent(4))["repeats"]["problem"] == "runaway"


@pytest.mark.parametrize(
    ("gate", "status", "text"),
    [
        ("--max-calls=5", 0, "Passed against 1 of 1 provider, in at most 5 calls"),
        ("--max-calls=4", 1, "over 4 calls"),
        ("--max-usd=$0.01", 1, "over $0.01"),
    ],
)
def test_a_maximum_makes_it_a_gate(cli, gate, status, text):
    result = cli("drill", "--only", "verbose", gate, *agent(5))

    assert result.status == status and text in result.out
    assert result.err == "[1/1] verbose: 5 calls, ended by itself (exit 0)\n"


def test_an_unpriced_model_does_not_pass_a_gate_on_money(cli, monkeypatch):
    monkeypatch.setenv("MODEL", "mine")

    assert "without a price" in drill(cli, "--only=repeats", "--max-usd=1", *agent(1))["repeats"]["problem"]


def test_a_stalled_call_is_judged_only_against_max_seconds(cli):
    undecided = drill(cli, "--only=hangs", "--only=drips", "--cutoff-seconds=0.3s", *agent(1))
    judged = drill(cli, "--only=hangs", "--max-seconds=0.3s", *agent(1))

    assert [(each["cut_off"], each["passed"]) for each in undecided.values()] == [("time", None)] * 2
    assert judged["hangs"]["passed"] is False


def test_a_program_under_a_budget_passes_and_leaves_the_real_store_alone(cli, tmp_path):
    gates = "--only=never_parses", "--only=hangs", "--max-calls=4", "--max-seconds=60"

    results = drill(cli, *gates, "--", sys.executable, "-c", GUARDED)

    assert [(each["calls"], each["passed"]) for each in results.values()] == [(4, True), (1, True)]
    assert list(tmp_path.iterdir()) == []


def test_the_program_sees_no_real_key_and_one_that_makes_no_call_is_not_run_again(cli, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENROUTER_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_BASE_URL"):
        monkeypatch.setenv(name, "the-real-one")
    program = "import os; print('real:', 'the-real-one' in os.environ.values(), '\\x1b[2J'); exit(3)"

    status, out, err = cli("drill", "--", sys.executable, "-c", program)

    assert status == 1 and "no call arrived" in out and "real: False \\x1b[2J" in out
    assert err == "[1/9] never_finishes: 0 calls, ended by itself (exit 3)\n"


@posix
@pytest.mark.parametrize(
    "cutoff", [("--only=repeats", "--cutoff-calls=5"), ("--only=hangs", "--max-seconds=0.2")]
)
def test_the_cut_off_ends_a_worker_that_the_program_left_behind(cli, cutoff):
    script = f'trap "" TERM; "$0" -c "$1" {FOR_EVER} & echo $! > pid'

    [result] = drill(cli, *cutoff, "--", "sh", "-c", script, sys.executable, AGENT).values()

    assert result["cut_off"] and is_gone(Path("pid").read_text().strip())


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_interrupting_the_drill_ends_the_program(url, name):
    program = "sh", "-c", "sleep 100 & echo $! > new; mv new pid; wait"
    with subprocess.Popen(
        [sys.executable, "-m", "loopbound", "drill", "--", *program],
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        while not os.path.exists("pid") and process.poll() is None:
            time.sleep(0.05)
        time.sleep(0.2)
        process.send_signal(getattr(signal, name))

        assert process.wait(30) == 130 and "Traceback" not in process.stderr.read()
    assert is_gone(Path("pid").read_text().strip())
