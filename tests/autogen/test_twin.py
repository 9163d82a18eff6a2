import pytest
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.conditions import MaxMessageTermination, TextMessageTermination
from autogen_agentchat.messages import MultiModalMessage
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_core import Image
from autogen_ext.models.openai import OpenAIChatCompletionClient

from loopbound_autogen import BudgetTermination
from tests.autogen.kit import INFO
from tests.twin.program import Driver
from tests.twin.suite import test_a_generous_budget_changes_nothing  # noqa: F401
from tests.twin.world import in_base64

pytestmark = pytest.mark.filterwarnings("ignore:Resolved model mismatch")


class Picture(Image):
    """AutoGen encodes a picture again for each request, which would take most of the time."""

    def __init__(self, png):
        self.png = png

    def to_base64(self):
        return in_base64(self.png)


class AutoGen(Driver):
    adapter = BudgetTermination

    async def arun(self, desk, adapter):
        job, seen = desk.job, []
        options = {"max_completion_tokens": job.cap} if job.cap else {}
        client = OpenAIChatCompletionClient(model=job.model, model_info=INFO | {"vision": True}, **options)
        rounds = job.pick(1, 2, 20)
        agent = AssistantAgent(
            "assistant",
            client,
            tools=desk.tools(),
            model_client_stream=job.stream,
            max_tool_iterations=rounds,
            reflect_on_tool_use=rounds == 2,
        )
        done, max_turns = TextMessageTermination("assistant"), job.pick(job.limit, None)
        if job.limit and not max_turns:
            done |= MaxMessageTermination(job.limit)
        team = RoundRobinGroupChat(
            [agent], termination_condition=adapter | done if adapter else done, max_turns=max_turns
        )
        pictures = [*map(Picture, desk.pictures)]
        first = MultiModalMessage(content=[job.prompt, *pictures], source="user") if pictures else job.prompt
        try:
            for task in (first, *job.follow_ups):
                if job.stream:
                    *messages, result = [each async for each in team.run_stream(task=task)]
                else:
                    messages = (result := await team.run(task=task)).messages
                seen += [(each.type, each.to_text(), each.models_usage) for each in messages]
        except RuntimeError as error:
            raise RuntimeError(str(error).partition("\nTraceback:")[0]) from error  # AutoGen quotes the stack
        finally:
            await client.close()
        return result.messages[-1].to_text(), result.stop_reason, seen


@pytest.fixture
def driver():
    return AutoGen()
