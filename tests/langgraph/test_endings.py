"""With `on_stop`, a stopped graph ends on a marked update and raises nothing."""

import pytest
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send

from loopbound import Budget, BudgetExceeded
from loopbound.testing import answers, finishes, hangs, never_finishes
from loopbound_langgraph import BudgetCallback, BudgetMiddleware, stop_message
from tests.langgraph.kit import (
    TASK,
    Notes,
    agent,
    ask,
    both_ways,
    chat,
    in_a_row,
    invoke,
    line,
    stopped,
    wait,
)

THREAD = {"configurable": {"thread_id": "1"}}
with_and_without_a_thread = pytest.mark.parametrize(
    "saver", [InMemorySaver, lambda: None], ids=["thread", "none"]
)


def polite(saver=InMemorySaver, also=(), **limits):
    middleware = BudgetMiddleware(Budget(**limits), on_stop=stop_message)
    return agent(checkpointer=saver(), middleware=[middleware, *also]), middleware


def mark(message):
    return message.response_metadata.get("loopbound")


@both_ways
@with_and_without_a_thread
def test_a_wrap_up_reaches_the_caller_in_a_marked_message(provider, saver, is_async):
    provider.script = never_finishes()
    graph, middleware = polite(saver, model_calls=3, on_limit="wrap_up")
    *work, last = invoke(graph, TASK, THREAD, is_async)["messages"]
    outcome = middleware.outcome
    assert mark(last) == {"status": "incomplete", "run_id": outcome.run_id, "bound": "model_calls"}
    assert (work, provider.bill.calls) == (outcome.partial["messages"], 3)
    assert "could not be finished" in last.text
    assert outcome.answer in last.text


def test_a_healthy_run_has_no_mark(provider):
    provider.script = finishes(after=1)
    graph, middleware = polite(model_calls=3)
    messages = graph.invoke(TASK, THREAD)["messages"]
    assert ([*map(mark, messages)], middleware.outcome.status) == ([None] * 4, "complete")


@both_ways
@pytest.mark.parametrize(
    ("bound", "script", "options"),
    [
        ("tool_calls", never_finishes(calls=3), {"tool_calls": 1}),
        ("seconds", hangs(), {"seconds": 0.5}),
        (
            "framework_limit",
            never_finishes(),
            {"also": [ModelCallLimitMiddleware(run_limit=1)], "on_limit": {"framework_limit": "stop"}},
        ),
    ],
    ids=["tools", "deadline", "native"],
)
def test_the_thread_ends_on_the_mark_and_takes_a_next_turn(provider, bound, script, options, is_async):
    provider.script = script
    graph, _ = polite(**options)
    invoke(graph, TASK, THREAD, is_async)
    state = graph.get_state(THREAD)
    assert (mark(state.values["messages"][-1])["bound"], state.next) == (bound, ())
    provider.script = answers("Fresh.")
    assert graph.invoke(TASK, THREAD)["messages"][-1].text == "Fresh."


def test_every_stream_mode_shows_the_ending(provider):
    provider.script = never_finishes()
    graph, _ = polite(model_calls=1)
    last = dict(graph.stream(TASK, THREAD, stream_mode=["values", "updates", "messages", "checkpoints"]))
    shown = [
        last["values"]["messages"][-1],
        last["updates"]["loopbound_stop"]["messages"][0],
        last["messages"][0],
        last["checkpoints"]["values"]["messages"][-1],
    ]
    assert [mark(each)["bound"] for each in shown] == ["model_calls"] * 4
    assert last["checkpoints"]["next"] == []


def test_a_stream_of_events_shows_it_as_a_chunk_of_the_same_call(provider):
    async def events():
        return [
            each async for each in polite(model_calls=1)[0].astream_events(TASK, THREAD, stream_mode="values")
        ]

    provider.script = never_finishes()
    first, *rest = wait(events())
    chunks = [it for it in rest if (it["event"], it["run_id"]) == ("on_chain_stream", first["run_id"])]
    assert mark(chunks[-1]["data"]["chunk"]["messages"][-1])


@with_and_without_a_thread
def test_a_function_of_ones_own_writes_any_state_and_finished_branches_stay(provider, saver):
    graph = StateGraph(Notes).add_node("branch", ask)
    graph.add_conditional_edges(START, lambda state: [Send("branch", state)] * 5)
    callback = BudgetCallback(Budget(model_calls=3), on_stop=lambda it: {"notes": [it.stop.bound]})
    graph = graph.compile(saver()).with_config(callbacks=[callback])
    assert graph.invoke({"notes": ["a"]}, THREAD) == {"notes": ["a", *["Done."] * 3, "model_calls"]}
    assert provider.bill.calls == 3


def test_a_sub_agent_ends_on_its_own_stop_but_never_hides_the_outer_runs(provider):
    @tool
    def delegate(query: str) -> str:
        """Ask another agent."""
        return mark(polite(lambda: None, model_calls=2)[0].invoke(TASK)["messages"][-1])["bound"]

    provider.script = lambda request: (
        finishes(after=1) if "delegate" in request.tools else never_finishes()
    )(request)
    graph = agent([delegate], checkpointer=InMemorySaver())
    assert [each.text for each in graph.invoke(TASK, line())["messages"][-2:]] == ["model_calls", "Done."]
    assert stopped(agent([delegate]), TASK, line(model_calls=2)).stop.bound == "model_calls"
    assert provider.bill.calls == 4 + 2


def test_a_pause_is_still_a_question_and_a_refusal_is_an_ending(provider):
    provider.script = never_finishes()
    graph, _ = polite(model_calls=1, on_limit="escalate")
    assert graph.invoke(TASK, THREAD)["__interrupt__"][0].value["bound"] == "model_calls"
    assert mark(graph.invoke(Command(resume=False), THREAD)["messages"][-1])["bound"] == "model_calls"


def test_a_stop_that_could_not_be_shown_is_raised(provider):
    config = {"callbacks": [BudgetCallback(Budget(model_calls=0), on_stop=stop_message)]}
    with pytest.raises(BudgetExceeded, match="no key of the graph's output"):
        in_a_row(ask).invoke({"notes": []}, config)
    stopped(chat(), "Go.", config)
    with pytest.raises(TypeError, match="such as stop_message"):
        BudgetCallback(Budget(), on_stop="message")


def test_a_run_around_the_call_still_learns_of_the_stop(provider):
    provider.script, results = never_finishes(), []
    outcome = Budget().run(lambda: results.append(polite(model_calls=1)[0].invoke(TASK, THREAD)))
    assert (outcome.status, mark(results[0]["messages"][-1])["bound"]) == ("incomplete", "model_calls")
