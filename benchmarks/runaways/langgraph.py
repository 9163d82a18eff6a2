"""LangGraph runaways. With no budget each runs under a native limit of 10, else under the one line."""

import contextlib
import json
import operator
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    ModelRetryMiddleware,
    SummarizationMiddleware,
)
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send

from loopbound import Budget
from loopbound.testing import Provider, Reply, Request, fails, never_finishes, never_parses
from loopbound_langgraph import BudgetCallback

TASK = {"messages": [("user", "Research this.")]}


class Notes(TypedDict):
    notes: Annotated[list[str], operator.add]


@tool
def search(query: str) -> str:
    """Search for something."""
    return f"found {query}"


def chat(provider: Provider) -> ChatOpenAI:
    return ChatOpenAI(model="gpt-4o", base_url=provider.base_url, api_key="unused")


def agent(provider: Provider, tools: list[Any], *middleware: Any, run_limit: bool) -> Any:
    limit = [ModelCallLimitMiddleware(run_limit=10)] * run_limit
    return create_agent(chat(provider), tools, middleware=[*limit, *middleware])


def run(graph: Any, given: object, budget: Budget | None, run_limit: bool = False) -> object:
    """With `run_limit`, the native limit is the agent's middleware, in place of `recursion_limit`."""
    if budget:
        return graph.invoke(given, {"callbacks": [BudgetCallback(budget)]})
    with contextlib.suppress(GraphRecursionError):
        return graph.invoke(given, {} if run_limit else {"recursion_limit": 10})
    return None


def parse_until_it_works(provider: Provider) -> str:
    model = chat(provider)
    while not provider.cut_off:
        with contextlib.suppress(Exception):
            return str(json.loads(model.invoke("Answer in JSON.").text))
    return "cut off"


def every_third_try(request: Request) -> Reply | str:
    return (fails(500) if request.number % 3 else never_finishes())(request)


def every_ninth_try(request: Request) -> Reply | str:
    return (fails(500) if request.number % 9 else never_finishes())(request)


def tool_loop(provider: Provider, budget: Budget | None, run_limit: bool = False) -> object:
    provider.script = never_finishes()
    return run(agent(provider, [search], run_limit=run_limit), TASK, budget, run_limit)


def parse_retry_in_a_node(provider: Provider, budget: Budget | None) -> object:
    provider.script = never_parses()
    graph = StateGraph(Notes).add_node("parse", lambda _: {"notes": [parse_until_it_works(provider)]})
    return run(graph.add_edge(START, "parse").compile(), {"notes": ["the task"]}, budget)


def parse_retry_in_a_tool(provider: Provider, budget: Budget | None, run_limit: bool = False) -> object:
    @tool
    def extract(query: str) -> str:
        """Extract something."""
        return parse_until_it_works(provider)

    provider.script = lambda request: (never_finishes() if request.tools else never_parses())(request)
    return until_cut_off(provider, agent(provider, [extract], run_limit=run_limit), budget, run_limit)


def sdk_retries(provider: Provider, budget: Budget | None, run_limit: bool = False) -> object:
    provider.script = every_third_try
    return run(agent(provider, [search], run_limit=run_limit), TASK, budget, run_limit)


def retry_middleware(provider: Provider, budget: Budget | None, run_limit: bool = False) -> object:
    provider.script = every_ninth_try
    retry = ModelRetryMiddleware(initial_delay=0.001, jitter=False)
    return run(agent(provider, [search], retry, run_limit=run_limit), TASK, budget, run_limit)


def agent_as_a_tool(provider: Provider, budget: Budget | None, run_limit: bool = False) -> object:
    helper = agent(provider, [search], run_limit=run_limit)

    @tool
    def delegate(query: str) -> str:
        """Hand a question to another agent."""
        return str(helper.invoke({"messages": [("user", query)]})["messages"][-1].text)

    provider.script = never_finishes()
    return until_cut_off(provider, agent(provider, [delegate], run_limit=run_limit), budget, run_limit)


def until_cut_off(provider: Provider, graph: Any, budget: Budget | None, run_limit: bool) -> object:
    try:
        return run(graph, TASK, budget, run_limit)
    except Exception:
        if not provider.cut_off:
            raise
    return None


def summarisation(provider: Provider, budget: Budget | None, run_limit: bool = False) -> object:
    provider.script = never_finishes()
    summarise = SummarizationMiddleware(chat(provider), trigger=("messages", 3), keep=("messages", 2))
    return run(agent(provider, [search], summarise, run_limit=run_limit), TASK, budget, run_limit)


def send_to_200_branches(provider: Provider, budget: Budget | None) -> object:
    provider.script = never_finishes()
    model = chat(provider)
    graph = StateGraph(Notes).add_node("branch", lambda topic: {"notes": [model.invoke(topic).text]})
    graph.add_conditional_edges(START, lambda _: [Send("branch", f"Topic {n}.") for n in range(200)])
    return run(graph.compile(), {"notes": []}, budget)


def looped_subgraph(provider: Provider, budget: Budget | None) -> object:
    class Draft(TypedDict):
        draft: str

    provider.script = never_finishes()
    model = chat(provider)
    steps = [(f"step {n}", lambda state: {"draft": model.invoke(state["draft"]).text}) for n in range(9)]
    inner = StateGraph(Draft).add_sequence(steps).add_edge(START, "step 0").compile()
    graph = StateGraph(Draft).add_node("revise", inner).add_edge(START, "revise").add_edge("revise", "revise")
    return run(graph.compile(), {"draft": "Write."}, budget)


def many_tool_calls_a_reply(provider: Provider, budget: Budget | None, run_limit: bool = False) -> object:
    provider.script = never_finishes(calls=200)
    return run(agent(provider, [search], run_limit=run_limit), TASK, budget, run_limit)


def resumes_after_approval(provider: Provider, budget: Budget | None) -> object:
    provider.script = never_finishes()
    middleware: list[Any] = [HumanInTheLoopMiddleware({"search": True})]
    middleware += [] if budget else [ModelCallLimitMiddleware(run_limit=10)]
    graph = create_agent(chat(provider), [search], middleware=middleware, checkpointer=InMemorySaver())
    config: Any = {
        "configurable": {"thread_id": "1"},
        "callbacks": [BudgetCallback(budget)] if budget else [],
    }
    result = graph.invoke(TASK, config)
    for _ in range(29):
        result = graph.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config)
    return result


def under_run_limit(scenario: Callable[..., object], provider: Provider, budget: Budget | None) -> object:
    return scenario(provider, budget, run_limit=not budget)


AGENTS: dict[str, Callable[..., object]] = {
    "tool loop": tool_loop,
    "parse-retry loop in a tool": parse_retry_in_a_tool,
    "SDK retries": sdk_retries,
    "SDK retries and ModelRetryMiddleware": retry_middleware,
    "agent used as a tool": agent_as_a_tool,
    "summarisation middleware": summarisation,
    "200 tool calls a reply": many_tool_calls_a_reply,
}
RUNAWAYS: dict[str, Callable[[Provider, Budget | None], object]] = {
    **AGENTS,
    "parse-retry loop in a node": parse_retry_in_a_node,
    "Send to 200 branches": send_to_200_branches,
    "looped nine-node subgraph": looped_subgraph,
    "29 resumes after approval, run_limit": resumes_after_approval,
}
# The added rows differ only in their native limit, so under a budget they repeat runs from above.
SCENARIOS = RUNAWAYS | {f"{name}, run_limit": partial(under_run_limit, each) for name, each in AGENTS.items()}
