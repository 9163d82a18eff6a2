"""Real coding agents, unedited, judged by the provider's bill."""

import os
import shutil
import subprocess
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pytest

import loopbound
from loopbound.testing import Reply, ToolCall
from tests.gateway.kit import RUN
from tests.programs.table import PROGRAMS, TASK

pytestmark = [pytest.mark.parametrize("name", PROGRAMS), pytest.mark.timeout(300)]
NO_TELEMETRY = {
    **dict.fromkeys(
        ("DO_NOT_TRACK", "DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING", "DISABLE_AUTOUPDATER"), "1"
    ),
    **dict.fromkeys(("AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK"), "true"),
}
# mini-swe-agent skips its first-run questions, and its own cost figure, which fails on the newest LiteLLM.
UNATTENDED = {"MSWEA_CONFIGURED": "true", "MSWEA_COST_TRACKING": "ignore_errors"}
SETTINGS = {
    ".gemini/settings.json": '{"privacy": {"usageStatisticsEnabled": false}}',
    ".codex/config.toml": "[analytics]\nenabled = false\n",
}
# Tools that need no approval, by name, and the argument that takes a file or a command.
TOOLS = {
    "read_file": "file_path",
    "Read": "file_path",
    "read": "filePath",
    "exec_command": "cmd",
    "bash": "command",
}
FILES = 60


@pytest.fixture
def program(name):
    return PROGRAMS[name]


@pytest.fixture
def start(name, program, provider, internet, tmp_path):
    """Run the program in a new home and project, with a script that takes this many steps."""
    installed, home = Path(os.environ["LOOPBOUND_TEST_PROGRAMS"], name), tmp_path / "home"
    project = home / "project"
    path = [installed / "bin", installed / "node_modules" / ".bin", os.environ["PATH"]]
    env = {
        "HOME": str(home),
        "PATH": os.pathsep.join(map(str, path)),
        "NODE_PATH": str(installed / "node_modules"),
    }
    env |= {program.key: "dummy-key", "LANG": "C.UTF-8", **NO_TELEMETRY, **UNATTENDED, **internet.trust}
    env["PYTHONPATH"] = str(
        Path(loopbound.__file__).parents[1]
    )  # the command under test, however it is installed

    def step(request):
        file = project / f"{request.number % FILES}.txt"
        for tool, argument in TOOLS.items():
            if tool in request.tools:
                return [
                    ToolCall(tool, {argument: f"cat {file}" if argument in ("cmd", "command") else str(file)})
                ]
        return []

    def start(*before, steps, output_tokens=50):
        def script(request):
            calls = step(request)
            if request.tool_turns >= steps:  # mini-swe-agent ends only on this command
                calls = [ToolCall("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"})] * (
                    name == "mini"
                )
            return Reply(f"Step {request.number}: notes.", calls, output_tokens=output_tokens)

        shutil.rmtree(home, ignore_errors=True)
        for file, text in (SETTINGS | {f"project/{n}.txt": f"{n**7}\n" for n in range(FILES)}).items():
            (home / file).parent.mkdir(parents=True, exist_ok=True)
            (home / file).write_text(text)
        subprocess.run(["git", "init", "--quiet", project], check=True)
        provider.reset()
        provider.script = script
        # aider has no tools. Its loop is a job that keeps feeding it messages.
        messages = "".join(f"{TASK} Part {n}.\n" for n in range(steps + 1)) * (name == "aider")
        command = [*map(str, before), *program.command]
        return subprocess.run(
            command, env=env, cwd=project, input=messages, capture_output=True, text=True, timeout=140
        )

    return start


def test_a_runaway_bills_exactly_ten_calls(start, provider):
    done = start(*RUN, "--model-calls", 10, "--", steps=40)
    assert (done.returncode, provider.bill.calls) == (3, 10), done.stdout + done.stderr
    assert "Stopped after 10 of 10 model calls" in done.stderr


def test_a_runaway_stays_under_a_dollar_bound(start, provider, name):
    usd = Decimal("0.01" if name == "aider" else "0.50")
    done = start(*RUN, "--usd", usd, "--", steps=40, output_tokens=3000)
    print(f"{name}: ${provider.bill.usd} of ${usd}, in {provider.bill.calls} calls")
    assert done.returncode == 3 and not provider.bill.unpriced, done.stdout + done.stderr
    assert usd / 4 < provider.bill.usd <= usd, done.stderr


def test_a_healthy_run_makes_the_same_requests(start, provider, name, program, internet, elsewhere):
    def requests_of(*before):
        elsewhere.clear()
        done = start(*before, steps=2)
        assert done.returncode == 0, done.stdout + done.stderr
        calls = Counter(
            (r.headers["host"], r.path, r.model, r.cap, r.stream, *r.tools) for r in provider.requests
        )
        others = {(r.headers["host"], r.method, r.path) for r in provider.other_requests}
        return calls, others.union(elsewhere)

    alone = requests_of()
    print(*sorted(alone[1]), sep="\n")
    assert alone[0].total() >= 3 and {host for host, *_ in alone[0]} == {program.host}
    calls, others = requests_of(*RUN, "--usd", 100, "--")
    assert calls == alone[0]
    if name == "claude":  # it warms a connection up with this request, unless it has a proxy of any kind
        alone[1].remove((program.host, "HEAD", "/api/hello"))
        assert requests_of("env", f"HTTPS_PROXY={internet.proxy}") == alone
    assert others == alone[1]
