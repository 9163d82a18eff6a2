"""Programs that know nothing of loopbound, judged by the provider's bill."""

import json
import subprocess
import sys
import threading
import time
from decimal import Decimal
from pathlib import Path

import pytest

from loopbound import Budget, current_run, open_store, testing
from loopbound.cli import main
from loopbound.testing import Reply
from tests.gateway.kit import CHAT, RUN, python
from tests.stores.agents import until

STORE = "sqlite:///store.db"
with_tools = pytest.mark.parametrize("program", ["node-openai", "node-anthropic", "python"], indirect=True)
with_curl = pytest.mark.parametrize("program", ["curl"], indirect=True)


def test_ten_calls_are_ten(run, provider, program):
    provider.script = testing.never_finishes()
    status, out, err = run("--model-calls", 10, "--", *program, "ask")
    assert (status, provider.bill.calls) == (3, 10)
    assert "step 10." in out
    assert "loopbound: Stopped after 10 of 10 model calls" in err and "Raise --model-calls if" in err


def test_a_money_cap_holds_under_32_parallel_requests(run, provider, program):
    provider.script = lambda request: Reply(f"Reply {request.number}", output_tokens=4000, delay=0.1)
    status, _, _ = run("--usd", "1.50", "--", *program, "parallel")
    assert status == 3
    assert Decimal("1.2") < provider.bill.usd <= Decimal("1.5")
    assert provider.peak_concurrency > 4


def test_the_deadline_ends_a_call_that_hangs(run, provider, program):
    provider.script, began = testing.hangs(), time.monotonic()
    status, _, err = run("--seconds", "3s", "--", *program, "ask")
    assert (status, provider.bill.calls) == (3, 1)
    assert time.monotonic() - began < 10
    assert "of 3 s" in err


def test_a_stream_arrives_chunk_by_chunk(provider, program):
    provider.script = Reply("".join(f"piece{n} " for n in range(5)), chunks=5, drip=0.2)
    with (
        Budget(usd=1).start() as run,
        subprocess.Popen([*program, "stream"], env=run.environ(), stdout=subprocess.PIPE) as child,
    ):
        times = [time.monotonic() for line in child.stdout if b"piece" in line]
    assert (child.returncode, len(times)) == (0, 5)
    assert times[-1] - times[0] > 0.4
    assert (run.outcome.usage.usd, run.outcome.hard) == (provider.bill.usd, True)


@with_tools
def test_a_healthy_program_is_unchanged(run, provider, program):
    provider.script = testing.finishes(after=2, text="Found it.")
    alone = subprocess.run([*program, "agent"], capture_output=True, text=True)
    bill, sent = provider.bill, provider.requests
    provider.reset()
    status, out, err = run("--usd", 50, "--", *program, "agent")
    assert (status, out) == (alone.returncode, alone.stdout) == (0, "Found it.\n")
    assert (provider.bill.calls, provider.bill.usd) == (3, bill.usd)
    assert provider.requests[0].raw == sent[0].raw
    of_one_hop = {"connection": None, "accept-encoding": None}
    assert provider.requests[0].headers | of_one_hop == sent[0].headers | of_one_hop
    assert "complete (3 model calls" in err and err.count("\n") == 1


@with_tools
def test_a_loop_is_stopped_long_before_the_bound(run, provider, program):
    provider.script = testing.repeats()
    status, _, err = run("--model-calls", 100, "--", *program, "agent")
    assert status == 3 and provider.bill.calls < 10
    assert "search" in err.rpartition("loopbound: Stopped")[2]


@pytest.mark.parametrize("program", ["node-openai", "node-anthropic"], indirect=True)
def test_a_stream_that_the_deadline_cuts_is_an_error_in_the_program(provider, program):
    provider.script, children = testing.drips(), []

    def work():
        children.append(
            subprocess.run([*program, "stream"], env=current_run().environ(), capture_output=True)
        )

    assert Budget(seconds=3).run(work).stop.bound == "seconds"
    assert children[0].returncode == 1 and b"[loopbound] Stopped" in children[0].stderr


@with_curl
def test_runs_share_a_tenants_cap(run, provider, program):
    provider.script = lambda request: Reply(f"Reply {request.number}", output_tokens=1500)
    flags = ["--store", STORE, "--tenant", "acme", "--tenant-usd", "0.10", "--name", "nightly"]
    results = [run(*flags, "--run-id", f"job-{n}", "--", *program, "ask") for n in range(2)]
    assert all(status == 3 and 'tenant "acme"' in err for status, _, err in results)
    assert Decimal("0.08") < provider.bill.usd <= Decimal("0.10")
    record = open_store(STORE).run("job-0")
    assert (record.name, record.tenant, record.task, record.status) == ("nightly", "acme", "sh", "incomplete")
    assert not any(b"dummy-key" in path.read_bytes() for path in Path().glob("store.db*"))


@with_curl
def test_loopbound_stop_ends_the_program_and_it_does_not_start_again(run, provider, program):
    provider.script = testing.hangs()

    def operator():
        until(lambda: provider.bill.calls)
        subprocess.run(
            [*RUN[:-1], "stop", "job", "--store", STORE, "--reason", "Too dear."], capture_output=True
        )

    threading.Thread(target=operator).start()
    command = ["--store", STORE, "--run-id", "job", "--seconds", 60, "--", *program, "ask"]
    status, _, err = run(*command)
    assert status == 3 and "Too dear." in err
    assert (run(*command).status, provider.bill.calls) == (2, 1)


