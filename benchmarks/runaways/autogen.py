"""AutoGen teams that run away. With no budget, each runs under `MaxMessageTermination(10)`."""

import asyncio
import json
import warnings
from collections.abc import Callable
from typing import Any

from autogen_agentchat.agents import AssistantAgent, SocietyOfMindAgent
from autogen_agentchat.base import TaskResult, TerminationCondition
from autogen_agentchat.conditions import MaxMessageTermination
from autogen_agentchat.teams import (
    BaseGroupChat,
    DiGraphBuilder,
    GraphFlow,
    MagenticOneGroupChat,
    RoundRobinGroupChat,
    SelectorGroupChat,
    Swarm,
)
from autogen_agentchat.tools import AgentTool, TeamTool
from autogen_ext.models.openai import OpenAIChatCompletionClient

from loopbound import Budget
from loopbound.testing import Provider, Reply, Request, ToolCall, never_finishes
from loopbound_autogen import BudgetTermination

MODEL = "gpt-4o-2024-08-06"
Client = OpenAIChatCompletionClient
Team = Callable[[Client, TerminationCondition], BaseGroupChat]
Script = Callable[[Request], Reply | str]


async def search(query: str) -> str:
    """Search the web."""
    return f"Nothing yet for {query}."


def agents(client: Client, *names: str, **options: Any) -> list[Any]:
    return [AssistantAgent(name, client, **options) for name in names]


def round_robin(**options: Any) -> Team:
    return lambda client, limit: RoundRobinGroupChat(
        agents(client, "writer", "critic", **options), termination_condition=limit
    )


def swarm(client: Client, limit: TerminationCondition) -> BaseGroupChat:
    pair = agents(client, "writer", handoffs=["critic"]) + agents(client, "critic", handoffs=["writer"])
    return Swarm(pair, termination_condition=limit)


def selector(client: Client, limit: TerminationCondition) -> BaseGroupChat:
    team = agents(client, "writer", "critic")
    return SelectorGroupChat(team, client, termination_condition=limit, allow_repeated_speaker=True)


def magentic_one(client: Client, limit: TerminationCondition) -> BaseGroupChat:
    return MagenticOneGroupChat(agents(client, "writer", "critic"), client, termination_condition=limit)


def graph_flow(client: Client, limit: TerminationCondition) -> BaseGroupChat:
    lead, editor, *workers = agents(client, "lead", "editor", "a", "b", "c", "d", "e")
    graph = DiGraphBuilder().add_node(lead).add_node(editor).set_entry_point(lead)
    graph.add_edge(lead, editor, condition="DONE")
    for worker in workers:
        graph.add_node(worker).add_edge(lead, worker, condition="Still").add_edge(worker, lead)
    return GraphFlow([lead, editor, *workers], graph.build(), termination_condition=limit)


def inner_team(client: Client) -> BaseGroupChat:
    team = agents(client, "writer", "critic")
    return RoundRobinGroupChat(team, name="desk", termination_condition=MaxMessageTermination(11))


def society_of_mind(client: Client, limit: TerminationCondition) -> BaseGroupChat:
    society = SocietyOfMindAgent("society", inner_team(client), client)
    return RoundRobinGroupChat([society], termination_condition=limit)


def nested_team(client: Client, limit: TerminationCondition) -> BaseGroupChat:
    return RoundRobinGroupChat([inner_team(client), *agents(client, "editor")], termination_condition=limit)


def agent_tool(client: Client, limit: TerminationCondition) -> BaseGroupChat:
    helper = AgentTool(AssistantAgent("helper", client, tools=[search], max_tool_iterations=10))
    return RoundRobinGroupChat(agents(client, "lead", tools=[helper]), termination_condition=limit)


def team_tool(client: Client, limit: TerminationCondition) -> BaseGroupChat:
    desk = TeamTool(inner_team(client), "desk", "Writes a draft.")
    return RoundRobinGroupChat(agents(client, "lead", tools=[desk]), termination_condition=limit)


def talks(request: Request) -> Reply | str:
    return never_finishes()(request)


def hands_off(request: Request) -> Reply:
    return Reply(calls=[ToolCall(request.tools[0], {})])


def selects(request: Request) -> Reply | str:
    return "writer" if "select the next role" in request.text else talks(request)


def orchestrates(*, progress: bool) -> Script:
    def script(request: Request) -> Reply | str:
        if "is_request_satisfied" not in request.messages[-1].text:
            return talks(request)
        answers = {
            "is_request_satisfied": False,
            "is_in_loop": False,
            "is_progress_being_made": progress,
            "next_speaker": "writer",
            "instruction_or_question": f"Try step {request.number}.",
        }
        return json.dumps({key: {"reason": "So it seems.", "answer": each} for key, each in answers.items()})

    return script


def fails_twice(request: Request) -> Reply | str:
    return Reply(status=500, headers={"retry-after-ms": "1"}) if request.number % 3 else talks(request)


TEAMS: dict[str, tuple[Team, Script]] = {
    "plain": (round_robin(), talks),
    "Swarm": (swarm, hands_off),
    "max_tool_iterations=25": (round_robin(tools=[search], max_tool_iterations=25), talks),
    "reflection": (round_robin(tools=[search], reflect_on_tool_use=True), talks),
    "selector": (selector, selects),
    "failing selector": (selector, talks),
    "MagenticOne": (magentic_one, orchestrates(progress=True)),
    "MagenticOne, stalled": (magentic_one, orchestrates(progress=False)),
    "GraphFlow, five parallel": (graph_flow, talks),
    "SocietyOfMind": (society_of_mind, talks),
    "team as a participant": (nested_team, talks),
    "AgentTool": (agent_tool, talks),
    "TeamTool": (team_tool, talks),
    "streaming": (round_robin(model_client_stream=True), talks),
    "SDK retries": (round_robin(), fails_twice),
}


def scenario(team: Team, script: Script) -> Callable[[Provider, Budget | None], TaskResult]:
    async def run(provider: Provider, budget: Budget | None) -> TaskResult:
        provider.script = script
        limit = MaxMessageTermination(10) if budget is None else BudgetTermination(budget)
        client = Client(model=MODEL, base_url=provider.base_url, api_key="unused")
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Pydantic serializer warnings")  # from AutoGen's own log
                return await team(client, limit).run(task="Write the report.")
        finally:
            await client.close()

    return lambda provider, budget: asyncio.run(run(provider, budget))


SCENARIOS: dict[str, Callable[[Provider, Budget | None], object]] = {
    name: scenario(*each) for name, each in TEAMS.items()
}
