"""The limit said 10 messages, and the provider billed 90 calls. One line makes it 10.

uv run --extra autogen examples/autogen_limit.py
"""

import asyncio

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.base import TerminationCondition
from autogen_agentchat.conditions import MaxMessageTermination
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_core.models import ModelInfo
from autogen_ext.models.openai import OpenAIChatCompletionClient

from loopbound import Budget
from loopbound.testing import Provider, never_finishes
from loopbound_autogen import BudgetTermination

# AutoGen does not know this model, so it is told what the model can do.
INFO = ModelInfo(family="gpt-5", vision=True, function_calling=True, json_output=True, structured_output=True)


async def search(query: str) -> str:
    """Search the web."""
    return f"Nothing yet for {query}."


async def research(title: str, limit: TerminationCondition) -> None:
    with Provider(never_finishes()) as provider:  # a model on loopback that always wants one more search
        client = OpenAIChatCompletionClient(
            model="gpt-5.4-mini", model_info=INFO, base_url=provider.base_url, api_key="unused"
        )
        researcher = AssistantAgent("researcher", client, tools=[search], max_tool_iterations=10)
        team = RoundRobinGroupChat([researcher], termination_condition=limit)
        result = await team.run(task="Who first climbed the north face?")
        await client.close()
    bill = provider.bill
    print(f"{title}: billed {bill.calls} calls, {bill.tokens:,} tokens, ${bill.usd:.3f}")
    print(f"  stop_reason: {result.stop_reason}")


async def main() -> None:
    await research("Without loopbound", MaxMessageTermination(10))
    await research("With loopbound", MaxMessageTermination(10) | BudgetTermination(Budget(model_calls=10)))


if __name__ == "__main__":
    asyncio.run(main())
