import anthropic
import openai
import pytest
from pydantic_ai import Agent, BinaryContent, DeferredToolRequests, Tool, ToolReturn, UsageLimits
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from loopbound_pydantic_ai import BudgetCapability
from tests.twin.program import Driver
from tests.twin.suite import test_a_generous_budget_changes_nothing  # noqa: F401


def as_content(picture):
    return BinaryContent(picture, media_type="image/png")


def model_of(job):
    if job.api == "anthropic":
        provider = AnthropicProvider(anthropic_client=anthropic.AsyncAnthropic(timeout=60))
        return AnthropicModel(job.model, provider=provider, settings={"max_tokens": job.cap or 64_000})
    kind = OpenAIChatModel if job.api == "chat" else OpenAIResponsesModel
    settings = job.cap and {"max_tokens": job.cap}
    return kind(job.model, provider=OpenAIProvider(openai_client=openai.AsyncOpenAI()), settings=settings)


class PydanticAi(Driver):
    apis = ("chat", "responses", "anthropic")
    adapter = BudgetCapability

    def with_picture(self, text, picture, api):
        return ToolReturn(text, content=[as_content(picture)])

    async def arun(self, desk, adapter):
        job, history, seen = desk.job, None, []
        model = model_of(job)
        tools = [
            Tool(each, requires_approval=job.approves and not at) for at, each in enumerate(desk.tools())
        ]
        agent = Agent(
            model,
            tools=tools,
            output_type=[str, DeferredToolRequests] if job.approves else str,
            capabilities=[adapter] if adapter else [],
        )
        limits = job.limit and UsageLimits(request_limit=job.limit)
        async with model.client:
            prompts, answers = [[job.prompt, *map(as_content, desk.pictures)], *job.follow_ups], None
            while prompts or answers:
                prompt = None if answers else prompts.pop(0)
                options = {
                    "message_history": history,
                    "usage_limits": limits,
                    "deferred_tool_results": answers,
                }
                if job.stream and (job.approves or job.pick(True, False)):
                    async with agent.run_stream_events(prompt, **options) as stream:
                        events = [event async for event in stream]
                    seen += [type(event).__name__ for event in events]
                    output = (result := events[-1].result).output
                elif job.stream:
                    async with agent.run_stream(prompt, **options) as result:
                        seen += [text async for text in result.stream_text(debounce_by=None)]
                        output = await result.get_output()
                else:
                    output = (result := await agent.run(prompt, **options)).output
                history = result.all_messages()
                answers = (
                    output.build_results(approve_all=True)
                    if isinstance(output, DeferredToolRequests)
                    else None
                )
        parts = [(part.part_kind, getattr(part, "content", None)) for each in history for part in each.parts]
        return output, parts, result.usage.total_tokens, seen


@pytest.fixture
def driver():
    return PydanticAi()
