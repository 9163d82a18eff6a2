"""A crew on a real model stops at each bound, and its usage is the server's."""

from decimal import Decimal

import pytest

from loopbound import Budget, BudgetExceeded, Price
from loopbound_crewai import BudgetCallback
from tests.crewai.kit import agent, crew, llm, task

PRICES = {"smol": Price(input=1, output=2)}


def never_satisfied(base_url, **limits):
    """The outcome of a crew whose guardrail always fails, and the usage that CrewAI read from the server."""
    model = llm(model="smol", provider="openai", base_url=base_url, api_key="unused", max_tokens=8)
    work = task(
        "Name a colour.",
        agent(llm=model, tools=[]),
        guardrail=lambda output: (False, "Again."),
        guardrail_max_retries=100,
    )
    with pytest.raises(BudgetExceeded) as caught:
        BudgetCallback(Budget(prices=PRICES, repeats=None, **limits)).attach(crew(work)).kickoff()
    return caught.value.outcome, model.get_token_usage_summary()


@pytest.mark.parametrize(
    ("bound", "limit"), [("model_calls", 3), ("tokens", 1000), ("usd", Decimal("0.001"))]
)
def test_it_stops_within_the_bound_on_the_servers_own_figures(real_model, bound, limit):
    outcome, reported = never_satisfied(real_model, **{bound: limit})
    usage = outcome.usage
    assert (outcome.stop.bound, usage.estimated) == (bound, False)
    assert 0 < getattr(usage, bound) <= limit
    assert usage.model_calls == reported.successful_requests
    assert (usage.input_tokens, usage.output_tokens) == (reported.prompt_tokens, reported.completion_tokens)


def test_it_stops_at_the_deadline(real_model):
    outcome, _ = never_satisfied(real_model, seconds=1, model_calls=None)
    assert (outcome.stop.bound, outcome.usage.seconds < 8) == ("seconds", True)
