"""`interrupt()` pauses a run, and a run that needs a person asks through it."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import aclosing
from pathlib import Path

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt

from loopbound import Budget, Decision, ToolRule, open_store
from loopbound.testing import Reply, finishes, never_finishes
from loopbound_langgraph import BudgetMiddleware, bounded_node
from tests.langgraph.kit import (
    TASK,
    Notes,
    agent,
    ask,
    both_ways,
    handmade_agent,
    in_a_row,
    invoke,
    line,
    outcome_of,
    recording_search,
    stopped,
    wait,
)

APPROVE = {"search": ToolRule(approve=True)}


def review(state):
    return {"notes": [interrupt("Go on?")]}


@both_ways
def test_a_graphs_own_interrupt_pauses_the_run_and_resuming_continues_it(provider, is_async):
    provider.script = never_finishes()
    graph, config = in_a_row(ask, review, ask, ask, checkpointer=InMemorySaver()), line(model_calls=2)
    assert invoke(graph, {"notes": []}, config, is_async)["__interrupt__"][0].value == "Go on?"
    paused = outcome_of(config)
    outcome = stopped(graph, Command(resume="yes"), config, is_async)
    assert (paused.status, outcome.run_id, provider.bill.calls) == ("paused", paused.run_id, 2)
    assert outcome.partial["notes"][1] == "yes"


def test_the_answer_to_a_blocks_question_comes_through_the_graphs_resume(provider):
    provider.script, budget = never_finishes(), Budget(model_calls=1, on_limit="escalate")
    graph, config = in_a_row(ask, ask, checkpointer=InMemorySaver()), line()
    paused = budget.run(lambda: graph.invoke({"notes": []}, config))
    done = budget.run(lambda: graph.invoke(Command(resume=True), config))
    assert (paused.status, done.status, done.run_id) == ("paused", "complete", paused.run_id)
    assert (done.usage.model_calls, provider.bill.calls) == (2, 2)


@both_ways
def test_a_pause_whose_checkpoint_cannot_be_read_back_fails_the_run(is_async):
    class Unreadable(InMemorySaver):
        def get_tuple(self, config):
            if super().get_tuple(config):
                raise ConnectionError("The database is gone.")

    with pytest.raises(ConnectionError):
        invoke(in_a_row(review, checkpointer=Unreadable()), {"notes": []}, config := line(), is_async)
    assert outcome_of(config).status == "failed"


def test_the_functional_api_resumes_its_run(provider):
    @entrypoint(InMemorySaver())
    def write(_):
        while True:
            task(ask)(None).result()
            interrupt("Go on?")

    provider.script = never_finishes()
    write.invoke("Go.", config := line(model_calls=2))
    write.invoke(Command(resume="yes"), config)
    assert (stopped(write, Command(resume="yes"), config).stop.bound, provider.bill.calls) == (
        "model_calls",
        2,
    )


@both_ways
@pytest.mark.parametrize(
    "pause",
    [{}, {"interrupt_before": ["node2"]}, {"subgraphs": True}],
    ids=["interrupt", "breakpoint", "subgraph"],
)
def test_the_run_has_paused_when_a_streams_reader_sees_the_question(provider, pause, is_async):
    async def aread():
        async for chunk in graph.astream({"notes": []}, config, **pause):
            if "__interrupt__" in str(chunk):
                break
        return outcome_of(config)

    def read():
        chunks = graph.stream({"notes": []}, config, **pause)
        return next(outcome_of(config) for chunk in chunks if "__interrupt__" in str(chunk))

    nodes = [in_a_row(ask, review, ask)] if "subgraphs" in pause else [ask, review, ask]
    graph, config = in_a_row(*nodes, checkpointer=InMemorySaver()), line(model_calls=1)
    assert (wait(aread()) if is_async else read()).status == "paused"
    stopped(graph, Command(resume="yes"), config)
    assert provider.bill.calls == 1


def test_a_question_is_shown_while_another_branch_runs_and_leaving_then_pauses():
    async def work(state):
        await asyncio.sleep(30)
        ended.append("work")

    async def read():
        async with aclosing(graph.astream({"notes": []}, config)) as chunks:
            async for chunk in chunks:
                if "__interrupt__" in chunk:
                    return

    ended = []
    graph = StateGraph(Notes).add_node(review).add_edge(START, "review")
    graph, config = graph.add_node(work).add_edge(START, "work").compile(InMemorySaver()), line()
    wait(read())
    assert (ended, outcome_of(config).status) == ([], "paused")


def test_the_clock_stops_while_a_breakpoint_waits(provider):
    graph, config = in_a_row(*[lambda state: None] * 2, checkpointer=InMemorySaver()), line(seconds=1)
    graph.invoke({"notes": []}, config, interrupt_before=["node2"])
    paused = outcome_of(config)
    time.sleep(1.1)
    graph.invoke(None, config)
    assert (outcome_of(config).status, outcome_of(config).run_id) == ("complete", paused.run_id)


def test_a_new_turn_on_a_paused_thread_is_a_new_run(provider):
    graph, config = in_a_row(ask, review, checkpointer=InMemorySaver()), line(model_calls=1)
    for _ in range(2):
        graph.invoke({"notes": []}, config)
    assert (provider.bill.calls, outcome_of(config).usage.model_calls) == (2, 1)


@both_ways
def test_threads_of_one_id_in_two_databases_resume_their_own_runs(provider, is_async):
    provider.script = never_finishes()
    graphs = [in_a_row(ask, review, ask, checkpointer=InMemorySaver()) for _ in range(2)]
    config = line(model_calls=1)
    paused = [
        invoke(graph, {"notes": []}, config, is_async) and outcome_of(config).run_id for graph in graphs
    ]
    graphs[0].update_state(config, {"notes": ["A person's edit."]})
    assert [stopped(graph, Command(resume="yes"), config, is_async).run_id for graph in graphs] == paused
    assert provider.bill.calls == 2


def test_a_pause_that_was_never_answered_is_not_resumed_by_a_later_turn(provider):
    provider.script = never_finishes()
    graph, config = agent(checkpointer=InMemorySaver()), line(model_calls=1, on_limit="escalate")
    graph.invoke(TASK, config)
    later = config | {"callbacks": line(model_calls=1)["callbacks"]}
    stopped(graph, TASK, later)
    assert stopped(graph, None, later).run_id != outcome_of(config).run_id
    assert provider.bill.calls == 3


def test_an_interrupt_in_a_tool_is_no_tool_call_until_it_is_answered(provider):
    @tool
    def confirm(query: str) -> str:
        """Ask the user."""
        return interrupt(query)

    provider.script = finishes(after=1)
    graph, config = agent([confirm], checkpointer=InMemorySaver()), line(tool_calls=1)
    graph.invoke(TASK, config)
    assert graph.invoke(Command(resume="Sure."), config)["messages"][-2].text == "Sure."
    assert outcome_of(config).tools == {"confirm": 1}


@both_ways
@pytest.mark.parametrize("by_middleware", [False, True], ids=["callback", "middleware"])
def test_a_bound_escalates_through_an_interrupt(provider, is_async, by_middleware):
    provider.script = never_finishes()
    budget = Budget(model_calls=2, on_limit="escalate")
    graph = agent(checkpointer=InMemorySaver(), middleware=[BudgetMiddleware(budget)] * by_middleware)
    config = line(budget) | ({"callbacks": []} if by_middleware else {})
    (question,) = invoke(graph, TASK, config, is_async)["__interrupt__"]
    assert (question.value["type"], question.value["bound"], provider.bill.calls) == (
        "loopbound",
        "model_calls",
        2,
    )
    (question,) = invoke(graph, Command(resume=Decision.grant(model_calls=3)), config, is_async)[
        "__interrupt__"
    ]
    assert provider.bill.calls == 5
    as_json = {question.id: {"kind": "grant", "more": {"model_calls": 1}}}
    invoke(graph, Command(resume=as_json), config, is_async)
    outcome = stopped(graph, Command(resume=False), config, is_async)
    assert (provider.bill.calls, outcome.usage.model_calls, outcome.status) == (6, 6, "incomplete")


def test_two_budgets_on_one_agent_both_resume_and_the_answer_reaches_the_one_that_asked(provider):
    provider.script = never_finishes()
    middleware = BudgetMiddleware(Budget(model_calls=1, on_limit="escalate"))
    graph, config = agent(checkpointer=InMemorySaver(), middleware=[middleware]), line()
    graph.invoke(TASK, config)
    graph.invoke(Command(resume=Decision.grant(model_calls=2)), config)
    assert stopped(graph, Command(resume=False), config).usage.model_calls == provider.bill.calls == 3


@pytest.mark.parametrize("config", [{}, {"configurable": {"thread_id": "own"}}], ids=["nested", "own thread"])
def test_a_pause_inside_a_sub_agent_reaches_the_person(provider, config):
    helper = agent(checkpointer=InMemorySaver() if config else None)

    @tool
    def delegate(query: str) -> str:
        """Ask another agent."""
        return helper.invoke(TASK, config)["messages"][-1].text

    provider.script = finishes(after=1)
    graph, outer = agent([delegate], checkpointer=InMemorySaver()), line(model_calls=2, on_limit="escalate")
    assert graph.invoke(TASK, outer)["__interrupt__"][0].value["bound"] == "model_calls"
    messages = graph.invoke(Command(resume=True), outer)["messages"]
    assert ([each.text for each in messages[-2:]], provider.bill.calls) == (["Done.", "Done."], 4)


def test_a_mistyped_answer_is_refused_and_the_run_still_waits(provider):
    provider.script = never_finishes()
    graph, config = agent(checkpointer=InMemorySaver()), line(model_calls=1, on_limit="escalate")
    graph.invoke(TASK, config)
    with pytest.raises(TypeError, match="True, False or a Decision"):
        graph.invoke(Command(resume="yes"), config)
    graph.invoke(Command(resume=True), config)
    assert (provider.bill.calls, outcome_of(config).usage.model_calls) == (2, 2)


def test_a_grant_does_not_answer_the_graphs_own_question(provider):
    graph = in_a_row(ask, lambda state: ask(state) and review(state), checkpointer=InMemorySaver())
    config = line(model_calls=1, on_limit="escalate")
    graph.invoke({"notes": []}, config)
    assert graph.invoke(Command(resume=True), config)["__interrupt__"][0].value == "Go on?"


@both_ways
@pytest.mark.parametrize(
    "build",
    [handmade_agent, lambda tools: agent(tools, checkpointer=InMemorySaver())],
    ids=["one node", "three"],
)
def test_each_approved_call_of_a_reply_runs_once(provider, build, is_async):
    provider.script = lambda request: "Done." if request.tool_results else never_finishes(calls=3)(request)
    graph, config, asked = build([recording_search(queries := [])]), line(tools=APPROVE), []
    result = invoke(graph, TASK, config, is_async)
    while "__interrupt__" in result and len(asked) < 10:
        assert set(queries) <= set(asked)
        asked.append(result["__interrupt__"][0].value["arguments"]["query"])
        result = invoke(graph, Command(resume=True), config, is_async)
    assert (len(queries), sorted(queries), result["messages"][-1].text) == (3, sorted(asked), "Done.")


def test_a_finished_call_stays_finished_when_a_sibling_asks_before_it_is_replayed(provider):
    async def late_if_finished(request, execute):
        await asyncio.sleep(0.5 * (request.tool_call["args"]["query"] in queries))
        return await execute(request)

    async def approve_all():
        result = await graph.ainvoke(TASK, config)
        for _ in range(6):
            if "__interrupt__" in result:
                result = await graph.ainvoke(Command(resume=True), config)
        return result["messages"][-1].text

    @tool
    async def search(query: str) -> str:
        """Search for something."""
        queries.append(query)
        return f"found {query}"

    provider.script = lambda request: "Done." if request.tool_results else never_finishes(calls=3)(request)
    queries, config = [], line(tools=APPROVE)
    graph = handmade_agent([search], ToolNode([search], awrap_tool_call=late_if_finished))
    assert (asyncio.run(approve_all()), sorted(queries)) == ("Done.", ["item 1", "item 2", "item 3"])


def test_a_declined_tool_never_runs_and_the_thread_goes_on(provider):
    provider.script = finishes(after=1)
    graph, config = handmade_agent([recording_search(queries := [])]), line(tools=APPROVE)
    graph.invoke(TASK, config)
    assert stopped(graph, Command(resume=False), config).stop.bound == "approval"
    assert (graph.invoke(TASK, config)["messages"][-1].text, queries) == ("Done.", [])


def test_a_nodes_own_budget_escalates_and_resumes_with_its_counts(provider):
    provider.script = never_finishes()
    node = bounded_node(in_a_row(ask, ask, ask), Budget(model_calls=1, on_limit="escalate"))
    graph, config = in_a_row(node, checkpointer=InMemorySaver()), line()
    graph.invoke({"notes": []}, config)
    assert graph.invoke(Command(resume=True), config)["__interrupt__"][0].value["used"] == 2
    assert len(graph.invoke(Command(resume=True), config)["notes"]) == provider.bill.calls == 3


def test_with_no_checkpointer_a_pause_is_raised(provider):
    provider.script = never_finishes()
    outcome = stopped(agent(), TASK, line(tools=APPROVE))
    assert (outcome.status, outcome.request.tool) == ("paused", "search")


def test_an_operators_answer_in_the_store_resumes_the_thread(provider, tmp_path):
    provider.script, url = finishes(after=1), f"sqlite:///{tmp_path}/ledger.db"
    graph, config = agent(checkpointer=InMemorySaver()), line(tools=APPROVE, store=url)
    (question,) = graph.invoke(TASK, config)["__interrupt__"]
    open_store(url).answer(question.value["run_id"], True)
    assert graph.invoke(None, config)["messages"][-1].text == "Done."


def worker(directory, job, step):
    command = [sys.executable, "-m", "tests.langgraph.worker", str(directory), job, step]
    return subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2])


def report(process):
    return json.loads(process.communicate()[0])


def test_a_tool_cap_holds_across_a_pause_and_a_new_process(provider, tmp_path):
    provider.script = never_finishes()
    paused = report(worker(tmp_path, "approve", "start"))
    assert (paused["status"], paused["request"]["tool"]) == ("paused", "search")
    ended = report(worker(tmp_path, "approve", "resume"))
    assert (ended["run_id"], ended["stop"]["bound"]) == (paused["run_id"], "tool_calls")
    assert len((tmp_path / "searches").read_text().splitlines()) == 1
    assert ended["usage"]["model_calls"] == provider.bill.calls == 2


def test_a_killed_run_resumes_in_a_new_process_with_its_counts(provider, tmp_path):
    def script(request):
        if request.number == 3:
            os.kill(first.pid, signal.SIGKILL)
            return Reply("Too late.")
        return never_finishes()(request)

    provider.script = script
    first = worker(tmp_path, "crash", "start")
    first.communicate()
    assert first.returncode == -signal.SIGKILL
    ended = report(worker(tmp_path, "crash", "resume"))
    assert (provider.bill.calls, ended["usage"]["model_calls"], ended["stop"]["bound"]) == (
        5,
        5,
        "model_calls",
    )
    assert provider.requests[3].messages == provider.requests[2].messages
