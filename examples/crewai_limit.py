"""Each agent's limit said 10, and the provider billed 33 calls. One line makes it 10.

uv run --extra crewai examples/crewai_limit.py
"""

import logging
import os

os.environ.update(  # CrewAI reads these as it is imported
    CREWAI_DISABLE_TELEMETRY="true", CREWAI_DISABLE_VERSION_CHECK="true", CREWAI_TRACING_ENABLED="false"
)

from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool

from loopbound import Budget, BudgetExceeded
from loopbound.testing import Provider, never_finishes
from loopbound_crewai import BudgetCallback


@tool
def search(query: str) -> str:
    """Search the web."""
    return f"Nothing yet for {query}."


def research_crew(provider: Provider) -> Crew:
    llm = LLM(model="openai/gpt-5.4-mini", base_url=provider.base_url, api_key="unused")
    researcher = Agent(
        role="researcher", goal="Find out", backstory="Thorough", llm=llm, tools=[search], max_iter=10
    )
    tasks = [
        Task(description=f"Who first climbed the {face} face?", expected_output="A name", agent=researcher)
        for face in ("north", "east", "south")
    ]
    return Crew(agents=[researcher], tasks=tasks)


def show(title: str, provider: Provider, ending: str) -> None:
    bill = provider.bill
    print(f"{title}: billed {bill.calls} calls, {bill.tokens:,} tokens, ${bill.usd:.3f}\n  {ending}")


def main() -> None:
    logging.getLogger("crewai").setLevel(logging.CRITICAL)  # it logs a stop as an error

    with Provider(never_finishes()) as provider:  # a model on loopback that always wants one more search
        output = research_crew(provider).kickoff()
        show("Without loopbound", provider, f"Returned as a success: {output.raw!r}")

    with Provider(never_finishes()) as provider:
        try:
            BudgetCallback(Budget(model_calls=10)).attach(research_crew(provider)).kickoff()
        except BudgetExceeded as stop:
            show("With loopbound", provider, stop.outcome.summary())


if __name__ == "__main__":
    main()
