"""Teams that go round in circles."""

import pytest
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.conditions import TextMentionTermination
from autogen_agentchat.teams import RoundRobinGroupChat, Swarm

from loopbound import Budget
from loopbound.testing import Reply, repeats
from loopbound_autogen import BudgetTermination
from tests.autogen.kit import client_of, on_a_loop


async def outcome_of(provider, team, **options):
    limit, client = BudgetTermination(Budget(model_calls=60)), client_of(provider)
    agents = [
        AssistantAgent(
            me, client, system_message=f"You are {me}.", handoffs=[to] * (team is Swarm), **options
        )
        for me, to in (("ann", "bob"), ("bob", "ann"))
    ]
    await team(agents, termination_condition=limit | TextMentionTermination("DONE")).run(task="Go.")
    return limit.outcome


@on_a_loop
async def test_agents_that_hand_off_in_a_circle_are_stopped(provider):
    provider.script = repeats()
    assert (await outcome_of(provider, Swarm)).stop.bound == "repeats"
    assert provider.bill.calls <= 8


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@on_a_loop
async def test_agents_that_keep_giving_empty_replies_are_stopped(provider, stream):
    provider.script = [Reply("", output_tokens=200, reasoning_tokens=200)]
    outcome = await outcome_of(provider, RoundRobinGroupChat, model_client_stream=stream)
    assert outcome.stop.bound == "repeats"
    assert provider.bill.calls <= 8


@on_a_loop
async def test_one_agent_may_have_nothing_to_add_while_the_other_works(provider):
    provider.script = [*(text for n in range(10) for text in (f"Chapter {n}.", "")), "DONE"]
    assert (await outcome_of(provider, RoundRobinGroupChat)).status == "complete"
