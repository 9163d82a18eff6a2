import os
import pty
import signal
import subprocess
import sys
from decimal import Decimal

from loopbound import open_store, stores
from loopbound.stores.ledger import CallRecord
from loopbound.stores.sql import runs
from tests.stores.kit import begin, call, end, take


def test_live_runs_show_their_spend_their_limits_and_what_they_do(cli, url, monkeypatch):
    monkeypatch.setattr(runs, "RENEW_AFTER", 0)
    ledger = stores.ledger_for(url)
    begin(ledger, "hot", tenant="acme"), begin(ledger, "inner", parent="hot", tenant="acme")
    begin(ledger, "idle"), begin(ledger, "over"), end(ledger, "over")
    ledger.settle(take(ledger, 1, run="hot").id, CallRecord(call(0.7), estimated=True))
    ledger.adjust("hot", {"usd": 250_000_000_000})
    take(ledger, 0.1, run="inner", root="hot", label="plan\x1b[2J")
    ledger.poll(["hot", "inner", "idle"], [], {"inner": "room"})

    heading, _, hot, idle = cli("watch").out.splitlines()

    assert heading.endswith("2 live runs.") and idle.startswith("idle") and idle.endswith("its own code")
    assert "~$0.70/$0.75" in hot and "waiting for room; model gpt in plan\\x1b[2J" in hot
    [live] = cli.json("watch", "--tenant", "acme")
    assert (Decimal(live["limits"]["usd"]), live["calls"][0]["usage"]["usd"]) == (0.75, "0.1")
    ledger.poll(["hot", "inner"], [])
    assert [each.waiting for each in open_store().live()] == [[], []]


def test_on_a_terminal_it_refreshes_until_it_is_interrupted(url):
    ledger = stores.ledger_for(url)
    begin(ledger, "earlier"), end(ledger, "earlier")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "loopbound", "watch", "--every", "100ms"]

    def read_until(text):
        seen = b""
        while text not in seen:
            seen += os.read(ours, 65536)

    with subprocess.Popen(command, stdout=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        try:
            os.close(theirs)
            read_until(b"0 live runs")
            begin(ledger, "newcomer")
            read_until(b"newcomer")
            process.send_signal(signal.SIGINT)
            read_until(b"\x1b[?1049l")  # the user's own screen is back
            assert process.wait(30) == 0
        finally:
            process.kill()
            os.close(ours)
