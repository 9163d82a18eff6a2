"""A LangGraph graph called from an Agents SDK tool spends from the outer budget, each call once."""

import pytest
from agents import function_tool
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from loopbound import Budget
from loopbound.testing import finishes, never_finishes
from loopbound_langgraph import BudgetCallback
from loopbound_openai_agents import BudgetHooks
from tests.openai_agents.kit import agent_on, run, stopped

CALLBACKS = {
    "no_callback": list,
    "joining": lambda: [BudgetCallback()],
    "own_budget": lambda: [BudgetCallback(Budget(model_calls=50))],
}


def lookup(term: str) -> str:
    """Look a term up."""
    return f"about {term}"


@pytest.fixture(params=[(name, is_async) for name in CALLBACKS for is_async in (False, True)], ids=str)
def manager(request, provider):
    name, is_async = request.param
    graph = create_agent(ChatOpenAI(model="gpt-4o", base_url=provider.base_url), [lookup])

    def ask(question: str) -> str:
        """Ask the graph."""
        return graph.invoke({"messages": question}, {"callbacks": CALLBACKS[name]()})["messages"][-1].text

    async def aask(question: str) -> str:
        """Ask the graph."""
        return (await graph.ainvoke({"messages": question}, {"callbacks": CALLBACKS[name]()}))["messages"][
            -1
        ].text

    return agent_on(provider, "manager", tools=[function_tool(aask if is_async else ask)])


def test_a_runaway_graph_ends_at_the_outer_budget(provider, manager):
    provider.script = never_finishes()
    outcome = stopped(manager, hooks=BudgetHooks(Budget(model_calls=10))).outcome
    assert (provider.bill.calls, outcome.usage.model_calls, outcome.stop.limit) == (10, 10, 10)
    assert outcome.usage.usd == provider.bill.usd


def test_a_healthy_graph_fits_a_budget_of_exactly_its_calls(provider, manager):
    provider.script, hooks = finishes(after=1), BudgetHooks(Budget(model_calls=4))
    assert run(manager, hooks=hooks).final_output == "Done."
    assert (hooks.outcome.usage.model_calls, hooks.outcome.usage.tokens) == (4, provider.bill.tokens)
