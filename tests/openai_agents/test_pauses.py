"""A `RunState` pause and its resume are one run, and the budget's own questions use it too."""

import asyncio
import subprocess
import sys
import time

import pytest
from agents import Agent, MaxTurnsExceeded, RunState, SQLiteSession

from loopbound import Budget, Decision, ToolRule, open_store
from loopbound.testing import Reply, ToolCall, finishes, never_finishes
from loopbound_openai_agents import BudgetHooks
from loopbound_openai_agents._optional import RESUMES
from tests.openai_agents.kit import (
    Scripted,
    agent_on,
    both_apis,
    call,
    run,
    search_tool,
    stopped,
    streamed_or_not,
)

ASK_FIRST = Budget(tools={"search": ToolRule(approve=True)})


def answered(agent, result, *answers):
    """The paused result's state, through JSON, with each call approved or rejected. None leaves it open."""
    state = asyncio.run(RunState.from_string(agent, result.to_state().to_string()))
    for item, answer in zip(state.get_interruptions(), answers, strict=True):
        if answer is not None:
            state.approve(item) if answer else state.reject(item)
    return state


def searches(*batches):
    replies = [Reply(calls=[ToolCall("search", {"query": query}) for query in batch]) for batch in batches]
    return [*replies, "Done."]


@both_apis
@streamed_or_not
def test_a_pause_for_approval_and_its_resume_are_one_run(provider, api, stream):
    provider.script = finishes(after=1)
    agent = agent_on(provider, api=api, tools=[search_tool(needs_approval=True)])
    hooks = BudgetHooks(Budget())
    result = run(agent, hooks=hooks, stream=stream)
    paused = hooks.outcome
    assert (paused.status, paused.usage.tool_calls) == ("paused", 0)
    assert run(agent, answered(agent, result, True), hooks=hooks, stream=stream).final_output == "Done."
    done = hooks.outcome
    assert (done.status, done.run_id, done.usage.tool_calls) == ("complete", paused.run_id, 1)
    assert (done.usage.model_calls, done.usage.usd) == (2, provider.bill.usd)


@streamed_or_not
def test_the_default_max_turns_gives_way_after_a_resume_only_if_that_has_a_budget(provider, stream):
    provider.script = never_finishes()

    async def only_the_first(context, arguments, call_id):
        return provider.bill.calls == 1

    agent, hooks = (
        agent_on(provider, tools=[search_tool(needs_approval=only_the_first)]),
        BudgetHooks(Budget()),
    )
    result = run(agent, hooks=hooks, stream=stream)
    with pytest.raises(MaxTurnsExceeded):
        run(agent, answered(agent, result, True), stream=stream)
    assert provider.bill.calls == 10  # as the SDK has it alone
    provider.script = finishes(after=13)
    assert run(agent, answered(agent, result, True), hooks=hooks, stream=stream).final_output == "Done."


def test_paused_runs_whose_server_reuses_a_call_id_stay_apart():
    def pause(query):
        model = Scripted([[call("search", 0, query=query)], "Done."])
        agent = Agent(name="researcher", model=model, tools=[search_tool(needs_approval=True)])
        return agent, run(agent, hooks=hooks), hooks.outcome.run_id

    hooks = BudgetHooks(Budget())
    for agent, result, run_id in [pause("a"), pause("b")]:
        run(agent, answered(agent, result, True), hooks=hooks)
        assert hooks.outcome.run_id == run_id


def test_time_spent_waiting_for_a_person_is_left_out(provider):
    provider.script = finishes(after=1)
    agent, hooks = agent_on(provider, tools=[search_tool(needs_approval=True)]), BudgetHooks(Budget())
    state = answered(agent, run(agent, hooks=hooks), True)
    before = hooks.outcome.usage.seconds
    time.sleep(0.5)
    began = time.monotonic()
    run(agent, state, hooks=hooks)
    assert before <= hooks.outcome.usage.seconds < before + time.monotonic() - began + 0.25


