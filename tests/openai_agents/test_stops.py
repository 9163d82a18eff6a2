"""A stop keeps the work, and leaves a conversation that can go on."""

import asyncio
import pickle
import threading
import time

import pytest
from agents import (
    AgentsException,
    GuardrailFunctionOutput,
    InputGuardrailTripwireTriggered,
    MaxTurnsExceeded,
    Runner,
    SQLiteSession,
    function_tool,
    input_guardrail,
)

from loopbound import Budget, BudgetExceeded
from loopbound.testing import Reply, answers, finishes, never_finishes, verbose
from loopbound_openai_agents import BudgetHooks, budget_from
from tests.openai_agents.kit import agent_on, both_apis, run, search_tool, stopped, streamed_or_not


@both_apis
@streamed_or_not
@pytest.mark.parametrize("limits", [{"model_calls": 2}, {"tool_calls": 3}, {"output_tokens": 700}], ids=str)
def test_a_session_takes_a_next_turn_after_a_stop(provider, api, stream, limits):
    provider.script = verbose(300) if "output_tokens" in limits else never_finishes(calls=2)
    agent, session = agent_on(provider, api=api), SQLiteSession("chat")
    error = stopped(agent, hooks=BudgetHooks(Budget(**limits)), session=session, stream=stream)
    assert [error.outcome.stop.bound] == list(limits)
    assert (error.outcome.usage.tokens, error.outcome.usage.usd) == (provider.bill.tokens, provider.bill.usd)
    assert isinstance(error, AgentsException)
    assert (error.run_data.last_agent, bool(error.run_data.new_items)) == (agent, True)
    provider.script = answers("Fresh.")
    assert run(agent, "Again.", session=session).final_output == "Fresh."
    assert "found" in provider.requests[-1].text
    assert run(agent, error.outcome.partial).final_output == "Fresh."


@both_apis
@streamed_or_not
def test_the_last_call_wraps_up_on_either_api(provider, api, stream):
    provider.script = lambda request: never_finishes()(request) if request.tools else "What I found."
    hooks = BudgetHooks(Budget(model_calls=3, on_limit="wrap_up"))
    assert stopped(agent_on(provider, api=api), hooks=hooks, stream=stream).outcome.answer == "What I found."
    assert provider.bill.calls == 3


def test_a_slow_reader_gets_every_event_before_the_stop(provider):
    provider.script, outputs = never_finishes(), []

    async def read():
        result = Runner.run_streamed(agent_on(provider), "Go.", hooks=BudgetHooks(Budget(model_calls=2)))
        await asyncio.wait([result.run_loop_task])
        async for event in result.stream_events():
            outputs.append(getattr(event, "name", None))

    with pytest.raises(BudgetExceeded):
        asyncio.run(read())
    assert outputs.count("tool_output") == 2


@streamed_or_not
def test_a_session_keeps_the_input_whose_first_call_was_refused(provider, stream):
    agent, session = agent_on(provider), SQLiteSession("chat")
    stopped(
        agent, "Write a sonnet.", hooks=BudgetHooks(Budget(model_calls=0)), session=session, stream=stream
    )
    run(agent, [], session=session)
    assert "Write a sonnet." in provider.requests[0].text


def test_the_error_crosses_a_process_boundary(provider):
    error = stopped(agent_on(provider), hooks=BudgetHooks(Budget(model_calls=0)))
    assert pickle.loads(pickle.dumps(error)).outcome == error.outcome


def test_a_refusal_is_not_the_answer_of_an_agent_that_stops_on_its_first_tool(provider):
    provider.script = never_finishes()
    tools = [agent_on(provider).as_tool("delegate", "Hand over a question.")]
    manager = agent_on(provider, "manager", tools=tools, tool_use_behavior="stop_on_first_tool")
    outcome = stopped(manager, hooks=BudgetHooks(Budget(model_calls=4))).outcome
    assert (provider.bill.calls, outcome.value) == (4, None)
    assert {name: usage.model_calls for name, usage in outcome.usage_by.items()} == {
        "manager": 1,
        "researcher": 3,
    }


