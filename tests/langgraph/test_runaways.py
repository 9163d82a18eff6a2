"""Runaways that LangGraph's own limits miss."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchmarks.runaways.langgraph import RUNAWAYS
from loopbound import Budget, BudgetExceeded
from tests.conformance.runaways import assert_names

CULPRITS = {
    "parse-retry loop in a tool": "parse_until_it_works",
    "parse-retry loop in a node": '"parse": parse_until_it_works',
    "agent used as a tool": "delegate",
    "Send to 200 branches": 'fan-out, in "branch"',
    "looped nine-node subgraph": '"revise/',
}
EXAMPLE = Path(__file__).parents[2] / "examples" / "limit_said_10.py"


@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_budget_of_ten_is_a_bill_of_ten(provider, name):
    with pytest.raises(BudgetExceeded) as caught:
        RUNAWAYS[name](provider, Budget(model_calls=10, repeats=None))
    time.sleep(0.05)
    outcome = caught.value.outcome
    assert (provider.bill.calls, outcome.usage.model_calls, outcome.usage.usd) == (10, 10, provider.bill.usd)
    assert (outcome.status, outcome.stop.bound) == ("incomplete", "model_calls")
    assert all(outcome.partial.values())
    assert_names(outcome, CULPRITS.get(name.removesuffix(", run_limit"), '"model"'))


def test_the_example_prints_both_bills():
    printed = subprocess.check_output([sys.executable, EXAMPLE, "--attempts", "50"], text=True)
    assert "recursion_limit=10: billed 50 calls" in printed
    assert "With BudgetCallback: billed 10 calls" in printed
    assert '10 model calls came from one loop, in "extract": extract (examples/limit_said_10.py:' in printed
