"""Every kind of team stops at exactly its budget, and can run again."""

import asyncio
import subprocess
import sys
import time
from pathlib import Path

import pytest
from autogen_agentchat.base import TaskResult
from autogen_agentchat.conditions import MaxMessageTermination, TextMentionTermination
from autogen_agentchat.messages import StopMessage

from benchmarks.runaways.autogen import SCENARIOS, TEAMS
from loopbound import Budget, current_run, unpatch
from loopbound.testing import Reply
from loopbound_autogen import BudgetTermination
from tests.autogen.kit import HANG, client_of, on_a_loop
from tests.conformance.story import PROMPT_END, assert_equals_bill

pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
CULPRITS = {
    "selector": "SelectorGroupChat",
    "MagenticOne": "Orchestrator",
    "GraphFlow": '"lead"',
    "AgentTool": '"helper"',
}
every_team = pytest.mark.parametrize("row", TEAMS)


def build(row, provider, limit):
    team, provider.script = TEAMS[row]
    return team(client_of(provider), limit)


@every_team
def test_a_runaway_makes_exactly_ten_requests(provider, row):
    with Budget(model_calls=None, repeats=None).start() as run:
        result = SCENARIOS[row](provider, Budget(model_calls=10, repeats=None))
    time.sleep(0.05)
    assert provider.bill.calls == 10
    assert result.stop_reason.startswith("incomplete (model_calls): Stopped after 10 of 10 model calls")
    assert (run.outcome.status, run.outcome.partial) == ("incomplete", result)
    assert len(result.messages) > 2
    culprit = next((name for word, name in CULPRITS.items() if word in row), '"writer"')
    assert culprit in run.outcome.summary()
    assert_equals_bill(run.outcome.usage, provider.bill)


@every_team
@on_a_loop
async def test_under_and_a_budget_is_still_a_ceiling_wherever_it_falls_and_the_team_runs_again(provider, row):
    team = build(row, provider, BudgetTermination(Budget(repeats=None)) & TextMentionTermination("NEVER"))
    for calls in (0, 1, 2, 3, 4):
        provider.reset()
        stream, streamed = team.run_stream(task="Write the report."), []

        async def read(stream=stream, streamed=streamed):
            streamed += [message async for message in stream]

        outcome = await Budget(model_calls=calls, repeats=None).arun(read)
        *messages, result = streamed
        assert (provider.bill.calls, outcome.stop.bound) == (calls, "model_calls")
        assert isinstance(result, TaskResult)
        assert result.stop_reason.startswith("incomplete (model_calls)")
        assert result.messages == [each for each in messages if "Chunk" not in each.type]
        assert not any(isinstance(each, StopMessage) for each in messages)
        assert not any("Stopped" in request.text for request in provider.requests)
    await team.reset()


@every_team
@on_a_loop
async def test_a_token_cap_holds(provider, row):
    limit = BudgetTermination(Budget(tokens=6000, model_calls=None, repeats=None))
    result = await build(row, provider, limit).run(task="Write the report.")
    assert 0 < provider.bill.tokens <= 6000
    assert result.stop_reason.startswith("incomplete (tokens)")


@pytest.mark.parametrize(
    "row", ["selector", "MagenticOne", "GraphFlow, five parallel", "SocietyOfMind", "TeamTool"]
)
@on_a_loop
async def test_the_deadline_ends_a_hung_model_anywhere_and_the_team_runs_again(provider, row):
    limit = BudgetTermination(Budget(seconds=1, model_calls=8, repeats=None))
    team = build(row, provider, limit)
    script = provider.script
    provider.script = lambda request: Reply(delay=HANG) if request.number == 3 else script(request)
    result = await team.run(task="Write the report.")
    assert result.stop_reason.startswith("incomplete (seconds)")
    assert limit.outcome.usage.seconds < PROMPT_END
    provider.script = script
    provider.reset()
    outcome = await Budget(model_calls=2).arun(lambda: team.run(task="Again."))
    assert (provider.bill.calls, outcome.stop.bound) == (2, "model_calls")


@pytest.mark.parametrize("patched", [False, True], ids=["no adapter was ever built", "one was"])
@every_team
@on_a_loop
async def test_a_team_under_a_bare_budget_ends(provider, row, patched):
    BudgetTermination() if patched else unpatch()
    team = build(row, provider, MaxMessageTermination(1000))
    outcome = await Budget(model_calls=10, repeats=None).arun(lambda: team.run(task="Write the report."))
    await asyncio.sleep(0.02)
    assert (provider.bill.calls, outcome.status, outcome.stop.bound) == (10, "incomplete", "model_calls")
    assert current_run() is None


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("selector", {"SelectorGroupChatManager": 5, "writer": 5}),
        ("AgentTool", {"lead": 1, "helper": 9}),
        ("TeamTool", {"lead": 1, "writer": 5, "critic": 4}),
        ("SocietyOfMind", {"writer": 5, "critic": 5}),
        ("MagenticOne", {"MagenticOneOrchestrator": 6, "writer": 4}),
    ],
)
@on_a_loop
async def test_usage_is_attributed_to_whoever_spent_it(provider, row, expected):
    limit = BudgetTermination(Budget(model_calls=10, repeats=None))
    await build(row, provider, limit).run(task="Write the report.")
    assert {name: usage.model_calls for name, usage in limit.outcome.usage_by.items()} == expected


@pytest.mark.parametrize("row", ["AgentTool", "TeamTool"])
@on_a_loop
async def test_the_wrap_up_goes_to_the_teams_own_agent_and_not_to_a_tools(provider, row):
    limit = BudgetTermination(Budget(model_calls=6, on_limit="wrap_up"))
    result = await build(row, provider, limit).run(task="Write the report.")
    assert (provider.bill.calls, result.messages[-1].source) == (6, "lead")
    assert limit.outcome.answer == result.messages[-1].content


@on_a_loop
async def test_a_wrap_up_that_an_orchestrator_cannot_read_is_still_a_stop(provider):
    limit = BudgetTermination(Budget(model_calls=7, on_limit="wrap_up"))
    team, script = build("MagenticOne", provider, limit), provider.script
    provider.script = lambda request: "What I found." if request.number == 7 else script(request)
    assert (await team.run(task="Write the report.")).stop_reason.startswith("incomplete (model_calls)")
    assert (provider.bill.calls, limit.outcome.answer) == (7, "What I found.")


def test_the_example_prints_both_bills():
    example = Path(__file__).parents[2] / "examples" / "autogen_limit.py"
    printed = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True).stdout
    assert "Without loopbound: billed 90 calls" in printed
    assert "With loopbound: billed 10 calls" in printed
