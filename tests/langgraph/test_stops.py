"""What a stop leaves: the state, the siblings' work, and a thread that can go on."""

import asyncio
import contextlib
import sqlite3
import threading
import time

import pytest
from langchain.agents.middleware import wrap_tool_call
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, Send

from loopbound import Budget, BudgetExceeded, ToolRule
from loopbound.testing import Reply, answers, finishes, never_finishes
from loopbound_langgraph import BudgetMiddleware, bounded_node
from tests.langgraph.kit import (
    TASK,
    Notes,
    agent,
    ask,
    both_ways,
    chat,
    handmade_agent,
    in_a_row,
    invoke,
    line,
    outcome_of,
    search,
    stopped,
)

HANG = 30


@pytest.fixture
def release():
    yield (event := threading.Event())
    event.set()


def test_partial_is_the_last_state_and_usage_is_by_node(provider):
    provider.script = ["a", "b", "c"]
    outcome = stopped(in_a_row(ask, in_a_row(ask), ask, ask), {"notes": []}, line(model_calls=3))
    assert outcome.partial["notes"][-2:] == ["b", "c"]
    calls = {node: usage.model_calls for node, usage in outcome.usage_by.items()}
    assert calls == {"node1": 1, "node2/node1": 1, "node3": 1}


@both_ways
def test_usage_is_by_the_names_that_agents_were_given(provider, is_async):
    renamed = agent([]).with_config(metadata={"lc_agent_name": "critic"})  # as deepagents does

    @tool
    def delegate(query: str) -> str:
        """Ask other agents."""
        for helper in (agent([], name="fact_checker"), renamed, agent([])):
            helper.invoke(TASK)
        return "Checked."

    provider.script = lambda request: finishes(after=1)(request) if request.tools else "Fine."
    graph = StateGraph(MessagesState).add_node("lead", agent([delegate], name="lead")).add_edge(START, "lead")
    invoke(graph.compile(name="desk"), TASK, config := line(), is_async)
    assert {label for label, usage in outcome_of(config).usage_by.items() if usage.model_calls} == {
        "desk/lead/model",
        "desk/lead/tools/fact_checker/model",
        "desk/lead/tools/critic/model",
        "desk/lead/tools/delegate/model",
    }


@both_ways
def test_paid_branches_keep_their_work_and_a_second_run_does_only_the_rest(provider, is_async):
    model = chat()

    async def abranch(topic):
        text = (await model.ainvoke(topic)).text
        await asyncio.sleep(0.2)
        return {"notes": [text]}

    provider.script = lambda request: Reply(request.text, delay=0.1)
    branch = RunnableLambda(lambda topic: {"notes": [model.invoke(topic).text]}, abranch)
    graph = StateGraph(Notes).add_node("branch", branch)
    graph.add_conditional_edges(START, lambda _: [Send("branch", f"topic {n}") for n in range(40)])
    graph, config = graph.compile(InMemorySaver()), line(model_calls=25)
    assert len(stopped(graph, {"notes": []}, config, is_async).partial["notes"]) == 25
    assert len(set(invoke(graph, None, config, is_async)["notes"])) == provider.bill.calls == 40


@both_ways
@pytest.mark.parametrize("bound", ["model_calls", "output_tokens"])
def test_a_wide_fan_out_that_swallows_errors_ends_within_its_bound(provider, bound, is_async):
    model = chat(max_tokens=10)

    def branch(topic):
        while True:
            with contextlib.suppress(Exception):
                model.invoke(topic)

    async def abranch(topic):
        while True:
            with contextlib.suppress(Exception):
                await model.ainvoke(topic)

    provider.script = never_finishes()
    graph = StateGraph(Notes).add_node("branch", abranch if is_async else branch)
    graph.add_conditional_edges(START, lambda _: [Send("branch", f"topic {n}") for n in range(60)])
    limits = {"model_calls": None, "repeats": None, bound: 20}
    outcome = stopped(graph.compile(), {"notes": []}, line(**limits), is_async)
    assert (outcome.stop.bound, outcome.usage.model_calls) == (bound, provider.bill.calls)
    assert 0 < getattr(provider.bill, bound.removeprefix("model_")) <= 20


