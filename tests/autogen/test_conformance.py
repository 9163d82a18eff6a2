import asyncio
import contextvars

import pytest
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.conditions import TextMessageTermination
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_ext.models.openai import OpenAIChatCompletionClient

from loopbound import Budget, BudgetExceeded
from loopbound_autogen import BudgetTermination
from tests.autogen.kit import INFO
from tests.conformance.suite import *  # noqa: F403

pytestmark = pytest.mark.filterwarnings("ignore:Resolved model mismatch")


class Conversation:
    def __init__(self, team, stream):
        self.team, self.stream = team, stream
        self.runner = asyncio.Runner()  # a team belongs to one event loop

    def run(self, prompt="Go."):
        return self.runner.run(self.arun(prompt), context=contextvars.copy_context())

    async def arun(self, prompt="Go."):
        if self.stream:
            *_, result = [message async for message in self.team.run_stream(task=prompt)]
        else:
            result = await self.team.run(task=prompt)
        if not result.stop_reason.startswith("Text message received"):
            raise BudgetExceeded(self.outcome(result))
        return result.messages[-1].content


class Driver:
    def __init__(self):
        self.conversations, self.outcomes = [], []

    def adapter(self, budget, **options):
        def note(event):
            if event.kind == "run_ended":
                self.outcomes.append(event.outcome)

        listening = budget and Budget(
            **{name: getattr(budget, name) for name in budget.model_fields_set}, on_event=note
        )
        return BudgetTermination(listening, **options)

    def agent(self, adapter, base_url, *, tools=(), model="gpt-4o", stream=False):
        options = {"model_info": INFO} if model == "gpt-5" else {}  # the oldest release does not know it
        client = OpenAIChatCompletionClient(model=model, base_url=base_url, api_key="unused", **options)
        agent = AssistantAgent("assistant", client, tools=list(tools), model_client_stream=stream)
        done = TextMessageTermination("assistant")
        team = RoundRobinGroupChat([agent], termination_condition=adapter | done if adapter else done)

        def outcome_of(result):
            """Where runs overlap, the adapter has no one outcome."""
            return next((each for each in self.outcomes if each.partial is result), None) or adapter.outcome

        self.conversations.append(conversation := Conversation(team, stream))
        conversation.outcome = outcome_of
        return conversation

    def limited(self, adapter, base_url, tool, *, stream):
        async def run():
            client = OpenAIChatCompletionClient(model="gpt-4o", base_url=base_url, api_key="unused")
            agent = AssistantAgent("assistant", client, tools=[tool], model_client_stream=stream)
            result = await RoundRobinGroupChat([agent], termination_condition=adapter, max_turns=3).run(
                task="Go."
            )
            await client.close()
            if result.stop_reason.startswith("incomplete"):
                raise BudgetExceeded(adapter.outcome)
            return result.stop_reason

        return {"returns": lambda: asyncio.run(run())}


@pytest.fixture
def driver():
    yield (driver := Driver())
    for conversation in driver.conversations:
        conversation.runner.close()