@with_curl
def test_a_budget_file_with_a_flag_on_top(run, provider, program):
    Path("budgets.toml").write_text("model_calls = 2\n[budgets.ci]\nmodel_calls = 4\n")
    for flags, calls in (([], 2), (["--name", "ci"], 4), (["--name", "ci", "--model-calls", 3], 3)):
        provider.reset()
        assert run("--budget", "budgets.toml", *flags, *program, "ask").status == 3
        assert provider.bill.calls == calls


@pytest.mark.parametrize(
    "flags, status, warned",
    [
        (["--usd", 1], 4, True),
        (["--model-calls", 10], 4, True),
        (["--tokens", "1m"], 4, True),
        (["--seconds", 60, "--usd", "none"], 0, True),
        (["--usd", 1, "--allow-no-calls"], 0, False),
    ],
)
def test_an_escape_is_no_success(run, provider, flags, status, warned):
    direct = f"curl -s --noproxy '*' {provider.base_url}/chat/completions -d '{json.dumps(CHAT)}'"
    script = f'{direct}; curl -s "$OPENAI_BASE_URL/models"'
    result = run(*flags, "--store", STORE, "--run-id", "job", "sh", "-c", script)
    assert (result.status, provider.bill.calls) == (status, 1)
    assert ("No model call was seen" in result.err and "--host" in result.err) == warned
    assert open_store(STORE).run("job").status == ("failed" if status else "complete")


def test_a_program_that_fails_before_any_call_keeps_its_status(run):
    assert run("--usd", 1, "sh", "-c", "exit 7").status == 7


@pytest.mark.parametrize(
    "flags, model, advice",
    [
        (["--model-calls", 0], "gpt-4o", "--model-calls"),
        (["--tokens", 5], "claude-sonnet-5", "--tokens"),
        (["--usd", 1], "house-7b", '"prices" in a --budget file'),
    ],
)
def test_a_refusal_speaks_of_flags(run, flags, model, advice):
    body = json.dumps({"model": model, "messages": [{"role": "user", "content": "Hello. " * 1000}]})
    _, out, err = run(*flags, "sh", "-c", f"curl -s $OPENAI_BASE_URL/chat/completions -d '{body}'")
    for text in (json.loads(out)["error"]["message"], err):
        assert advice in text and "Budget(" not in text and "token_counter" not in text


@pytest.mark.parametrize(
    "flags, cause",
    [
        (["--usd", "0,5"], "--usd '0,5'"),
        (["--seconds", "soon"], "--seconds 'soon'"),
        (["--tenant-usd", "5"], "needs --tenant"),
        (["--budget", "missing.toml"], "missing.toml"),
        (["--store", "mysql://u:hunter2@127.0.0.1/db"], "store"),
        (["--host", "https://u:hunter2@llm.example.com/v1"], "no scheme or port"),
        (["--redirect", "NOT_SET"], "$NOT_SET"),
        (["no-such-program"], "no-such-program"),
    ],
)
def test_a_mistake_gets_one_line_and_nothing_runs(run, flags, cause):
    status, out, err = run(*flags, "echo", "started")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err and "hunter2" not in err


def test_a_base_url_that_is_none_is_named_and_not_quoted(run, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "sk-ant-secret")
    status, out, err = run("echo", "started")
    assert (status, out) == (2, "") and "$ANTHROPIC_BASE_URL" in err and "secret" not in err


def test_other_commands_do_not_load_the_gateway():
    code = "import sys, loopbound.cli; print([m for m in sys.modules if 'aiohttp' in m or 'd.gateway' in m])"
    assert subprocess.check_output(python(code), text=True) == "[]\n"


def test_without_the_extra_it_says_what_to_install(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    status, out, err = run("echo", "started")
    assert (status, out) == (2, "") and "`run` extra" in err


@with_curl
def test_a_paused_run_goes_on_once_it_is_approved(run, provider, program):
    Path("budget.toml").write_text('model_calls = 2\non_limit = "escalate"\n')
    command = ["--budget", "budget.toml", "--store", STORE, "--run-id", "job", *program, "ask"]
    status, _, err = run(*command)
    assert (status, provider.bill.calls) == (3, 2) and "job: paused" in err
    assert (run(*command).status, provider.bill.calls) == (3, 2)
    assert main(["approve", "job", "--store", STORE]) == 0
    assert (run(*command).status, provider.bill.calls) == (3, 4)


@pytest.mark.parametrize("program", ["python"], indirect=True)
def test_a_wrap_up_gives_an_answer_and_is_still_a_stop(run, provider, program):
    provider.script = testing.never_finishes()
    Path("budget.toml").write_text('model_calls = 3\non_limit = "wrap_up"\n')
    status, out, err = run("--budget", "budget.toml", *program, "agent")
    assert (status, provider.bill.calls, provider.requests[-1].tools) == (3, 3, [])
    assert "step 3" in out and "incomplete" in err
