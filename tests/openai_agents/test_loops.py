"""Agents that hand off to each other."""

import pytest
from agents import RunConfig

from loopbound import Budget
from loopbound.testing import Reply, ToolCall, repeats
from loopbound_openai_agents import BudgetHooks
from tests.openai_agents.kit import agent_on, both_apis, run, stopped


def pair(provider, api="responses", **fields):
    ann, bob = (
        agent_on(provider, name, api, instructions=f"You are {name}.", **fields) for name in ("ann", "bob")
    )
    ann.handoffs, bob.handoffs = [bob], [ann]
    return ann


@both_apis
@pytest.mark.parametrize("nested", [False, True], ids=["whole history", "nested history"])
def test_agents_that_hand_off_in_a_circle_are_stopped(provider, api, nested):
    provider.script = repeats()
    hooks, config = BudgetHooks(Budget(model_calls=60)), RunConfig(nest_handoff_history=nested)
    assert (
        stopped(pair(provider, api, tools=[]), hooks=hooks, run_config=config).outcome.stop.bound == "repeats"
    )
    assert provider.bill.calls <= 10


def test_agents_may_hand_off_for_as_long_as_each_does_something_new(provider):
    def script(request):
        search, hand_off = request.tools
        call = ToolCall(search, {"query": str(request.number)}) if request.number % 2 else ToolCall(hand_off)
        return Reply(calls=[call]) if request.number < 24 else "Done."

    provider.script = script
    assert run(pair(provider), hooks=BudgetHooks(Budget(model_calls=60))).final_output == "Done."
