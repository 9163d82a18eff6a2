"""The pytest plugin, in a user's own session."""

import os
import subprocess
import sys
from decimal import Decimal

import pytest

from loopbound.testing import Reply

SUITE = """
import contextlib, os
import httpx, pytest

def ask():
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1000}
    httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body).raise_for_status()
"""
THREE_TESTS = """
def test_cheap(): ask()
def test_a_budget_keeps_its_defaults():
    from loopbound import Budget, bounded_tool
    search = bounded_tool(lambda: "nothing", "search")
    assert Budget().run(lambda: [search() for _ in range(9)]).stop.bound == "repeats"
def test_dear(): [ask() for _ in range(30)]
"""


@pytest.fixture
def session(tmp_path):
    def run(tests, *options):
        (tmp_path / "test_agent.py").write_text(tests)
        command = [sys.executable, "-m", "pytest", "-q", "-p", "pytest_loopbound", "-p", "xdist", *options]
        env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        env = {name: value for name, value in env.items() if not name.startswith("PYTEST_XDIST")}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=110)
        return done.returncode, done.stdout + done.stderr

    return run


def test_a_session_within_its_bound_passes_and_ends_with_its_dearest_tests(provider, session):
    status, output = session(SUITE + "ask()" + THREE_TESTS, "--loopbound-usd", "5")
    rows = [line.split(maxsplit=3) for line in output.partition("the dearest tests")[2].splitlines()[1:5]]
    assert (status, provider.bill.calls) == (0, 32), output
    assert rows[0][1:] == ["30", "calls", "test_agent.py::test_dear"]
    assert {row[3] for row in rows[1:3]} == {"test_agent.py::test_cheap", "(outside any test)"}
    assert rows[3] == [f"${provider.bill.usd:.4f}", "32", "calls", "in all"]


def test_a_session_fails_at_its_bound_though_the_test_swallows_the_refusal(provider, session):
    tests = """
@pytest.mark.parametrize("n", range(9))
def test_agent(n):
    with contextlib.suppress(Exception):
        ask(), ask()
"""
    status, output = session(SUITE + tests, "--loopbound-model-calls", "5")
    assert (status, provider.bill.calls) == (1, 5), output
    assert "5 of 5 model calls" in output
    assert "3 passed" in output


def test_the_workers_of_xdist_share_one_bound(provider, session):
    provider.script = [Reply("Done.", output_tokens=1000, delay=0.05)]
    tests = '@pytest.mark.parametrize("n", range(40))\ndef test_agent(n): ask()'
    status, output = session(SUITE + tests, "--loopbound-usd", "0.20", "-n", "2")
    assert status != 0
    assert Decimal("0.15") < provider.bill.usd <= Decimal("0.20"), output
    assert f"${provider.bill.usd:.4f} {provider.bill.calls:>6} calls  in all" in output


def test_a_bound_that_makes_no_sense_is_a_usage_error(session):
    status, output = session("", "--loopbound-usd", "five")
    assert (status, "--loopbound-usd: " in output) == (pytest.ExitCode.USAGE_ERROR, True)


def test_the_plugin_loads_nothing_until_its_fixture_keeps_an_early_client_from_spending(provider, session):
    tests = """
import sys
early = httpx.Client(base_url=os.environ["OPENAI_BASE_URL"])
BODY = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}

def test_nothing_is_loaded():
    assert not {"loopbound", "pydantic"} & sys.modules.keys()

def test_with_the_fixture(provider):
    refusal = early.post("/chat/completions", json=BODY)
    assert refusal.status_code == 400 and "provider fixture" in refusal.text
    assert early.post("/tickets", json={"title": "Hi"}).status_code == 200
    ask()
    assert provider.bill.calls == 1

def test_afterwards():
    early.post("/chat/completions", json=BODY).raise_for_status()
"""
    status, output = session(SUITE + tests)
    assert (status, provider.bill.calls) == (0, 1), output


def test_the_fixture_keeps_shared_caps_in_memory(session, tmp_path, monkeypatch):
    monkeypatch.delenv("LOOPBOUND_STORE")
    status, output = session("""
def test_a_tenant(provider):
    from loopbound import Budget

    assert Budget(tenant_usd=1).run(int, tenant="acme").status == "complete"
""")
    assert status == 0 and "On the memory store" in output, output
    assert not list(tmp_path.rglob(".loopbound"))
