import time

import pytest
from agents import AgentsException

from benchmarks.runaways.openai_agents import SCENARIOS
from loopbound import Budget, BudgetExceeded, current_run
from tests.conformance.runaways import assert_names


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_runaway_makes_exactly_ten_requests(provider, scenario):
    with pytest.raises(BudgetExceeded) as caught:
        SCENARIOS[scenario](provider, Budget(model_calls=10, repeats=None))
    time.sleep(0.05)
    error, outcome = caught.value, caught.value.outcome
    assert provider.bill.calls == outcome.usage.model_calls == 10
    assert provider.bill.usd == outcome.usage.usd
    assert (outcome.status, outcome.stop.bound) == ("incomplete", "model_calls")
    assert any(item.get("type") == "function_call_output" for item in outcome.partial)
    assert isinstance(error, AgentsException)
    assert error.run_data.new_items
    assert_names(
        outcome, '"triage"' if scenario == "handoffs" else '"researcher"', "runaways/openai_agents.py"
    )
    assert current_run() is None