def test_the_wrap_up_is_the_outer_agents(provider):
    provider.script = lambda request: never_finishes()(request) if request.tools else "What I found."
    manager = agent_on(provider, "manager", tools=[agent_on(provider).as_tool("delegate", "Hand over.")])
    outcome = stopped(manager, hooks=BudgetHooks(Budget(model_calls=5, on_limit="wrap_up"))).outcome
    assert (provider.bill.calls, outcome.answer, outcome.usage_by["manager"].model_calls) == (
        5,
        "What I found.",
        2,
    )


def test_an_agent_tool_with_its_own_budget_stops_alone(provider):
    provider.script = lambda request: (finishes() if "delegate" in request.tools else never_finishes())(
        request
    )
    tool = agent_on(provider).as_tool("delegate", "Hand over.", hooks=BudgetHooks(Budget(model_calls=12)))
    hooks = BudgetHooks(Budget())
    assert run(agent_on(provider, "manager", tools=[tool]), hooks=hooks).final_output == "Done."
    assert (provider.bill.calls, hooks.outcome.status) == (14, "complete")


@streamed_or_not
def test_a_stop_inside_an_input_guardrail_is_the_runs_stop(provider, stream):
    @input_guardrail
    async def screen(context, guarded, given):
        await Runner.run(agent_on(provider, "screener"), given)

    provider.script = lambda request: (
        never_finishes()(request) if request.tools else Reply("Done.", delay=0.3)
    )
    hooks = BudgetHooks(Budget(model_calls=4))
    error = stopped(agent_on(provider, tools=[], input_guardrails=[screen]), hooks=hooks, stream=stream)
    assert (provider.bill.calls, error.outcome.stop.bound) == (4, "model_calls")
    assert error.outcome is hooks.outcome


@streamed_or_not
def test_a_guardrails_tripwire_is_not_a_stop(provider, stream):
    trip = input_guardrail(lambda *_: GuardrailFunctionOutput(output_info=None, tripwire_triggered=True))
    hooks = BudgetHooks(Budget())
    with pytest.raises(InputGuardrailTripwireTriggered):
        run(agent_on(provider, input_guardrails=[trip]), hooks=hooks, stream=stream)
    assert (hooks.outcome.status, hooks.outcome.stop) == ("failed", None)


@streamed_or_not
def test_the_deadline_ends_a_hung_guardrail(provider, stream):
    @input_guardrail(run_in_parallel=False)
    async def screen(context, guarded, given):
        await asyncio.sleep(60)

    hooks = BudgetHooks(Budget(seconds=0.3))
    error = stopped(agent_on(provider, input_guardrails=[screen]), hooks=hooks, stream=stream)
    assert (error.outcome.stop.bound, error.run_data.input, provider.bill.calls) == ("seconds", "Go.", 0)


@streamed_or_not
def test_a_hung_sync_tool_is_left_behind_and_its_call_is_answered(provider, stream):
    release, session = threading.Event(), SQLiteSession("chat")

    def search(query: str) -> str:
        """Search for something."""
        return str(release.wait(60))

    provider.script = never_finishes()
    agent, began = agent_on(provider, tools=[function_tool(search)]), time.monotonic()
    outcome = stopped(agent, hooks=BudgetHooks(Budget(seconds=2)), session=session, stream=stream).outcome
    release.set()
    assert time.monotonic() - began < 30
    assert any('Tool "search"' in warning for warning in outcome.warnings)
    provider.script = answers("Fresh.")
    run(agent, "Again.", session=session)
    assert len(provider.requests[-1].tool_results) == 1


