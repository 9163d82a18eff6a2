"""The examples that need no framework."""

import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import openai
import pytest
from fastapi.testclient import TestClient

from examples.service import create_app, support_model

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_dithering_agent_is_caught_early_and_rolled_back():
    output = subprocess.check_output([sys.executable, EXAMPLES / "rename_and_roll_back.py"], text=True)
    assert "Stopped in a loop" in output
    assert int(re.search(r"billed (\d+) of", output)[1]) <= 12
    assert "Rolling back from: ['CHANGES.txt', " in output
    assert "now has: ['app.py', 'check.py', 'utils.py']" in output


@pytest.fixture
def service(provider, tmp_path):
    provider.script = support_model
    with TestClient(create_app(openai.AsyncOpenAI(), f"sqlite:///{tmp_path}/service.db")) as client:
        yield client


def test_one_tenant_runs_out_and_another_does_not(service, provider):
    codes = [service.post("/tickets", json={"tenant": "a", "text": "Help"}).status_code for _ in range(15)]
    assert (codes[0], codes[-1]) == (200, 429)
    assert Decimal("0.04") < provider.bill.usd <= Decimal("0.05")
    assert service.post("/tickets", json={"tenant": "b", "text": "Help"}).status_code == 200


@pytest.mark.parametrize(("approve", "reply"), [(True, "was refunded"), (False, "was declined")])
def test_a_refund_waits_for_a_person(service, provider, approve, reply):
    ticket = service.post("/tickets", json={"tenant": "a", "text": "I want a refund"}).json()
    (question,) = service.get("/approvals").json()
    assert (ticket["status"], question["arguments"]) == ("paused", {"order": 42})
    answered = service.post(f"/approvals/{ticket['run_id']}", params={"approve": approve}).json()
    assert (answered["status"], provider.bill.calls) == ("complete", 2)
    assert reply in answered["reply"]
