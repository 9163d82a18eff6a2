"""A run cannot see the model calls of a program that it starts without `run.environ()`, and says so."""

import asyncio
import os
import subprocess
from pathlib import Path

import pytest

from loopbound import Budget
from tests.gateway.kit import CHAT, python

AGENT = python(f"""
import json, os, urllib.request
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps({CHAT}).encode())
""")


@pytest.fixture(autouse=True)
def _stand_ins(monkeypatch, tmp_path):
    """Programs that do nothing: binaries with well-known names, and a script with a name of its own."""
    for name in ("python3.12", "node", "claude", "uv", "git", "npm"):
        (tmp_path / name).symlink_to("/usr/bin/true")
    Path("reviewer").write_text("#!/bin/sh\n")
    Path("reviewer").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")


def named_in(outcome):
    assert outcome.hard == (not outcome.warnings)
    return [warning.split("'")[1] for warning in outcome.warnings]


def test_an_agent_is_either_counted_or_named(provider):
    with Budget(usd=1).start() as run:
        subprocess.run(AGENT, env=run.environ(), check=True)
    assert (run.outcome.usage.usd, named_in(run.outcome)) == (provider.bill.usd, [])
    outcome = Budget(usd=1).run(lambda: subprocess.run(AGENT, check=True))
    assert (provider.bill.calls, named_in(outcome)) == (2, [Path(AGENT[0]).name])
    assert "env=run.environ()" in outcome.warnings[0] and "urllib" not in outcome.warnings[0]


@pytest.mark.parametrize(
    "command, named",
    [
        (["claude", "-p", "Fix it."], ["claude"]),
        ([Path("./python3.12")], ["python3.12"]),
        ([b"env", b"A=/usr/bin/x", b"timeout", b"-s", b"KILL", b"5s", b"node"], ["node"]),
        (["uv", "run", "agent"], ["uv"]),
        (["reviewer"], ["reviewer"]),
        (["sh", "reviewer"], ["sh"]),
        (["bash", "-ec", "git pull; ./reviewer"], ["reviewer"]),
        ("cd . && KEY='a b' node x.js | git\nclaude", ["node", "claude"]),
        ("echo $(python3.12 -V)", ["python3.12"]),
        (["git", "commit", "-m", "python"], []),
        (["uname", "-p"], []),
        (["npm", "view", "node"], []),
        ("git log 2>&1 | grep 'node; claude' || which python3.12", []),
        ("cat <<END\nit's\nEND", []),
    ],
    ids=str,
)
def test_only_what_can_call_a_model_is_named(command, named):
    outcome = Budget().run(
        lambda: subprocess.run(command, shell=isinstance(command, str), capture_output=True)
    )
    assert named_in(outcome) == named


def by_asyncio():
    async def start():
        await (await asyncio.create_subprocess_exec("node")).wait()

    asyncio.run(start())


@pytest.mark.parametrize("start", [by_asyncio, lambda: os.system("node")])
def test_each_way_to_start_one_is_noticed(start):
    assert named_in(Budget().run(start)) == ["node"]


@pytest.mark.parametrize("inner, named", [({}, []), ({"usd": 1}, ["node"])])
def test_an_outer_runs_environment_does_not_keep_an_inner_runs_bound(inner, named):
    with Budget(usd=5).start() as run:
        outcome = Budget(**inner).run(lambda: subprocess.run(["node"], env=run.environ()))
    assert named_in(outcome) == named
