import pytest
from crewai.tools import tool

from loopbound_crewai import BudgetCallback
from tests.crewai import kit
from tests.twin.program import Driver
from tests.twin.suite import test_a_generous_budget_changes_nothing  # noqa: F401


def crew_of(desk, adapter, tools):
    """It has no pictures, for which CrewAI needs a package of its own."""
    job = desk.job
    if job.api == "anthropic":
        llm = kit.llm(model=f"anthropic/{job.model}", max_tokens=job.cap or 64_000, timeout=60)
    else:
        llm = kit.llm(model=f"openai/{job.model}", max_completion_tokens=job.cap)
    agent = kit.agent(llm=llm, tools=[*map(tool, tools)], **({"max_iter": job.limit} if job.limit else {}))
    tasks = [
        kit.task(each, agent) for each in ("{prompt}", *(text.replace("{", "(") for text in job.follow_ups))
    ]
    crew = kit.crew(*tasks, stream=job.stream)
    return adapter.attach(crew) if adapter else crew


def shown(output, chunks=None):
    result = output if chunks is None else output.result
    texts = sorted(chunk.content for chunk in chunks or ())
    return result.raw, [each.raw for each in result.tasks_output], result.token_usage.total_tokens, texts


class CrewAi(Driver):
    apis = ("chat", "chat", "anthropic")
    adapter = BudgetCallback

    def has_own_limit(self, job):
        """CrewAI forces an answer after five identical tool calls."""
        replies = [[(call.name, call.arguments) for call in step.reply.calls] for step in job.steps]
        return bool(job.limit) or any(calls.count(each) >= 5 for calls in replies for each in calls)

    def run(self, desk, adapter):
        output = crew_of(desk, adapter, desk.tools(may_be_async=False)).kickoff({"prompt": desk.job.prompt})
        return shown(output, list(output) if desk.job.stream else None)

    async def arun(self, desk, adapter):
        crew = crew_of(desk, adapter, desk.tools())
        output = await desk.job.pick(crew.akickoff, crew.kickoff_async)({"prompt": desk.job.prompt})
        return shown(output, [chunk async for chunk in output] if desk.job.stream else None)


@pytest.fixture
def driver():
    return CrewAi()
