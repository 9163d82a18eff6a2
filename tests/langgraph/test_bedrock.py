"""Bedrock is as hard as OpenAI. The provider checks each request's signature."""

from decimal import Decimal

import pytest
from langchain.agents import create_agent
from langchain_aws import ChatBedrock, ChatBedrockConverse
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from loopbound import Budget, BudgetExceeded
from loopbound.testing import Reply, finishes, never_finishes
from loopbound_langgraph import BudgetCallback
from tests.langgraph.kit import TASK, search

MODEL = "global.anthropic.claude-sonnet-4-6"


@pytest.fixture(params=[ChatBedrockConverse, ChatBedrock])
def model(request, provider, aws):
    return request.param(model=MODEL, endpoint_url=provider.url, max_tokens=16_000)


def test_twenty_parallel_calls_stay_under_a_money_cap(provider, model):
    provider.script = Reply("Long.", output_tokens=8000, delay=0.1)
    graph = StateGraph(dict).add_node("work", lambda state: model.invoke("Write.") and None)
    graph.add_conditional_edges(START, lambda state: [Send("work", state)] * 20)
    callback = BudgetCallback(Budget(usd="0.20", repeats=None))

    with pytest.raises(BudgetExceeded):
        graph.compile().invoke({}, {"callbacks": [callback], "max_concurrency": 20})

    assert Decimal("0.16") < provider.bill.usd <= Decimal("0.20")
    assert (callback.outcome.usage.usd, callback.outcome.hard) == (provider.bill.usd, True)
    assert provider.bill.failed == 0


@pytest.mark.parametrize("mode", ["values", "messages"])
def test_an_agent_that_never_finishes_makes_ten_calls(provider, model, mode):
    provider.script = never_finishes()
    config = {"callbacks": [BudgetCallback(Budget(model_calls=10, output_tokens=5000, repeats=None))]}

    with pytest.raises(BudgetExceeded) as stop:
        list(create_agent(model, [search]).stream(TASK, config, stream_mode=mode))

    assert (provider.bill.calls, provider.bill.failed) == (10, 0)
    assert (stop.value.outcome.usage.usd, stop.value.outcome.hard) == (provider.bill.usd, True)


def test_a_healthy_agent_finishes(provider, model):
    provider.script = finishes(after=3)
    callback = BudgetCallback(Budget(usd="0.20"))

    state = create_agent(model, [search]).invoke(TASK, {"callbacks": [callback]})

    assert state["messages"][-1].text == "Done."
    assert (callback.outcome.usage.model_calls, callback.outcome.hard) == (4, True)