@both_ways
def test_a_stop_is_not_retried_or_handled_by_the_graph(provider, is_async):
    tries = []

    def node(state):
        tries.append("node")
        return ask(state)

    policy = RetryPolicy(max_attempts=5, initial_interval=0, jitter=False, retry_on=Exception)
    graph = StateGraph(Notes).add_edge(START, "node")
    graph.add_node(node, retry_policy=policy, error_handler=lambda state: tries.append("handler"))
    stopped(graph.compile(), {"notes": []}, line(model_calls=0), is_async)
    assert tries == ["node"]


def test_an_error_that_a_node_makes_of_an_inner_stop_is_its_own(provider):
    def node(state):
        try:
            agent().invoke(TASK, line(model_calls=1))
        except BudgetExceeded as stop:
            raise ConnectionError("The helper gave up.") from stop

    provider.script, policy = never_finishes(), RetryPolicy(max_attempts=2, initial_interval=0, jitter=False)
    graph = StateGraph(Notes).add_edge(START, "node")
    graph.add_node(node, retry_policy=policy, error_handler=lambda state: {"notes": ["handled"]})
    assert (graph.compile().invoke({"notes": []}, line()), provider.bill.calls) == ({"notes": ["handled"]}, 2)


def by_hand(state):
    answered = [search.invoke(call) for call in state["messages"][-1].tool_calls]
    search.invoke("With no call id to answer, a stop is raised.")
    return {"messages": answered}


@both_ways
@pytest.mark.parametrize(
    ("build", "limits", "native"),
    [
        (handmade_agent, {"tool_calls": 1}, {}),
        (handmade_agent, {"tokens": 600}, {}),
        (handmade_agent, {"on_limit": {"framework_limit": "stop"}}, {"recursion_limit": 3}),
        (lambda: handmade_agent(tools_node=by_hand), {"tool_calls": 1}, {}),
        (
            lambda: handmade_agent(tools_node=ToolNode([search], handle_tool_errors=True)),
            {"tool_calls": 1},
            {},
        ),
        (
            lambda: agent(checkpointer=InMemorySaver()),
            {"on_limit": {"framework_limit": "stop"}},
            {"recursion_limit": 3},
        ),
    ],
    ids=["tool cap", "tokens", "recursion", "tools by hand", "errors handled", "create_agent recursion"],
)
def test_the_thread_accepts_a_next_turn_after_a_stop(provider, build, limits, native, is_async):
    provider.script = never_finishes(calls=2)
    graph, config = build(), line(**limits)
    stopped(graph, TASK, config | native, is_async)
    provider.script = answers("Fresh.")
    result = graph.invoke(TASK, {"configurable": config["configurable"]})
    assert result["messages"][-1].text == "Fresh."
    assert any("found" in each for each in provider.requests[-1].tool_results)


@both_ways
def test_a_hung_tools_node_ends_at_the_deadline_and_writes_nothing_later(provider, release, is_async):
    async def ahang(state):
        await asyncio.sleep(HANG)

    provider.script = never_finishes()
    hang = RunnableLambda(lambda state: release.wait(HANG) and {"messages": [("user", "late")]}, ahang)
    graph, config = handmade_agent(tools_node=hang), line(seconds=1.5)
    outcome = stopped(graph, TASK, config, is_async)
    assert (outcome.stop.bound, outcome.usage.seconds < HANG / 3) == ("seconds", True)
    release.set()
    time.sleep(0.1)
    provider.script = answers("Fresh.")
    assert "late" not in [each.text for each in graph.invoke(TASK, config)["messages"]]
    assert provider.bill.calls == 2


