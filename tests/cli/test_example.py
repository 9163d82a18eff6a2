"""The commands of the manual, on the store that its example fills."""

import os
import re
import subprocess
import sys
import time
from decimal import Decimal
from pathlib import Path

from loopbound import Budget
from tests.pages import ROOT, blocks

EXAMPLE = [sys.executable, ROOT / "examples" / "fill_store.py"]
PAGE = ROOT / "docs" / "reference" / "command.md"


def untimed(text):
    return {" ".join(line.split()) for line in text.splitlines() if not re.match(r"\$| +seconds", line)}


def follow_the_manual():
    Path("examples").symlink_to(ROOT / "examples")
    [session] = blocks(PAGE, "console")
    script = "\n".join([*blocks(PAGE, "sh"), *re.findall(r"^\$ (.*)", session, re.M)])
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    output = subprocess.check_output(["sh", "-ec", script], env=env, text=True)
    assert untimed(session) <= untimed(output)
    return output


def test_a_newcomer_fills_a_store_and_tries_every_command(cli, tmp_path, monkeypatch):
    output = follow_the_manual()
    assert '{"order": 1042, "usd": 180}' in output and "Approved run refund-1042" in output
    assert Budget.from_file("budgets.toml", "support").model_calls == 18
    monkeypatch.setenv("LOOPBOUND_STORE", url := f"sqlite:///{tmp_path}/loopbound.db")

    assert {run["status"] for run in cli.json("runs", "--limit", 999)} == {
        "complete",
        "incomplete",
        "paused",
        "crashed",
    }
    backlog = cli.json("report", "--html", "report.html")["backlog"]
    assert {each["bound"] for each in backlog} == {"repeats", "model_calls", "usd", "approval"}
    assert all(run["hard"] for run in cli.json("runs", "--status", "incomplete"))
    assert cli.json("suggest")["names"].keys() == {"support", "research"} and cli("check").status == 1

    [charge] = cli.json("tenants", "unconfirmed", "--tenant", "globex")
    assert "1 unconfirmed charge" in cli("tenants").out and charge["id"] in cli("tenants", "unconfirmed").out

    def spent():
        return Decimal(cli.json("tenants", "--tenant", "globex")[0]["spent"]["usd"])

    before = spent()
    assert cli("tenants", "correct", charge["id"], "$0.001").status == 0
    assert spent() == before - Decimal(charge["usage"]["usd"]) + Decimal("0.001")
    assert cli.json("tenants", "unconfirmed") == []

    with subprocess.Popen([*EXAMPLE, "--store", url, "--live"], stdout=subprocess.PIPE, text=True) as live:
        run_id = live.stdout.readline().split()[-1].strip("`.")
        while cli("stop", run_id).status and live.poll() is None:
            time.sleep(0.1)
        assert f"Run {run_id}: incomplete" in live.stdout.read()
