import pytest
from agents import Agent, ModelSettings, Runner, ToolOutputImage, ToolOutputText, function_tool

from loopbound_openai_agents import BudgetHooks
from tests.openai_agents.kit import model_at
from tests.twin.program import Driver
from tests.twin.suite import test_a_generous_budget_changes_nothing  # noqa: F401
from tests.twin.world import FOLLOW_UP, data_url


def start(desk, hooks):
    job = desk.job
    model, settings = model_at(None, job.api, job.model), ModelSettings(max_tokens=job.cap)
    agent = Agent(
        "assistant", model=model, model_settings=settings, tools=[*map(function_tool, desk.tools())]
    )
    parts = [{"type": "input_image", "image_url": data_url(each), "detail": "auto"} for each in desk.pictures]
    options = {"hooks": hooks, "max_turns": job.limit or 40}
    if job.pick(True, False):
        options["error_handlers"] = {"max_turns": lambda data: "A colleague will call."}
    return agent, [{"role": "user", "content": [{"type": "input_text", "text": job.prompt}, *parts]}], options


def following(result):
    return [*result.to_input_list(), {"role": "user", "content": FOLLOW_UP}]


def shown(result, job):
    usage = result.context_wrapper.usage
    # With the adapter, the SDK gets a Chat stream's usage although it did not ask.
    tokens = None if job.stream and job.api == "chat" else usage.total_tokens
    return result.final_output, result.to_input_list(), usage.requests, tokens


class AgentsSdk(Driver):
    apis = ("chat", "responses")
    adapter = BudgetHooks

    def with_picture(self, text, picture, api):
        if api == "chat":  # it takes no picture from a tool
            return super().with_picture(text, picture, api)
        return [ToolOutputText(text=text), ToolOutputImage(image_url=data_url(picture))]

    def run(self, desk, adapter):
        if desk.job.stream or desk.task:
            return super().run(desk, adapter)
        agent, given, options = start(desk, adapter)
        for _ in range(1 + desk.job.follow_up):
            given = following(result := Runner.run_sync(agent, given, **options))
        return shown(result, desk.job)

    async def arun(self, desk, adapter):
        (agent, given, options), events = start(desk, adapter), []
        for _ in range(1 + desk.job.follow_up):
            if desk.job.stream:
                result = Runner.run_streamed(agent, given, **options)
                events += [getattr(each, "data", each).type async for each in result.stream_events()]
            else:
                result = await Runner.run(agent, given, **options)
            given = following(result)
        return *shown(result, desk.job), events


@pytest.fixture
def driver():
    return AgentsSdk()
