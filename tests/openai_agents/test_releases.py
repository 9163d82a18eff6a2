"""On a release that lacks a hook, the line still bounds the bill, and says what is lost."""

import json
import re

import agents.run
import pytest
from agents.run_internal import tool_execution

import loopbound
from loopbound import Budget, ToolRule
from loopbound.adapter import HookMissing
from loopbound.testing import finishes, never_finishes
from loopbound_openai_agents import BudgetHooks
from loopbound_openai_agents._optional import RESUMES
from loopbound_openai_agents._release import RELEASE
from tests.openai_agents.kit import agent_on, run
from tests.renamed import run_with_renamed

LOST = {
    "_FunctionToolBatchExecutor": "Function tools are not counted",
    "tool_actions": "Shell, patch, custom and computer tools are not counted",
    "maybe_invoke_function_tool_failure_error_function": "Some failures of tools look like results",
    "run_loop": "Usage is not split by agent",
    "DEFAULT_MAX_TURNS": "default of max_turns stays in force",
    "start_streaming": "opens on the event loop",
    "_mark_error_to_drain_stream_events": "before its last events",
}
PROGRAM = """
import asyncio, json
from agents import Agent, Runner, function_tool
from loopbound import Budget, BudgetExceeded
from loopbound.adapter import HookMissing
from loopbound_openai_agents import BudgetHooks

@function_tool
async def search(query: str) -> str:
    return f"found {query}"

async def run(stream, **bounds):
    agent, hooks = Agent("researcher", model="gpt-4o", tools=[search]), BudgetHooks(Budget(**bounds))
    try:
        if stream:
            [event async for event in Runner.run_streamed(agent, "Go.", hooks=hooks).stream_events()]
        else:
            await Runner.run(agent, "Go.", hooks=hooks)
    except BudgetExceeded as stop:
        return stop.outcome.stop.bound, stop.outcome.warnings
    except HookMissing as error:
        return str(error)

async def main():
    return [await run(stream, **{bound: 3}) for bound in ("model_calls", "tool_calls") for stream in (0, 1)]

print(json.dumps(asyncio.run(main())))
"""


def test_with_every_optional_hook_gone_the_bill_is_still_bounded(provider, tmp_path):
    provider.script = never_finishes()
    result = run_with_renamed("agents", LOST, PROGRAM, tmp_path)
    plain, streamed, *needing_tools = json.loads(result.stdout)
    assert (provider.bill.calls, plain[0], streamed[0]) == (3 + 3, "model_calls", "model_calls")
    for lost in LOST.values():
        assert lost in " ".join(plain[1]) and lost in " ".join(streamed[1])
        assert len(re.findall(f"UserWarning: .*{lost}", result.stderr)) == 1, (
            "each outcome has the warning, and the process hears it once"
        )
    assert all(error.startswith("Budget(tool_calls=...) cannot be kept") for error in needing_tools)


HEALTHY = """
import json
from agents import Agent, Runner, function_tool
from loopbound import Budget
from loopbound_openai_agents import BudgetHooks

@function_tool(needs_approval=True)
async def search(query: str) -> str:
    raise LookupError(query)

agent, hooks = Agent("researcher", model="gpt-4o", tools=[search]), BudgetHooks(Budget(model_calls=2))
state = Runner.run_sync(agent, "Go.", hooks=hooks).to_state()
state.approve(*state.get_interruptions())
print(json.dumps([Runner.run_sync(agent, state, hooks=hooks).final_output, hooks.outcome.warnings]))
"""


@pytest.mark.parametrize(
    "names",
    [
        [
            "in_post_invoke_phase",
            "get_retry_advice",
            "needs_approval_checker",
            "_original_input",
            "shell_tool",
        ],
        ["task_state", "streamed_result", "run_sync_tool"],
    ],
    ids=["tools are counted", "tools are not"],
)
def test_each_renamed_field_or_parameter_costs_a_warning_and_not_the_run(provider, tmp_path, names):
    provider.script = finishes(after=1)
    answer, warnings = json.loads(run_with_renamed("agents", names, HEALTHY, tmp_path).stdout)
    assert (answer, provider.bill.calls) == ("Done.", 2)
    unused = set() if RELEASE >= (0, 30) else {"needs_approval_checker", "run_sync_tool"}
    assert set(re.findall(r"\w+", " ".join(warnings))) >= set(names) - unused


@pytest.mark.filterwarnings("ignore:.*A hook is missing")
def test_without_the_hook_for_resumes_only_a_resumed_run_is_warned(provider, monkeypatch, request):
    loopbound.unpatch()
    request.addfinalizer(loopbound.unpatch)
    monkeypatch.delattr(tool_execution, "function_needs_approval")
    provider.script, hooks = finishes(after=1), BudgetHooks(Budget(tools={"*": ToolRule(approve=True)}))
    assert not RESUMES()
    monkeypatch.undo()  # the SDK needs it itself
    agent = agent_on(provider)
    state = run(agent, hooks=hooks).to_state()
    assert not hooks.outcome.warnings
    state.approve(*state.get_interruptions())
    assert run(agent, state, hooks=hooks).final_output == "Done."
    assert "Only state.approve and state.reject" in hooks.outcome.warnings[0]


@pytest.mark.parametrize("name", ["run", "run_streamed"])
def test_with_no_way_to_open_a_run_the_error_names_what_is_missing(monkeypatch, name):
    loopbound.unpatch()
    monkeypatch.delattr(agents.run.AgentRunner, name)
    with pytest.raises(HookMissing, match=f"AgentRunner.{name}"):
        BudgetHooks(Budget())