@both_ways
@pytest.mark.parametrize("limits", [{"model_calls": 1}, {"seconds": 1.5}], ids=["asks a model", "hangs"])
def test_a_stop_in_the_edge_after_the_tools_leaves_a_usable_thread(provider, release, limits, is_async):
    def route(state):
        chat().invoke("What next?")
        release.wait(HANG)
        return "think"

    provider.script, began = never_finishes(), time.monotonic()
    graph, config = handmade_agent(route=route), line(**limits)
    assert stopped(graph, TASK, config, is_async).stop.bound in limits
    assert time.monotonic() - began < HANG / 3
    provider.script = answers("Fresh.")
    assert graph.invoke(TASK, config)["messages"][-1].text == "Fresh."
    assert "found" in provider.requests[-1].tool_results[0]


@both_ways
def test_after_a_deadline_in_a_tool_the_agent_can_go_on(provider, release, is_async):
    @tool
    def wait(query: str) -> bool:
        """Wait."""
        return release.wait(HANG)

    provider.script = finishes(after=1)
    graph, config = agent([wait], checkpointer=InMemorySaver()), line(seconds=1.5)
    stopped(graph, TASK, config, is_async)
    assert graph.invoke(None, config)["messages"][-1].text == "Done."


def test_nodes_and_edges_may_use_the_callers_sqlite_connection_under_a_deadline():
    def load(state):
        return {"notes": list(db.execute("select 'row'").fetchone())}

    graph = StateGraph(Notes).add_node(load).add_node("inner", in_a_row(load)).add_edge(START, "load")
    graph = graph.add_conditional_edges("load", lambda state: db.execute("select 'inner'").fetchone()[0])
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        for runnable in (graph.compile(), RunnableLambda(load) | graph.compile()):
            assert runnable.invoke({"notes": []}, line(seconds=60)) == runnable.invoke({"notes": []})
            assert list(runnable.stream({"notes": []}, line(seconds=60)))


def test_a_tool_shares_its_thread_with_the_middleware_around_it(provider):
    @wrap_tool_call
    def in_a_transaction(request, handler):
        local.transaction = "open"
        return handler(request)

    @tool
    def write(query: str) -> str:
        """Write."""
        return local.transaction

    provider.script, local = finishes(after=1), threading.local()
    messages = agent([write], middleware=[in_a_transaction]).invoke(TASK, line(seconds=60))["messages"]
    assert messages[-2].text == "open"


def test_a_hung_branch_is_left_behind_and_its_sibling_is_kept(release):
    graph = StateGraph(Notes).add_node("hang", lambda state: release.wait(HANG) and None)
    graph.add_node("work", lambda state: {"notes": ["kept"]}).add_edge(START, "hang").add_edge(START, "work")
    outcome = stopped(graph.compile(), {"notes": []}, line(seconds=1))
    assert (outcome.partial, outcome.usage.seconds < HANG / 3) == ({"notes": ["kept"]}, True)
    assert any('Node "hang" was still running' in each for each in outcome.warnings)


def test_a_retrys_backoff_does_not_outlast_the_deadline():
    def fail(state):
        raise ConnectionError

    graph = StateGraph(Notes).add_node(fail, retry_policy=RetryPolicy(initial_interval=HANG))
    outcome = stopped(graph.add_edge(START, "fail").compile(), {"notes": []}, line(seconds=0.3))
    assert (outcome.stop.bound, outcome.usage.seconds < HANG / 3) == ("seconds", True)


@pytest.mark.parametrize("make", [in_a_row, RunnableLambda], ids=["node", "lambda"])
def test_a_hung_sync_node_gives_an_async_caller_control_back(release, make):
    async def main():
        try:
            await make(lambda state: release.wait(HANG) and None).ainvoke({"notes": []}, line(seconds=0.3))
        except BudgetExceeded as stop:
            return stop.outcome

    began = time.monotonic()
    assert asyncio.run(main()).stop.bound == "seconds"
    assert time.monotonic() - began < HANG / 3


@pytest.mark.parametrize("streamed", [False, True])
def test_a_hung_runnable_that_is_no_graph_ends_at_the_deadline(release, streamed):
    hang, config = RunnableLambda(lambda _: release.wait(HANG)), line(seconds=0.3)
    with pytest.raises(BudgetExceeded):
        list(hang.stream("", config)) if streamed else hang.invoke("", config)
    assert outcome_of(config).usage.seconds < HANG / 3


