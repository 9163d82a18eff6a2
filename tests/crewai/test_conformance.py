import pytest
from crewai.tools import tool

from loopbound_crewai import BudgetCallback
from tests.conformance.suite import *  # noqa: F403
from tests.crewai import kit


class OneTaskCrew:
    def __init__(self, adapter, base_url, *, tools=(), model="gpt-4o", stream=False, **limits):
        llm = kit.llm(model=f"openai/{model}", base_url=base_url)
        agent = kit.agent(llm=llm, tools=[tool(each) for each in tools], **limits)
        for each in agent.tools:
            each.cache_function = lambda *_: False  # older releases cache every result, also of a poll
        self.crew, self.stream = kit.crew(kit.task("{prompt}", agent), stream=stream), stream
        if adapter:
            adapter.attach(self.crew)

    def run(self, prompt="Go."):
        output = self.crew.kickoff({"prompt": prompt})
        if self.stream:
            list(output)
        return (output.result if self.stream else output).raw

    async def arun(self, prompt="Go."):
        output = await self.crew.akickoff({"prompt": prompt})
        if self.stream:
            [chunk async for chunk in output]
        return (output.result if self.stream else output).raw


class Driver:
    adapter = BudgetCallback
    agent = OneTaskCrew

    def limited(self, adapter, base_url, tool, *, stream):
        return {"returns": OneTaskCrew(adapter, base_url, tools=[tool], stream=stream, max_iter=3).run}


@pytest.fixture
def driver(request):
    if "a_stopped_stream" in request.node.name:  # without it, a cancelled reader waits for the whole crew
        kit.needs("crewai.types.streaming:CrewStreamingOutput.aclose")
    return Driver()
