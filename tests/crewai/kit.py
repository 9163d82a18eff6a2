"""Small crews on the scripted provider."""

import time
from pkgutil import resolve_name

import pytest
from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool

from loopbound import BudgetExceeded

OLDER_EXECUTOR = Agent.model_fields["executor_class"].default.__name__ == "CrewAgentExecutor"
starts_afresh = pytest.mark.skipif(
    OLDER_EXECUTOR, reason="this release of CrewAI keeps an agent's messages and turns from task to task"
)


def needs(name):
    """The object of that name, such as "crewai:Crew". The test is skipped on a release that lacks it."""
    try:
        return resolve_name(name)
    except (ImportError, AttributeError):
        pytest.skip(f"this release of CrewAI has no {name}")


@tool
def search(query: str) -> str:
    """Search for something."""
    return f"found {query}"


def llm(**options):
    return LLM(**{"model": "openai/gpt-4o", **options})


def agent(role="researcher", **options):
    options = {"tools": [search], **options}
    return Agent(
        role=role, goal="Find out", backstory="Careful", llm=options.pop("llm", None) or llm(), **options
    )


def task(description="Research.", by=None, **options):
    return Task(description=description, expected_output="Notes", agent=by or agent(), **options)


def crew(*tasks, **options):
    tasks = list(tasks or [task()])
    return Crew(agents=[each.agent for each in tasks], tasks=tasks, **options)


def stopped(provider, work):
    """The outcome of `work`, which must be stopped and then send nothing more."""
    with pytest.raises(BudgetExceeded) as caught:
        work()
    calls = provider.bill.calls
    time.sleep(0.05)
    assert provider.bill.calls == calls
    return caught.value.outcome


def finished(outcome):
    return [output.raw for output in outcome.partial["tasks"]]
