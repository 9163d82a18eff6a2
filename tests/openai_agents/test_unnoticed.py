"""Until a bound is reached, the SDK does what it does without loopbound."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass
from unittest import mock

import agents
import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    InputGuardrailTripwireTriggered,
    MaxTurnsExceeded,
    RunHooks,
    Runner,
    RunState,
    UserError,
    function_tool,
    input_guardrail,
)
from openai import BadRequestError

from loopbound import Budget, current_run
from loopbound.adapter import find
from loopbound.testing import Reply, ToolCall, finishes, never_finishes
from loopbound_openai_agents import BudgetHooks
from tests.openai_agents.kit import Scripted, agent_on, arun, call, run, search_tool, stopped, streamed_or_not


@streamed_or_not
def test_a_model_whose_method_is_set_on_the_object_is_counted(stream):
    model = Scripted([call("search", n, query=f"q{n}")] for n in range(9))
    name = "stream_response" if stream else "get_response"
    with mock.patch.object(model, name, wraps=getattr(model, name)) as spy:
        agent = Agent("researcher", model=model, tools=[search_tool()])
        outcome = stopped(agent, hooks=BudgetHooks(Budget(model_calls=3)), stream=stream).outcome
        assert getattr(model, name) is spy
    assert spy.call_count == outcome.usage.model_calls == 3


@pytest.mark.skipif(not hasattr(agents, "RunInputQueue"), reason="this release of the SDK cannot steer")
def test_the_sdk_counts_a_request_that_was_steered_away_from(provider):
    provider.script = lambda request: Reply("Done.", delay=30 if request.number == 1 else 0)

    async def steered(hooks):
        provider.reset()
        config = agents.RunConfig(input_queue=agents.RunInputQueue())
        task = asyncio.create_task(Runner.run(agent_on(provider), "Go.", hooks=hooks, run_config=config))
        while not (provider.requests or task.done()):
            await asyncio.sleep(0.02)
        config.input_queue.steer("Go elsewhere.")
        return (await task).context_wrapper.usage.requests, provider.bill.calls

    assert asyncio.run(steered(BudgetHooks(Budget()))) == asyncio.run(steered(None)) == (2, 2)


def test_the_sdk_works_with_the_model_itself():
    seen, model = [], Scripted(["Done."])

    class Hooks(RunHooks):
        async def on_llm_start(self, context, agent, *_):
            seen.append(agents.run_internal.run_loop.get_model(agent, agents.RunConfig()))

    run(Agent("writer", model=model), hooks=BudgetHooks(Budget(), hooks=Hooks()))
    assert [type(each) for each in seen] == [Scripted]


@streamed_or_not
def test_a_sub_agents_own_hooks_still_hear_it(provider, stream):
    heard = []

    class Hooks(RunHooks):
        async def on_agent_end(self, context, agent, output):
            heard.append((agent.name, output))

    provider.script = finishes(after=1)
    tool = agent_on(provider).as_tool("delegate", "Ask.", hooks=Hooks(), on_stream=bool if stream else None)
    run(agent_on(provider, "manager", tools=[tool]), hooks=BudgetHooks(Budget()))
    assert heard == [("researcher", "Done.")]


def test_each_call_counts_once_where_the_sdk_runs_its_hooks_in_other_tasks(provider):
    """As it does when it serves an agent over A2A."""
    serve = find("agents.run_internal.run_cancellation:_run_with_cancellation")
    if not serve:
        pytest.skip("this release of the SDK runs each hook in the turn's task")
    provider.script, hooks = finishes(after=2), BudgetHooks(Budget(model_calls=3))
    assert (
        asyncio.run(serve(lambda: Runner.run(agent_on(provider), "Go.", hooks=hooks))).final_output == "Done."
    )
    assert hooks.outcome.usage_by["researcher"].model_calls == provider.bill.calls == 3


def test_a_start_hook_sets_context_for_the_instructions(provider):
    language = ContextVar("language", default="Answer in English.")

    class Hooks(RunHooks):
        def on_agent_start(self, context, agent):
            language.set("Answer in Welsh.")
            return super().on_agent_start(context, agent)

    def instructions_under(hooks):
        seen = []
        run(agent_on(provider, instructions=lambda _, __: seen.append(language.get()) or "Go."), hooks=hooks)
        return seen

    assert instructions_under(BudgetHooks(Budget(), hooks=Hooks())) == instructions_under(Hooks())


def test_a_tools_frozen_error_reaches_the_caller(provider):
    @dataclass(frozen=True)
    class Frozen(Exception):
        order: int

    async def search(query: str) -> str:
        raise Frozen(42)

    def cause_under(hooks):
        with pytest.raises(UserError) as caught:
            run(agent_on(provider, tools=[function_tool(search, failure_error_function=None)]), hooks=hooks)
        return type(caught.value.__cause__)

    provider.script = never_finishes()
    assert cause_under(BudgetHooks(Budget())) is cause_under(None)


def test_the_sdk_still_counts_a_chat_streams_usage(provider):
    """Many servers report usage unasked, so loopbound must not take it out for having asked too."""
    result = run(agent_on(provider, api="chat"), hooks=BudgetHooks(Budget()), stream=True)
    assert result.context_wrapper.usage.total_tokens == provider.bill.tokens > 0


def test_a_tools_error_that_cannot_be_printed_goes_to_the_model(provider):
    class Unprintable(Exception):
        def __str__(self):
            raise TypeError("no text")

    async def search(query: str) -> str:
        raise Unprintable

    provider.script, hooks = finishes(after=1), BudgetHooks(Budget())
    agent = agent_on(provider, tools=[function_tool(search)])
    try:
        run(agent)
    except UserError:
        pytest.skip("this release of the SDK fails on such an error by itself")
    assert run(agent, hooks=hooks).final_output == "Done."
    assert (hooks.outcome.status, provider.bill.calls) == ("complete", 2 + 2)


@pytest.mark.parametrize("limit", ["max_turns", "model_calls"])
def test_a_tripwire_that_comes_after_a_streams_limit_is_still_raised(provider, limit):
    out_of_turns = asyncio.Event()

    @input_guardrail
    async def screen(context, agent, given):
        while not (out_of_turns.is_set() or current_run().stop):
            await asyncio.sleep(0.01)
        return GuardrailFunctionOutput(None, tripwire_triggered=True)

    provider.script = never_finishes()
    options = {"max_turns": 1, "error_handlers": {"max_turns": lambda data: out_of_turns.set()}}
    hooks = BudgetHooks(Budget(model_calls=5 if limit == "max_turns" else 0))
    with pytest.raises(InputGuardrailTripwireTriggered):
        run(agent_on(provider, input_guardrails=[screen]), hooks=hooks, stream=True, **options)
    assert hooks.outcome.status != "complete"


@pytest.mark.skipif(not hasattr(RunState, "add_input"), reason="the SDK checks no input on a resume")
def test_a_tripwire_of_an_earlier_try_is_not_raised_again(provider):
    verdicts = iter([False, True, False])
    screen = input_guardrail(lambda *_: GuardrailFunctionOutput(None, tripwire_triggered=next(verdicts)))
    provider.script, hooks = finishes(after=1), BudgetHooks(Budget())
    agent = agent_on(provider, tools=[search_tool(needs_approval=True)], input_guardrails=[screen])
    state = run(agent, hooks=hooks).to_state()
    state.approve(*state.get_interruptions())
    state.add_input("One more thing.")
    with pytest.raises(InputGuardrailTripwireTriggered):
        run(agent, state, hooks=hooks, stream=True)
    provider.script = ["Done."]
    assert run(agent, state, hooks=hooks, stream=True).final_output == "Done."


@streamed_or_not
@pytest.mark.parametrize("saved_when", ["in the tool", "after the failure"])
def test_a_state_whose_resume_failed_keeps_a_limit(provider, stream, saved_when):
    saved = {}

    @function_tool(needs_approval=True)
    async def pay() -> str:
        saved["in the tool"] = state.to_json()
        return "paid"

    agent, hooks = agent_on(provider, tools=[search_tool(), pay]), BudgetHooks(Budget())
    provider.script = [Reply(calls=[ToolCall("pay", {})]), Reply(status=400)]
    state = run(agent, hooks=hooks, stream=stream).to_state()
    state.approve(*state.get_interruptions())
    with pytest.raises(BadRequestError):
        run(agent, state, hooks=hooks, stream=stream)
    saved["after the failure"] = state.to_json()
    assert saved[saved_when]["max_turns"] == 10


def test_a_stream_that_is_saved_midway_keeps_a_limit(provider):
    async def save_midway():
        result = Runner.run_streamed(agent, "Go.", hooks=BudgetHooks(Budget()))
        async for event in result.stream_events():
            if getattr(event, "name", None) == "tool_output":
                limits.append(result.to_state().to_json()["max_turns"])
                result.cancel("after_turn")
        return await RunState.from_json(agent, result.to_state().to_json())

    provider.script, agent, limits = never_finishes(), agent_on(provider), []
    state = asyncio.run(save_midway())
    assert None not in limits
    with pytest.raises(MaxTurnsExceeded):
        run(agent, state)
    assert provider.bill.calls == 10


def test_a_state_that_has_passed_the_default_gets_ten_more_turns(provider):
    provider.script, hooks = never_finishes(), BudgetHooks(Budget(model_calls=12))

    async def late(*_):
        return provider.bill.calls == 12

    state = run(agent := agent_on(provider, tools=[search_tool(needs_approval=late)]), hooks=hooks).to_state()
    state.approve(*state.get_interruptions())
    with pytest.raises(MaxTurnsExceeded):
        run(agent, state)
    assert provider.bill.calls == 12 + 10


@pytest.mark.skipif(
    not hasattr(RunState, "get_blocked_tool_approval_call_id"), reason="the SDK blocks no calls"
)
@pytest.mark.parametrize("depth", [0, 1, 2, 3])
def test_an_approved_call_that_is_cancelled_midway_stays_blocked(provider, depth):
    started, hooks = asyncio.Event(), BudgetHooks(Budget())

    @function_tool(needs_approval=True)
    async def charge(query: str) -> str:
        started.set()
        await asyncio.sleep(60)

    async def cancel_midway(agent):
        state = (await arun(agent, hooks=hooks)).to_state()
        state.approve(*state.get_interruptions())
        result = Runner.run_streamed(agent, state, hooks=hooks)
        await started.wait()
        result.cancel()
        async for _ in result.stream_events():
            pass
        await asyncio.sleep(0.1)  # the agents inside unwind after the stream has ended
        return result.to_state()

    provider.script, agent = finishes(after=1), agent_on(provider, tools=[charge])
    for level in range(depth):
        agent = agent_on(provider, f"manager_{level}", tools=[agent.as_tool(f"ask_{level}", "Hand over.")])
    state = asyncio.run(cancel_midway(agent))
    assert state.get_blocked_tool_approval_call_id(*state.get_interruptions())
    assert (hooks.outcome.status, provider.bill.calls) == ("cancelled", depth + 1)