@pytest.mark.parametrize("mode", ["immediate", "after_turn"])
def test_cancelling_a_stream_cancels_the_run(provider, mode):
    provider.script, hooks = never_finishes(), BudgetHooks(Budget())

    async def read():
        result = Runner.run_streamed(agent_on(provider), "Go.", hooks=hooks)
        async for event in result.stream_events():
            if event.type == "raw_response_event":
                result.cancel(mode)

    asyncio.run(read())
    assert hooks.outcome.status == "cancelled"
    assert provider.bill.calls == hooks.outcome.usage.model_calls <= 2


@streamed_or_not
@pytest.mark.parametrize(
    ("handlers", "on_limit"),
    [(None, "stop"), ({"max_turns": lambda data: "I ran out."}, {"framework_limit": "stop"})],
    ids=["raises", "answers"],
)
def test_a_max_turns_that_the_user_set_stays_in_force(provider, stream, handlers, on_limit):
    provider.script = never_finishes()
    options = {"max_turns": 10, "error_handlers": handlers, "stream": stream}
    error = stopped(
        agent_on(provider), hooks=BudgetHooks(Budget(model_calls=20, on_limit=on_limit)), **options
    )
    assert (provider.bill.calls, error.outcome.status) == (10, "incomplete")
    assert (error.outcome.stop.bound, error.outcome.stop.limit) == ("framework_limit", 10)
    assert isinstance(error, MaxTurnsExceeded)
    assert error.run_data.new_items


@streamed_or_not
def test_a_handler_for_max_turns_still_answers_at_the_default(provider, stream):
    provider.script, hooks = never_finishes(), BudgetHooks(Budget(usd=2))
    handlers = {"max_turns": lambda data: "A colleague will call."}
    result = run(agent_on(provider), hooks=hooks, error_handlers=handlers, stream=stream)
    assert (result.final_output, provider.bill.calls) == ("A colleague will call.", 10)
    assert hooks.outcome.stop.bound == "framework_limit"


@pytest.mark.parametrize(
    ("options", "calls"),
    [({}, 15), ({"on_stream": bool}, 15), ({"max_turns": 10}, 12)],
    ids=["default", "streamed", "set"],
)
def test_a_sub_agents_max_turns_gives_way_unless_it_is_set(provider, options, calls):
    provider.script = lambda request: finishes(after=1 if "delegate" in request.tools else 12)(request)
    manager = agent_on(provider, "manager", tools=[agent_on(provider).as_tool("delegate", "Ask.", **options)])
    assert run(manager, hooks=BudgetHooks(Budget())).final_output == "Done."
    assert provider.bill.calls == calls


@streamed_or_not
def test_with_no_budget_max_turns_counts_every_request(provider, stream):
    provider.script = never_finishes()
    manager = agent_on(provider, "manager", tools=[agent_on(provider).as_tool("delegate", "Hand over.")])
    outcome = stopped(manager, hooks=BudgetHooks(), max_turns=10, stream=stream).outcome
    assert (provider.bill.calls, outcome.stop.bound) == (10, "model_calls")


@streamed_or_not
def test_with_no_budget_and_no_max_turns_the_default_budget_holds(provider, stream):
    provider.script = never_finishes()
    assert "default" in stopped(agent_on(provider), hooks=BudgetHooks(), stream=stream).outcome.stop.detail
    assert provider.bill.calls == 25


@streamed_or_not
@pytest.mark.parametrize("budget", [None, Budget(model_calls=2, on_limit="warn")], ids=["no_hooks", "shadow"])
def test_the_sdks_default_limit_still_ends_a_run_that_nothing_else_would(provider, stream, budget):
    provider.script, hooks = never_finishes(), BudgetHooks(budget)
    with pytest.raises(MaxTurnsExceeded) as caught:
        run(agent_on(provider, tools=[search_tool()]), hooks=budget and hooks, stream=stream)
    assert (type(caught.value), provider.bill.calls) == (MaxTurnsExceeded, 10)


def test_budget_from_maps_max_turns():
    assert budget_from(7, usd=1) == Budget(model_calls=7, usd=1)
    assert budget_from(None) == Budget()
