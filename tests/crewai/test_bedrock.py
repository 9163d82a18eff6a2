"""Bedrock is as hard as OpenAI. The provider checks each request's signature."""

from decimal import Decimal

import pytest

from loopbound import Budget
from loopbound.testing import finishes, never_finishes, verbose
from loopbound_crewai import BudgetCallback
from tests.crewai.kit import agent, crew, llm, stopped, task


@pytest.fixture
def on_bedrock(aws):
    return crew(task(by=agent(llm=llm(model="bedrock/global.anthropic.claude-sonnet-4-6"))))


def test_a_crew_that_never_finishes_makes_ten_calls(provider, on_bedrock):
    provider.script = never_finishes()

    outcome = stopped(
        provider, BudgetCallback(Budget(model_calls=10, repeats=None)).attach(on_bedrock).kickoff
    )

    assert [request.api for request in provider.requests] == ["converse"] * 10
    assert (outcome.usage.usd, outcome.hard, provider.bill.failed) == (provider.bill.usd, True, 0)


def test_long_replies_stay_under_a_money_cap(provider, on_bedrock):
    provider.script = verbose(3000)

    outcome = stopped(provider, BudgetCallback(Budget(usd="0.20", repeats=None)).attach(on_bedrock).kickoff)

    assert Decimal("0.12") < provider.bill.usd <= Decimal("0.20")
    assert (outcome.usage.usd, outcome.hard, provider.bill.failed) == (provider.bill.usd, True, 0)


def test_a_healthy_crew_finishes(provider, on_bedrock):
    provider.script = finishes(after=2)
    callback = BudgetCallback(Budget(usd="0.20"))

    assert callback.attach(on_bedrock).kickoff().raw == "Done."
    assert (callback.outcome.usage.model_calls, callback.outcome.hard) == (provider.bill.calls, True)
