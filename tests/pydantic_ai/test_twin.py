import anthropic
import openai
import pytest
from pydantic_ai import Agent, BinaryContent, ToolReturn, UsageLimits
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from loopbound_pydantic_ai import BudgetCapability
from tests.twin.program import Driver
from tests.twin.suite import test_a_generous_budget_changes_nothing  # noqa: F401
from tests.twin.world import FOLLOW_UP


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
        agent = Agent(model, tools=desk.tools(), capabilities=[adapter] if adapter else [])
        limits = job.limit and UsageLimits(request_limit=job.limit)
        async with model.client:
            for prompt in [[job.prompt, *map(as_content, desk.pictures)]] + [FOLLOW_UP] * job.follow_up:
                options = {"message_history": history, "usage_limits": limits}
                if job.stream and job.pick(True, False):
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
        parts = [(part.part_kind, getattr(part, "content", None)) for each in history for part in each.parts]
        return output, parts, result.usage.total_tokens, seen


@pytest.fixture
def driver():
    return PydanticAi()
