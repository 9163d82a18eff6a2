import pytest
from agents import Agent, ModelSettings, Runner, ToolOutputImage, ToolOutputText, function_tool

from loopbound_openai_agents import BudgetHooks
from tests.openai_agents.kit import model_at
from tests.twin.program import Driver
from tests.twin.suite import test_a_generous_budget_changes_nothing  # noqa: F401
from tests.twin.world import data_url


def start(desk, hooks):
    job = desk.job
    model, settings = model_at(None, job.api, job.model), ModelSettings(max_tokens=job.cap)
    if job.cap and job.api == "chat" and job.model.startswith("gpt-5"):  # which rejects `max_tokens`
        settings = ModelSettings(extra_args={"max_completion_tokens": job.cap})
    tools = [
        function_tool(each, needs_approval=job.approves and not at) for at, each in enumerate(desk.tools())
    ]
    agent = Agent("assistant", model=model, model_settings=settings, tools=tools)
    parts = [{"type": "input_image", "image_url": data_url(each), "detail": "auto"} for each in desk.pictures]
    options = {"hooks": hooks, "max_turns": job.limit or 40}
    if job.pick(True, False):
        options["error_handlers"] = {"max_turns": lambda data: "A colleague will call."}
    return agent, [{"role": "user", "content": [{"type": "input_text", "text": job.prompt}, *parts]}], options


def following(result, follow_ups):
    """The next input, or None at the end."""
    if result.interruptions:
        state = result.to_state()
        for each in result.interruptions:
            state.approve(each)
        return state
    return next(([*result.to_input_list(), {"role": "user", "content": each}] for each in follow_ups), None)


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
        follow_ups = iter(desk.job.follow_ups)
        while given:
            given = following(result := Runner.run_sync(agent, given, **options), follow_ups)
        return shown(result, desk.job)

    async def arun(self, desk, adapter):
        (agent, given, options), events = start(desk, adapter), []
        follow_ups = iter(desk.job.follow_ups)
        while given:
            if desk.job.stream:
                result = Runner.run_streamed(agent, given, **options)
                events += [getattr(each, "data", each).type async for each in result.stream_events()]
            else:
                result = await Runner.run(agent, given, **options)
            given = following(result, follow_ups)
        return *shown(result, desk.job), events


@pytest.fixture
def driver():
    return AgentsSdk()