WORKER = """
import asyncio, sys
from agents import Agent, Runner, RunState, function_tool
from loopbound import Budget, BudgetExceeded
from loopbound_openai_agents import BudgetHooks

@function_tool
def search(query: str) -> str:
    print("ran", query)
    return "found"

async def main():
    agent = Agent(name="researcher", model="gpt-4o", tools=[search])
    state = await RunState.from_string(agent, sys.stdin.read())
    state.approve(state.get_interruptions()[0])
    try:
        await Runner.run(agent, state, hooks=BudgetHooks(Budget(tool_calls=1, store=sys.argv[1])))
    except BudgetExceeded as stop:
        print(stop.outcome.run_id, stop.outcome.stop.bound, stop.outcome.usage.model_calls)

asyncio.run(main())
"""


def test_a_state_resumed_in_a_new_process_keeps_its_counters(provider, tmp_path):
    provider.script, url = searches("a", "b"), f"sqlite:///{tmp_path}/ledger.db"
    hooks = BudgetHooks(Budget(tool_calls=1, store=url))
    state = (
        run(agent_on(provider, tools=[search_tool(needs_approval=True)]), hooks=hooks).to_state().to_string()
    )
    worker = subprocess.run([sys.executable, "-c", WORKER, url], input=state, capture_output=True, text=True)
    assert worker.stdout == f"ran a\n{hooks.outcome.run_id} tool_calls 2\n", worker.stderr


@streamed_or_not
def test_a_tool_rule_asks_through_the_sdks_own_approvals(provider, stream):
    provider.script, queries = searches("abc", "a"), []
    agent, hooks = agent_on(provider, tools=[search_tool(queries)]), BudgetHooks(ASK_FIRST)
    result = run(agent, hooks=hooks, stream=stream)
    assert (queries, hooks.outcome.status, hooks.outcome.request.arguments) == ([], "paused", {"query": "a"})
    result = run(agent, answered(agent, result, True, True, True), hooks=hooks, stream=stream)
    assert sorted(queries) == ["a", "b", "c"]
    assert len(result.interruptions) == 1, "an approval serves one call, so the same call asks again"
    assert run(agent, answered(agent, result, True), hooks=hooks, stream=stream).final_output == "Done."
    assert (hooks.outcome.status, hooks.outcome.usage.tool_calls) == ("complete", 4)


@pytest.mark.parametrize(
    ("answers", "ran"), [((True, False), ["a"]), ((False, True), ["b"]), ((False,) * 2, [])]
)
def test_a_rejected_call_never_runs_and_the_model_is_told(provider, answers, ran):
    provider.script, queries = searches("ab"), []
    agent, hooks = agent_on(provider, tools=[search_tool(queries)]), BudgetHooks(ASK_FIRST)
    assert run(agent, answered(agent, run(agent, hooks=hooks), *answers), hooks=hooks).final_output == "Done."
    assert (queries, len(provider.requests[-1].tool_results)) == (ran, 2)


@pytest.mark.parametrize("asker", ["sdk", "budget"])
def test_a_state_that_nobody_answered_pauses_again(provider, asker):
    provider.script, queries = searches("a"), []
    agent = agent_on(provider, tools=[search_tool(queries, needs_approval=asker == "sdk")])
    hooks = BudgetHooks(Budget() if asker == "sdk" else ASK_FIRST)
    result = run(agent, answered(agent, run(agent, hooks=hooks), None), hooks=hooks)
    assert (queries, len(result.interruptions), hooks.outcome.status) == ([], 1, "paused")


