"""On a release that lacks a hook, the line still bounds the bill, and says what is lost."""

import json

import pytest
from autogen_core.models import ChatCompletionClient
from autogen_core.tools import Workbench

from loopbound import Budget, unpatch
from loopbound.adapter import HookMissing
from loopbound.testing import never_finishes
from loopbound_autogen import BudgetTermination
from tests.autogen.kit import client_of, on_a_loop, solo
from tests.renamed import run_with_renamed

PROGRAM = """
import asyncio, json
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.conditions import MaxMessageTermination
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_ext.models.openai import OpenAIChatCompletionClient
from loopbound import Budget
from loopbound_autogen import BudgetTermination

async def run(messages):
    limit = BudgetTermination(Budget(model_calls=3))
    agent = AssistantAgent("writer", OpenAIChatCompletionClient(model="gpt-4o-2024-08-06"))
    team = RoundRobinGroupChat([agent], termination_condition=limit | MaxMessageTermination(messages))
    result = await team.run(task="Go.")
    return result.stop_reason, len(result.messages), limit.outcome.warnings, limit.outcome.stop.bound

print(json.dumps([asyncio.run(run(messages)) for messages in (99, 3)]))
"""


@pytest.mark.parametrize(
    "names",
    [["_chat_agent_container", "_orchestrate_step"], ["_team_id", "_termination_condition", "_max_turns"]],
    ids=["modules and methods", "fields"],
)
def test_without_its_private_names_a_team_is_still_bounded(provider, tmp_path, names):
    provider.script = never_finishes()
    result = run_with_renamed("autogen_agentchat", names, PROGRAM, tmp_path)
    (reason, messages, warnings, _), (*_, native_bound) = json.loads(result.stdout)
    assert (provider.bill.calls, messages) == (3 + 2, 1 + 3)
    assert reason.startswith("incomplete (model_calls)")
    assert native_bound == "framework_limit"
    assert "A stop leaves the team unusable" in warnings[0]
    assert result.stderr.count("UserWarning: A stop leaves the team unusable") == 1


def test_a_renamed_field_that_a_stop_can_do_without_costs_a_warning(provider, tmp_path):
    provider.script, names = never_finishes(), ["_participant_names", "_n_rounds"]
    (reason, _, warnings, _), _ = json.loads(
        run_with_renamed("autogen_agentchat", names, PROGRAM, tmp_path).stdout
    )
    assert (reason.startswith("incomplete (model_calls)"), provider.bill.calls) == (True, 3 + 2)
    assert [text.rstrip(".").split()[-1] for text in warnings] == names


@pytest.mark.filterwarnings("ignore:.*A hook is missing")
@on_a_loop
async def test_a_missing_hook_refuses_only_a_budget_that_needs_it(provider, monkeypatch, request):
    unpatch()
    request.addfinalizer(unpatch)
    monkeypatch.delattr(Workbench, "call_tool")
    monkeypatch.delattr(ChatCompletionClient, "create")
    provider.script, limit = never_finishes(), BudgetTermination(Budget(model_calls=3))
    result = await solo(client_of(provider), limit).run(task="Go.")
    assert result.stop_reason.startswith("incomplete (model_calls)")
    assert (provider.bill.calls, limit.outcome.hard, len(limit.outcome.warnings)) == (3, False, 2)
    with pytest.raises(HookMissing, match=r"Budget\(tool_calls=...\) cannot be kept"):
        await solo(client_of(provider), BudgetTermination(Budget(tool_calls=3))).run(task="Go.")
    assert provider.bill.calls == 3
