import subprocess
import sys
import time
from decimal import Decimal
from pathlib import Path

EXAMPLE = [sys.executable, Path(__file__).parents[2] / "examples" / "fill_store.py"]


def test_a_newcomer_fills_a_store_and_tries_every_command(cli, url):
    fill = [*EXAMPLE, "--store", url, "--runs", "12"]
    assert "refund-1042 is paused" in subprocess.check_output(fill, text=True)

    assert {run["status"] for run in cli.json("runs")} == {"complete", "incomplete", "paused", "crashed"}
    backlog = cli.json("report", "--html", "report.html")["backlog"]
    assert {each["bound"] for each in backlog} == {"repeats", "model_calls", "usd", "approval"}
    assert cli.json("suggest")["names"].keys() == {"support", "research"} and cli("check").status == 1
    assert cli.json("approvals")[0]["arguments"] == {"order": 1042, "usd": 180}
    assert cli("approve", "refund-1042").status == 0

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