def test_an_operators_answer_in_the_store_lets_the_state_go_on(provider, tmp_path):
    if not RESUMES():
        pytest.skip(RESUMES.missing)
    provider.script, queries, url = searches("a"), [], f"sqlite:///{tmp_path}/ledger.db"
    agent = agent_on(provider, tools=[search_tool(queries)])
    hooks = BudgetHooks(Budget(tools=ASK_FIRST.tools, store=url))
    result = run(agent, hooks=hooks)
    open_store(url).answer(hooks.outcome.run_id, Decision.grant())
    assert run(agent, answered(agent, result, None), hooks=hooks).final_output == "Done."
    assert queries == ["a"]


def test_a_tool_that_both_the_sdk_and_the_budget_guard_asks_once(provider):
    provider.script = searches("a")
    agent, hooks = agent_on(provider, tools=[search_tool(needs_approval=True)]), BudgetHooks(ASK_FIRST)
    assert run(agent, answered(agent, run(agent, hooks=hooks), True), hooks=hooks).final_output == "Done."


def test_approving_a_call_past_a_limit_grants_that_limit_once_more(provider):
    provider.script, queries = never_finishes(), []
    agent = agent_on(provider, tools=[search_tool(queries)])
    budget = Budget(tool_calls=2, on_limit="escalate")
    hooks = BudgetHooks(budget)
    result = run(agent, hooks=hooks)
    assert (len(queries), hooks.outcome.request.bound) == (2, "tool_calls")
    result = run(agent, answered(agent, result, True), hooks=hooks)
    assert len(queries) == 4
    result = run(
        agent, answered(agent, result, True), hooks=BudgetHooks(budget, decision=Decision.grant(tool_calls=1))
    )
    assert len(queries) == 5
    outcome = stopped(agent, answered(agent, result, False), hooks=hooks).outcome
    assert (len(queries), outcome.status, outcome.usage.model_calls) == (5, "incomplete", provider.bill.calls)


def test_the_sdks_approval_of_a_tool_grants_no_limit(provider):
    provider.script, queries = searches("a"), []
    agent = agent_on(provider, tools=[search_tool(queries, needs_approval=True)])
    hooks = BudgetHooks(Budget(tool_calls=0, on_limit="escalate"))
    result = run(agent, answered(agent, run(agent, hooks=hooks), True), hooks=hooks)
    assert (queries, len(result.interruptions), hooks.outcome.request.bound) == ([], 1, "tool_calls")


@pytest.mark.parametrize("asker", ["sdk", "budget"])
def test_a_pause_inside_an_agent_tool_comes_up_and_counts_each_call_once(provider, asker):
    provider.script, queries = finishes(after=1), []
    inner = agent_on(provider, tools=[search_tool(queries, needs_approval=asker == "sdk")])
    # Older releases find a paused call by its id and name across the process, and the provider's ids repeat.
    manager = agent_on(provider, "manager", tools=[inner.as_tool(f"ask_{asker}", "Hand over a question.")])
    hooks = BudgetHooks(Budget() if asker == "sdk" else ASK_FIRST)
    result = run(manager, hooks=hooks)
    assert (queries, hooks.outcome.status) == ([], "paused")
    assert run(manager, answered(manager, result, True), hooks=hooks).final_output == "Done."
    usage = hooks.outcome.usage
    assert (len(queries), usage.tool_calls, usage.model_calls, provider.bill.calls) == (1, 2, 4, 4)


@pytest.mark.parametrize("with_session", [False, True])
def test_a_pause_before_a_model_call_continues_from_its_history(provider, with_session):
    provider.script, queries = finishes(after=3), []
    agent, budget = (
        agent_on(provider, tools=[search_tool(queries)]),
        Budget(model_calls=2, on_limit="escalate"),
    )
    session = SQLiteSession("chat") if with_session else None
    paused = stopped(agent, hooks=BudgetHooks(budget), session=session).outcome
    hooks = BudgetHooks(budget, run_id=paused.run_id, decision=True)
    assert run(agent, [] if session else paused.partial, hooks=hooks, session=session).final_output == "Done."
    assert (len(queries), hooks.outcome.usage.model_calls, provider.bill.calls) == (3, 4, 4)
