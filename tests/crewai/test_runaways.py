import pytest

from benchmarks.runaways.crewai import SCENARIOS
from loopbound import Budget
from tests.conformance.runaways import assert_names
from tests.crewai.kit import OLDER_EXECUTOR, stopped


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_budget_of_ten_is_a_bill_of_ten(provider, name):
    if name == "always 429" and OLDER_EXECUTOR:
        pytest.skip("this release of CrewAI gives up after nine requests")
    outcome = stopped(provider, lambda: SCENARIOS[name](provider, Budget(model_calls=10, repeats=None)))
    assert (provider.bill.calls, outcome.usage.model_calls) == (10, 10)
    assert (outcome.status, outcome.stop.bound) == ("incomplete", "model_calls")
    assert outcome.usage.usd == provider.bill.usd
    assert_names(outcome, '"draft"' if "Flow" in name else '"researcher')
    assert outcome.partial["steps"] or name == "always 429"
