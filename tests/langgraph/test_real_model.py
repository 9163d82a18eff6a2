"""A graph on a real model stops at each bound, and its usage is the server's."""

from decimal import Decimal

import openai
import pytest
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

from loopbound import Price
from tests.langgraph.kit import line, stopped

PRICES = {"smol": Price(input=1, output=2)}


def never_satisfied(base_url, reported):
    def note_usage(response):
        response.read()
        reported.append(response.json().get("usage"))

    client = openai.DefaultHttpxClient(event_hooks={"response": [note_usage]})
    model = ChatOpenAI(model="smol", base_url=base_url, api_key="unused", max_tokens=8, http_client=client)
    graph = StateGraph(MessagesState)
    graph.add_node("write", lambda state: {"messages": [model.invoke(state["messages"]), ("user", "Again.")]})
    return graph.add_edge(START, "write").add_edge("write", "write").compile()


@pytest.mark.parametrize(
    ("bound", "limit"), [("model_calls", 3), ("tokens", 700), ("usd", Decimal("0.0007"))]
)
def test_it_stops_within_the_bound_on_the_servers_own_figures(real_model, bound, limit):
    graph = never_satisfied(real_model, reported := [])
    outcome = stopped(
        graph, {"messages": ["Name a colour."]}, line(prices=PRICES, repeats=None, **{bound: limit})
    )
    usage = outcome.usage
    assert (outcome.stop.bound, usage.estimated) == (bound, False)
    assert 0 < getattr(usage, bound) <= limit
    assert usage.model_calls == len(reported)
    assert usage.input_tokens == sum(each["prompt_tokens"] for each in reported)
    assert usage.output_tokens == sum(each["completion_tokens"] for each in reported)


def test_it_stops_at_the_deadline(real_model):
    config = line(seconds=1, model_calls=None, repeats=None)
    outcome = stopped(never_satisfied(real_model, []), {"messages": ["Name a colour."]}, config)
    assert (outcome.stop.bound, outcome.usage.seconds < 8) == ("seconds", True)
