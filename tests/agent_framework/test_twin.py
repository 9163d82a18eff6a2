import pytest
from agent_framework import Agent, Content, Message, tool
from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient

from loopbound_agent_framework import BudgetMiddleware
from tests.twin.program import Driver
from tests.twin.suite import test_a_generous_budget_changes_nothing  # noqa: F401


def with_pictures(text, pictures):
    return [Content.from_text(text), *(Content.from_data(each, "image/png") for each in pictures)]


class AgentFramework(Driver):
    apis = ("chat", "responses")
    adapter = BudgetMiddleware

    def with_picture(self, text, picture, api):
        if api == "chat":  # it takes no picture from a tool
            return super().with_picture(text, picture, api)
        return with_pictures(text, [picture])

    async def arun(self, desk, adapter):
        job, seen = desk.job, []
        client = (OpenAIChatCompletionClient if job.api == "chat" else OpenAIChatClient)(model=job.model)
        if job.limit:
            client.function_invocation_configuration[job.pick("max_iterations", "max_function_calls")] = (
                job.limit
            )
        tools = desk.tools()
        if tools and job.approves:
            tools[0] = tool(tools[0], approval_mode="always_require")
        options = {"max_tokens": job.cap} if job.cap else {}
        agent = Agent(client, tools=tools, middleware=[adapter] if adapter else [], default_options=options)
        session, first = agent.create_session(), Message("user", with_pictures(job.prompt, desk.pictures))
        async with client.client:
            prompts = [first, *job.follow_ups]
            while prompts:
                running = agent.run(prompts.pop(0), session=session, stream=job.stream)
                if job.stream:
                    seen += [update.text async for update in running]
                response = await (running.get_final_response() if job.stream else running)
                seen += [
                    (each.role, each.text, [part.type for part in each.contents])
                    for each in response.messages
                ]
                if asked := response.user_input_requests:
                    prompts.insert(
                        0, Message("user", [each.to_function_approval_response(True) for each in asked])
                    )
        return response.text, response.usage_details, seen


@pytest.fixture
def driver():
    return AgentFramework()