@both_ways
def test_a_cycle_without_model_calls_ends_at_the_deadline(is_async):
    async def aspin(state):
        return None

    graph = StateGraph(Notes).add_node("spin", aspin if is_async else lambda state: None)
    graph = graph.add_edge(START, "spin").add_edge("spin", "spin").compile()
    outcome = stopped(graph, {"notes": ["start"]}, line(seconds=0.3), is_async)
    assert (outcome.stop.bound, outcome.partial) == ("seconds", {"notes": ["start"]})


def ask_forever(state):
    while True:
        ask(state)


async def aask_forever(state, runtime):
    while True:
        await chat().ainvoke("Go.")


NODES = pytest.mark.parametrize(
    ("node", "is_async"),
    [
        (ask_forever, False),
        (aask_forever, True),
        (in_a_row(ask_forever), False),
        (in_a_row(ask_forever), True),
    ],
    ids=["function", "async function", "subgraph", "async subgraph"],
)


@NODES
def test_a_nodes_own_budget_stops_the_graph(provider, node, is_async):
    provider.script = never_finishes()
    graph = in_a_row(ask, bounded_node(node, Budget(model_calls=2)), ask)
    outcome = stopped(graph, {"notes": []}, line(model_calls=10), is_async)
    assert (provider.bill.calls, outcome.usage.model_calls, outcome.stop.limit) == (3, 3, 2)
    assert len(outcome.partial["notes"]) == 1


@NODES
def test_on_stop_lets_the_graph_go_on_but_never_past_the_runs_budget(provider, node, is_async):
    provider.script = never_finishes()
    node = bounded_node(node, Budget(model_calls=2), on_stop=lambda it: {"notes": [it.stop.bound]})
    graph = in_a_row(node, ask)
    assert invoke(graph, {"notes": []}, line(), is_async)["notes"][0] == "model_calls"
    assert stopped(graph, {"notes": []}, line(model_calls=1), is_async).partial == {"notes": []}
    assert provider.bill.calls == 3 + 1


def test_bounded_node_names_a_wrong_argument():
    with pytest.raises(TypeError, match=r"bounded_node\(node, budget\)"):
        bounded_node(Budget(), ask)


def test_a_sub_agents_own_stop_leaves_the_outer_thread_usable(provider):
    helper = agent(middleware=[BudgetMiddleware(Budget(model_calls=2))])

    @tool
    def delegate(query: str) -> str:
        """Ask another agent."""
        return helper.invoke(TASK)["messages"][-1].text

    provider.script = never_finishes()
    graph, config = agent([delegate], checkpointer=InMemorySaver()), line()
    assert (stopped(graph, TASK, config).stop.limit, provider.bill.calls) == (2, 3)
    provider.script = answers("Fresh.")
    assert graph.invoke(TASK, config)["messages"][-1].text == "Fresh."


def test_a_handoff_from_a_bounded_agent_is_no_failure(provider):
    @tool
    def hand_off(query: str) -> Command:
        """Hand over."""
        return Command(graph=Command.PARENT, goto="other")

    middleware = BudgetMiddleware(Budget())
    graph = StateGraph(dict).add_node("agent", agent([hand_off], middleware=[middleware]))
    graph.add_node("other", lambda state: {"done": True}).add_edge(START, "agent")
    provider.script = never_finishes()
    assert graph.compile().invoke(TASK, line()) == {"done": True}
    assert middleware.outcome.status == "complete"


def test_a_rule_sees_what_the_tool_itself_returned(provider):
    @tool
    def lookup(query: str) -> dict:
        """Look something up."""
        return {"ok": False}

    seen, provider.script = [], finishes(after=1)
    agent([lookup]).invoke(TASK, line(tools={"lookup": ToolRule(is_error=seen.append)}))
    assert seen == [{"ok": False}]
