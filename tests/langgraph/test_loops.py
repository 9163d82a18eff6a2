"""Loops that LangChain's own parts disguise: MCP tools, hand-offs and summaries."""

import itertools

import pytest
from fastmcp import FastMCP
from fastmcp.exceptions import ToolError
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_core._api import suppress_langchain_beta_warning
from langgraph_supervisor import create_supervisor
from langgraph_swarm import create_handoff_tool, create_swarm
from pydantic import BaseModel

from loopbound import BudgetExceeded
from loopbound.testing import Reply, ToolCall, never_finishes, repeats
from tests.langgraph.kit import TASK, agent, chat, invoke, line, outcome_of, stopped, wait


def over_mcp(answer, config, **options):
    with suppress_langchain_beta_warning():
        MCPAdapter = pytest.importorskip("langchain.mcp").MCPAdapter
    server = FastMCP("index")

    @server.tool
    def search(query: str) -> str:
        """Search for something."""
        return answer(query)

    async def run():
        async with MCPAdapter(server) as adapter:
            graph = create_agent(chat(**options), await adapter.list_tools())
            try:
                return (await graph.ainvoke(TASK, config))["messages"][-1].text
            except BudgetExceeded as error:
                return error.outcome.stop.bound

    return wait(run())


@pytest.mark.parametrize("responses", [False, True], ids=["chat", "responses"])
def test_one_call_to_an_mcp_tool_is_a_loop_though_each_result_has_a_new_id(provider, responses):
    provider.script = repeats()
    assert over_mcp(lambda _: "no match", line(model_calls=60), use_responses_api=responses) == "repeats"
    assert provider.bill.calls == 4


def test_an_mcp_error_that_echoes_its_argument_is_a_loop(provider):
    def missing(query):
        raise ToolError(f"no index named {query}")

    provider.script = never_finishes()
    assert (over_mcp(missing, line(model_calls=60)), provider.bill.calls) == ("repeats", 12)


def test_paging_through_an_mcp_tool_is_no_loop(provider):
    pages = itertools.count()
    provider.script = lambda request: repeats()(request) if request.tool_turns < 10 else "Done."
    assert over_mcp(lambda _: f"page {next(pages)}", line(model_calls=60)) == "Done."


def swarm():
    agents = [create_agent(chat(), [create_handoff_tool(agent_name=to)], name=me) for me, to in ("ab", "ba")]
    return create_swarm(agents, default_active_agent="a").compile()


def supervisor(**options):
    worker = create_agent(chat(), [], name="worker", system_prompt="You do the work.")
    return create_supervisor([worker], model=chat(), prompt="You hand out work.", **options).compile()


deprecations = pytest.mark.filterwarnings("ignore:create_react_agent has been moved")


@deprecations
@pytest.mark.parametrize("team", [swarm, supervisor, lambda: supervisor(add_handoff_messages=False)])
def test_agents_that_hand_off_in_a_circle_are_stopped(provider, team):
    provider.script = repeats()
    assert stopped(team(), TASK, line(model_calls=60)).stop.bound == "repeats"
    assert provider.bill.calls <= 8


@deprecations
@pytest.mark.parametrize("shown", [True, False], ids=["hand-offs shown", "hand-offs hidden"])
def test_a_supervisor_may_keep_calling_a_worker_that_gets_somewhere(provider, shown):
    def script(request):
        if not request.tools:
            return f"Chapter {request.number} is written."
        return repeats()(request) if request.number < 20 else "Done."

    provider.script = script
    invoke(supervisor(add_handoff_messages=shown), TASK, config := line(model_calls=60))
    assert (outcome_of(config).status, provider.bill.calls) == ("complete", 21)


def summarising(provider, files):
    files = iter(files)

    def script(request):
        if not request.tools:
            return f"Some files had been read by request {request.number}."
        return Reply(calls=[ToolCall("search", {"query": name})]) if (name := next(files, None)) else "Done."

    provider.script = script
    return agent(middleware=[SummarizationMiddleware(chat(), trigger=("messages", 7), keep=("messages", 2))])


def test_reading_again_what_was_summarised_away_is_a_loop(provider):
    graph = summarising(provider, itertools.cycle(["a.py", "b.py", "c.py", "d.py"]))
    assert stopped(graph, TASK, line(model_calls=60)).stop.bound == "repeats"
    assert sum(bool(request.tools) for request in provider.requests) == 10
    assert any(not request.tools for request in provider.requests)


def test_summaries_between_new_files_are_no_loop(provider):
    graph = summarising(provider, (name for n in range(8) for name in ("plan.md", f"{n}.py")))
    assert invoke(graph, TASK, line(model_calls=60))["messages"][-1].text == "Done."


def test_a_wrap_up_keeps_the_structured_output_tool(provider):
    class Report(BaseModel):
        summary: str

    report = Reply(calls=[ToolCall("Report", {"summary": "Half done."})])
    provider.script = lambda request: report if request.tools == ["Report"] else never_finishes()(request)
    outcome = stopped(
        agent(response_format=ToolStrategy(Report)), TASK, line(model_calls=3, on_limit="wrap_up")
    )
    assert (provider.bill.calls, outcome.answer) == (3, '{"summary": "Half done."}')
    assert outcome.partial["structured_response"] == Report(summary="Half done.")
