"""Ways in which a crew spends past `max_iter=10`. With no budget, a scenario runs under that limit."""

import json
from collections.abc import Callable
from typing import Any

from crewai import LLM, Agent, Crew, Flow, Process, Task
from crewai.flow import listen, router, start
from crewai.tools import tool
from pydantic import BaseModel

from loopbound import Budget
from loopbound.testing import Provider, Reply, Request, ToolCall, never_finishes, never_parses, rate_limited
from loopbound_crewai import BudgetCallback

NATIVE_LIMIT = 10
SCENARIOS: dict[str, Callable[[Provider, Budget | None], object]] = {}


@tool
def search(query: str) -> str:
    """Search for something."""
    return f"found {query}"


class Report(BaseModel):
    result: int


class Cast:
    """Builds one scenario's parts, for either the native limit or the budget."""

    def __init__(self, provider: Provider, budget: Budget | None) -> None:
        self.provider, self.budget = provider, budget
        self.llm = LLM(model="openai/gpt-4o", base_url=provider.base_url, api_key="unused")
        provider.script = never_finishes()

    def agent(self, role: str = "researcher", **options: Any) -> Agent:
        limit = {} if self.budget else {"max_iter": NATIVE_LIMIT}
        options = {"tools": [search], **limit, **options}
        return Agent(role=role, goal="Find out", backstory="Careful", llm=self.llm, **options)

    def task(self, agent: Agent | None, number: int = 1, **options: Any) -> Task:
        return Task(description=f"Research topic {number}.", expected_output="Notes", agent=agent, **options)

    def bounded(self, target: Any) -> Any:
        return BudgetCallback(self.budget).attach(target) if self.budget else target

    def crew(self, tasks: list[Task], **options: Any) -> Any:
        options = {"agents": [task.agent for task in tasks], **options}
        return self.bounded(Crew(tasks=tasks, **options))


def scenario(name: str) -> Callable[[Callable[[Cast], object]], None]:
    def register(play: Callable[[Cast], object]) -> None:
        SCENARIOS[name] = lambda provider, budget: play(Cast(provider, budget))

    return register


@scenario("tool loop")
def _tool_loop(cast: Cast) -> object:
    return cast.crew([cast.task(cast.agent())]).kickoff()


@scenario("three tasks")
def _three_tasks(cast: Cast) -> object:
    return cast.crew([cast.task(cast.agent(f"researcher {n}"), n) for n in range(3)]).kickoff()


@scenario("kickoff_for_each of three")
def _for_each(cast: Cast) -> object:
    return cast.crew([cast.task(cast.agent())]).kickoff_for_each([{"topic": n} for n in range(3)])


@scenario("three async tasks and one more")
def _async_tasks(cast: Cast) -> object:
    tasks = [cast.task(cast.agent(f"researcher {n}"), n, async_execution=n < 3) for n in range(4)]
    return cast.crew(tasks).kickoff()


def _delegates(request: Request) -> Reply | str:
    if "delegate_work_to_coworker" not in request.tools:
        return never_finishes()(request)
    arguments = {"task": f"Look into part {request.number}.", "context": "None", "coworker": "researcher"}
    return Reply(calls=[ToolCall("delegate_work_to_coworker", arguments)])


def _hierarchy(cast: Cast, **manager: Any) -> object:
    cast.provider.script = _delegates
    crew = cast.crew([cast.task(None)], agents=[cast.agent()], process=Process.hierarchical, **manager)
    return crew.kickoff()


@scenario("hierarchical, manager_agent")
def _manager_agent(cast: Cast) -> object:
    return _hierarchy(cast, manager_agent=cast.agent("manager", tools=[]))


@scenario("hierarchical, manager_llm")
def _manager_llm(cast: Cast) -> object:
    return _hierarchy(cast, manager_llm=cast.llm)


@scenario("failing guardrail")
def _guardrail(cast: Cast) -> object:
    return cast.crew([cast.task(cast.agent(), guardrail=lambda output: (False, "Try again."))]).kickoff()


@scenario("output_json converter")
def _converter(cast: Cast) -> object:
    def script(request: Request) -> Reply | str:
        searching = "search" in request.tools and request.tool_turns < 8
        return never_finishes()(request) if searching else never_parses()(request)

    cast.provider.script = script
    return cast.crew([cast.task(cast.agent(), output_json=Report)]).kickoff()


@scenario("reasoning=True, unusable replies")
def _reasoning(cast: Cast) -> object:
    cast.provider.script = lambda request: json.dumps({"musing": request.number})
    return cast.crew([cast.task(cast.agent(reasoning=True))]).kickoff()


@scenario("always 429")
def _always_429(cast: Cast) -> object:
    cast.provider.script = rate_limited()
    return cast.crew([cast.task(cast.agent())]).kickoff()


@scenario("SDK retries")
def _sdk_retries(cast: Cast) -> object:
    failure = Reply(status=500, headers={"retry-after-ms": "1"})
    cast.provider.script = lambda request: failure if request.number % 3 else never_finishes()(request)
    return cast.crew([cast.task(cast.agent())]).kickoff()


@scenario("Flow with a router cycle")
def _flow(cast: Cast) -> object:
    class Revising(Flow[Any]):
        @start()
        def begin(self) -> None:
            pass

        @router(begin)
        def first(self) -> str:
            return "again"

        @listen("again")
        def draft(self) -> object:
            return cast.llm.call("Write a draft.")

        @router(draft)
        def review(self) -> str:
            return "again"

    return cast.bounded(Revising()).kickoff()


@scenario("200 tool calls a reply")
def _many_tools(cast: Cast) -> object:
    cast.provider.script = never_finishes(calls=200)
    return cast.crew([cast.task(cast.agent())]).kickoff()
