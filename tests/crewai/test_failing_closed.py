"""A fault, a moved method or a wrong target is an error, never a run without bounds."""

import subprocess
import sys

import pytest
from crewai import Agent, BaseLLM, Crew, Flow, Task
from crewai.agents import agent_executor
from crewai.flow.runtime import Flow as RuntimeFlow
from crewai.tools import BaseTool, tool

import loopbound
from loopbound import Budget
from loopbound.adapter import HookMissing
from loopbound.testing import finishes
from loopbound_crewai import BudgetCallback, _calls
from tests.crewai.kit import agent, crew, task


def broken(*args, **kwargs):
    raise ZeroDivisionError("a bug in the adapter")


def test_a_bug_in_the_adapter_sends_no_request(provider, monkeypatch):
    monkeypatch.setattr(_calls, "ModelStep", broken)
    with pytest.raises(ZeroDivisionError):
        BudgetCallback(Budget()).attach(crew()).kickoff()
    assert provider.bill.calls == 0


def test_a_bug_in_the_adapter_runs_no_tool(provider, monkeypatch):
    runs = []

    @tool
    def search(query: str) -> str:
        """Search for something."""
        runs.append(query)
        return query

    provider.script = finishes(after=1)
    monkeypatch.setattr(_calls, "ToolStep", broken)
    BudgetCallback(Budget()).attach(crew(task(by=agent(tools=[search])))).kickoff()
    assert runs == []
    assert "a bug in the adapter" in provider.requests[1].tool_results[0]


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (Crew, "akickoff"),
        (RuntimeFlow, "_execute_method"),
        (Task, "_execute_core"),
        (BaseLLM, "_track_token_usage_internal"),
        (BaseTool, "run"),
        (agent_executor, "check_repeated_tool_call"),
    ],
)
def test_a_method_that_has_moved_is_a_clear_error(monkeypatch, owner, name):
    loopbound.unpatch()
    monkeypatch.delattr(owner, name)
    with pytest.raises(HookMissing, match=name):
        BudgetCallback(Budget())


def test_the_patches_can_be_taken_out():
    loopbound.unpatch()
    before = Crew.kickoff, Agent.execute_task, BaseTool.run
    BudgetCallback()
    assert Crew.kickoff is not before[0]
    loopbound.unpatch()
    assert (Crew.kickoff, Agent.execute_task, BaseTool.run) == before


def test_what_cannot_be_bounded_is_refused(provider):
    callback, wrapped = BudgetCallback(Budget()), agent()
    with pytest.raises(TypeError, match="not Task"):
        callback.attach(task())
    with pytest.raises(TypeError, match="not the class Flow"):
        callback.attach(Flow)
    object.__setattr__(wrapped, "kickoff", wrapped.kickoff)
    with pytest.raises(TypeError, match="its own kickoff"):
        callback.attach(wrapped)


@pytest.mark.parametrize(
    "place",
    [
        lambda it: crew(task_callback=it),
        lambda it: crew(step_callback=it),
        lambda it: crew(before_kickoff_callbacks=[it]),
        lambda it: agent(callbacks=[it]),
    ],
)
def test_passing_it_as_one_of_crewais_callbacks_is_an_error(provider, place):
    with pytest.raises(ValueError, match="callable"):
        place(BudgetCallback(Budget()))


def test_importing_it_without_crewai_names_the_extra():
    code = "import sys; sys.modules['crewai'] = None; import loopbound_crewai"
    assert (
        "loopbound[crewai]"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
