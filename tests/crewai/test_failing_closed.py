"""A fault, a moved method or a wrong target is an error, never a run without bounds."""

import subprocess
import sys

import pytest
from crewai import Agent, Crew, Flow
from crewai.tools import BaseTool, tool

import loopbound
from loopbound import Budget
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
    with pytest.raises((ValueError, TypeError), match="callable"):
        place(BudgetCallback(Budget())).kickoff()


def test_importing_it_without_crewai_names_the_extra():
    code = "import sys; sys.modules['crewai'] = None; import loopbound_crewai"
    assert (
        "loopbound[crewai]"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
