"""The graphs and agents that these tests share."""

import asyncio
import atexit
import operator
from contextvars import copy_context
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from loopbound import Budget, BudgetExceeded
from loopbound_langgraph import BudgetCallback

LOOP = asyncio.Runner(loop_factory=asyncio.new_event_loop)
atexit.register(LOOP.close)
TASK = {"messages": [("user", "Go.")]}
both_ways = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])


class Notes(TypedDict):
    notes: Annotated[list, operator.add]


@tool
def search(query: str) -> str:
    """Search for something."""
    return f"found {query}"


def recording_search(queries):
    @tool
    def search(query: str) -> str:
        """Search for something."""
        queries.append(query)
        return f"found {query}"

    return search


def chat(**options):
    """A model on the provider that the `provider` fixture has put in the environment."""
    return ChatOpenAI(model="gpt-4o", **options)


def agent(tools=(search,), **options):
    return create_agent(chat(), list(tools), **options)


def handmade_agent(tools=(search,), tools_node=None, route=None):
    """One node runs all of a reply's tool calls, where `create_agent` gives each its own."""
    model = chat().bind_tools(tools)
    graph = StateGraph(MessagesState)
    graph.add_node("think", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", tools_node or ToolNode(tools))
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition)
    graph = graph.add_conditional_edges("tools", route) if route else graph.add_edge("tools", "think")
    return graph.compile(InMemorySaver())


def in_a_row(*nodes, checkpointer=None):
    named = [(f"node{n}", node) for n, node in enumerate(nodes, 1)]
    return StateGraph(Notes).add_sequence(named).add_edge(START, "node1").compile(checkpointer)


def ask(state):
    return {"notes": [chat().invoke("Go.").text]}


def line(budget=None, **limits):
    """A config with the one line, and a thread of its own."""
    callback = BudgetCallback(budget or Budget(**limits))
    return {"callbacks": [callback], "configurable": {"thread_id": str(id(callback))}}


def outcome_of(config):
    return config["callbacks"][0].outcome


def wait(coroutine):
    """On one loop for all calls, because `ChatOpenAI` shares its async connections between instances."""
    return LOOP.run(coroutine, context=copy_context())


def invoke(runnable, given, config=None, is_async=False):
    return wait(runnable.ainvoke(given, config)) if is_async else runnable.invoke(given, config)


def stopped(*args, **kwargs):
    with pytest.raises(BudgetExceeded) as caught:
        invoke(*args, **kwargs)
    return caught.value.outcome
