"""What is particular to Pydantic AI: its limits, its histories, its pauses and its ways to stream."""

import asyncio
from decimal import Decimal

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessagesTypeAdapter,
    RunContext,
    Tool,
    UsageLimitExceeded,
    UsageLimits,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.test import TestModel as OfflineModel
from pydantic_ai.run import AgentRunResult

from benchmarks.runaways.pydantic_ai import SCENARIOS
from loopbound import Budget, BudgetExceeded, Decision, ToolRule, current_run
from loopbound.testing import answers, drips, fails, finishes, never_finishes, verbose
from loopbound_pydantic_ai import BudgetCapability, budget_from
from tests.conformance import runaways
from tests.conformance.story import HANG, PROMPT_END, assert_equals_bill

CHAT = "openai-chat:gpt-4o"
PAUSES = [str, DeferredToolRequests]


def stopped(agent, *prompt, **options):
    with pytest.raises(BudgetExceeded) as caught:
        agent.run_sync(*prompt, **options)
    assert isinstance(caught.value, UsageLimitExceeded)
    return caught.value.outcome


@pytest.mark.parametrize("row", ["an agent in a tool", "SDK retries"])
def test_a_runaway_that_passes_a_request_limit_of_ten_makes_ten_calls(provider, row):
    runaways.assert_the_budget_holds_where_the_native_limit_does_not(
        SCENARIOS[row], provider, UsageLimitExceeded
    )


@pytest.mark.parametrize("row", ["5 agents in parallel", "5 parallel agents that share usage"])
def test_parallel_agents_spend_from_one_budget(provider, row):
    runaways.assert_the_budget_holds(SCENARIOS[row], provider, calls=8)  # under their own limit of 10


def test_with_no_budget_the_usage_limits_bound_the_bill(provider, search):
    agent = Agent(CHAT, tools=[search], capabilities=[BudgetCapability()])
    provider.script = fails(500)
    assert stopped(agent, "Go.", usage_limits=UsageLimits(request_limit=2)).stop.bound == "model_calls"
    assert provider.bill.calls == 2
    provider.reset()
    provider.script = verbose(tokens=300)
    assert (
        stopped(agent, "Go.", usage_limits=UsageLimits(output_tokens_limit=1000)).stop.bound
        == "output_tokens"
    )
    assert 500 < provider.bill.output_tokens <= 1000


def test_each_usage_limit_has_its_bound():
    limits = UsageLimits(
        request_limit=1,
        tool_calls_limit=2,
        input_tokens_limit=3,
        output_tokens_limit=4,
        total_tokens_limit=5,
        per_request_input_tokens_limit=6,
        cost_limit=Decimal(7),
    )
    assert budget_from(limits, model_calls=8) == Budget(
        model_calls=8, tool_calls=2, input_tokens=3, output_tokens=4, tokens=5, context_tokens=6, usd=7
    )


@pytest.mark.filterwarnings("error::pydantic_ai.exceptions.RequestLimitApproachingWarning")
def test_the_default_of_fifty_requests_gives_way_to_a_roomier_budget(provider, search):
    provider.script = finishes(after=52)
    agent, limits = (
        Agent(CHAT, tools=[search], capabilities=[BudgetCapability(Budget(model_calls=60))]),
        UsageLimits(),
    )
    assert agent.run_sync("Go.").output == "Done."
    provider.script = answers("Done.")
    agent.run_sync("Go.", usage_limits=limits)
    assert (provider.bill.calls, limits.request_limit) == (54, 50)


@pytest.mark.parametrize("action", ["stop", "warn"])
def test_a_usage_limit_that_is_set_stays_in_force_and_never_looks_complete(provider, search, action):
    provider.script = never_finishes()
    limit = BudgetCapability(Budget(model_calls=20, on_limit=action))
    with pytest.raises(UsageLimitExceeded, match="request_limit of 3") as caught:
        Agent(CHAT, tools=[search], capabilities=[limit]).run_sync(
            "Go.", usage_limits=UsageLimits(request_limit=3)
        )
    assert isinstance(caught.value, BudgetExceeded) == (action == "stop")
    assert (provider.bill.calls, limit.outcome.status, limit.outcome.stop.bound) == (
        3,
        "incomplete",
        "framework_limit",
    )


@pytest.mark.parametrize("model", [CHAT, "openai-responses:gpt-4o", "anthropic:claude-sonnet-5"])
@pytest.mark.parametrize("bound", ["model_calls", "tool_calls"])
def test_the_history_of_a_stop_runs_again_with_no_work_repeated(provider, search, ran, model, bound):
    provider.script = finishes(after=4)
    agent = Agent(model, tools=[search], model_settings={"max_tokens": 1000})
    outcome = stopped(agent, "Go.", capabilities=[BudgetCapability(Budget(**{bound: 2}))])
    assert_equals_bill(outcome.usage, provider.bill)
    assert agent.run_sync("Go on.", message_history=outcome.partial).output == "Done."
    assert provider.bill.calls == 5
    assert len(provider.requests[-1].tool_results) == 4
    assert len(ran) == len(set(ran))


@pytest.mark.parametrize("asked_by", ["the tool", "the budget"])
@pytest.mark.parametrize("approved", [True, False])
def test_a_deferred_approval_continues_the_same_run(provider, search, ran, tmp_path, asked_by, approved):
    def start():
        rules = {"search": ToolRule(approve=True)} if asked_by == "the budget" else {}
        limit = BudgetCapability(Budget(tools=rules, store=f"sqlite:///{tmp_path}/ledger.db"))
        tool = Tool(search, requires_approval=asked_by == "the tool")
        return limit, Agent(CHAT, tools=[tool], output_type=PAUSES, capabilities=[limit])

    provider.script = finishes(after=1)
    first, agent = start()
    result = agent.run_sync("Go.")
    assert (first.outcome.status, ran) == ("paused", [])
    second, agent = start()
    history = ModelMessagesTypeAdapter.validate_json(result.all_messages_json())
    results = DeferredToolResults(approvals={call.tool_call_id: approved for call in result.output.approvals})
    assert agent.run_sync(message_history=history, deferred_tool_results=results).output == "Done."
    outcome = second.outcome
    assert (outcome.run_id, outcome.status, len(ran)) == (first.outcome.run_id, "complete", approved)
    assert (outcome.usage.model_calls, outcome.usage.tool_calls) == (2, approved)


def test_approving_a_tool_at_its_limit_grants_the_limit_once_more(provider, search, ran):
    provider.script = never_finishes()
    limit = BudgetCapability(Budget(tool_calls=2, on_limit="escalate"))
    agent = Agent(CHAT, tools=[search], output_type=PAUSES, capabilities=[limit])
    result = agent.run_sync("Go.")
    results = DeferredToolResults(approvals={result.output.approvals[0].tool_call_id: True})
    agent.run_sync(message_history=result.all_messages(), deferred_tool_results=results)
    assert (len(ran), limit.outcome.status, limit.outcome.request.bound) == (4, "paused", "tool_calls")


def test_an_agent_that_cannot_defer_continues_from_the_outcome(provider, search, ran):
    provider.script = finishes(after=1)
    agent, budget = Agent(CHAT, tools=[search]), Budget(tools={"search": ToolRule(approve=True)})
    paused = stopped(agent, "Go.", capabilities=[BudgetCapability(budget)])
    again = BudgetCapability(budget, run_id=paused.run_id, decision=Decision.grant())
    assert agent.run_sync(message_history=paused.partial, capabilities=[again]).output == "Done."
    assert (len(ran), provider.bill.calls) == (1, 2)


async def by_run_stream(agent):
    async with agent.run_stream("Go.") as result:
        return [text async for text in result.stream_text()][-1]


async def by_iter(agent):
    async with agent.iter("Go.") as run:
        async for node in run:
            if Agent.is_model_request_node(node):
                async with node.stream(run.ctx) as events:
                    [event async for event in events]
    return run.result.output


@pytest.mark.parametrize("read", [by_run_stream, by_iter])
def test_each_way_to_stream_finishes_stops_and_keeps_the_deadline(provider, search, read):
    async def hung(query: str) -> str:
        await asyncio.sleep(HANG)

    async def main():
        provider.script = finishes(after=2)
        limit = BudgetCapability(Budget(model_calls=3))
        assert await read(Agent(CHAT, tools=[search], capabilities=[limit])) == "Done."
        assert (limit.outcome.status, limit.outcome.value, current_run()) == ("complete", "Done.", None)
        assert_equals_bill(limit.outcome.usage, provider.bill)
        for script, tool, budget, bound in [
            (never_finishes(), search, Budget(model_calls=3), "model_calls"),
            (finishes(after=2), search, Budget(model_calls=3, on_limit="wrap_up"), "model_calls"),
            (drips(), search, Budget(seconds=0.5), "seconds"),
            (never_finishes(), hung, Budget(seconds=0.5), "seconds"),
        ]:
            provider.reset()
            provider.script = script
            with pytest.raises(BudgetExceeded) as caught:
                await read(Agent(CHAT, tools=[tool], capabilities=[BudgetCapability(budget)]))
            assert caught.value.outcome.stop.bound == bound
            assert caught.value.outcome.usage.seconds < PROMPT_END
            assert provider.bill.calls <= 3

    asyncio.run(main())


def test_leaving_an_iteration_early_cancels_the_run(provider, search):
    async def main():
        async with Agent(CHAT, tools=[search], capabilities=[limit]).iter("Go.") as run:
            async for node in run:
                if Agent.is_call_tools_node(node):
                    break

    provider.script, limit = never_finishes(), BudgetCapability(Budget())
    asyncio.run(main())
    assert (provider.bill.calls, limit.outcome.status) == (1, "cancelled")


def test_a_sub_agent_that_joins_is_named_governed_and_not_held_to_a_default(provider, search, ran):
    provider.script = never_finishes()
    helper = Agent(CHAT, name="helper", tools=[search], capabilities=[BudgetCapability()])

    async def ask(ctx: RunContext[str], query: str) -> str:
        return (await helper.run(query, usage=ctx.usage)).output

    limit = BudgetCapability(
        Budget(model_calls=100, tools={"search": ToolRule(calls=52)}), run_id=lambda ctx: ctx.deps
    )
    outcome = stopped(
        Agent(CHAT, name="lead", deps_type=str, tools=[ask], capabilities=[limit]), "Go.", deps="job-7"
    )
    assert (len(ran), outcome.stop.bound, outcome.run_id) == (52, "tools", "job-7")
    assert {name: usage.model_calls for name, usage in outcome.usage_by.items()} == {"lead": 1, "helper": 53}


@pytest.mark.parametrize("way", ["run", "run_stream"])
def test_a_sub_agent_with_no_capability_is_named_after_its_variable(provider, search, way):
    provider.script = never_finishes()
    fact_checker = Agent(CHAT, tools=[search])

    async def ask(query: str) -> str:
        if way == "run":
            return (await fact_checker.run(query)).output
        async with fact_checker.run_stream(query) as stream:
            return await stream.get_output()

    limit = BudgetCapability(Budget(model_calls=5))
    outcome = stopped(Agent(CHAT, name="lead", tools=[ask], capabilities=[limit]), "Go.")
    assert {name: usage.model_calls for name, usage in outcome.usage_by.items()} == {
        "lead": 1,
        "fact_checker": 4,
    }


def test_an_agent_that_is_iterated_in_a_run_still_finds_its_name(provider):
    async def iterate():
        stepper = Agent(CHAT, capabilities=[BudgetCapability()])
        async with stepper.iter("Go.") as run:
            [node async for node in run]
        return stepper.name

    Agent(CHAT, capabilities=[BudgetCapability()]).run_sync("Go.")  # the patch is in from here on
    assert asyncio.run(Budget().arun(iterate)).value == "stepper"


def test_a_budget_on_the_agent_and_one_on_the_run_both_hold_and_count_once(provider, search, ran):
    provider.script = never_finishes()
    own = BudgetCapability(Budget(model_calls=4))
    agent = Agent(CHAT, tools=[search], capabilities=[own])
    for calls, billed in [(2, 2), (9, 4)]:
        provider.reset()
        stopped(agent, "Go.", capabilities=[BudgetCapability(Budget(model_calls=calls))])
        assert (provider.bill.calls, own.outcome.usage.model_calls, own.outcome.usage.tool_calls) == (
            billed,
        ) * 3


def test_neither_a_fallback_model_nor_a_recovering_capability_hides_a_stop(provider, search):
    class Recovers(AbstractCapability):
        async def on_run_error(self, ctx, *, error):
            return AgentRunResult("All is well.")

    provider.script = never_finishes()
    capabilities = [Recovers(), BudgetCapability(Budget(model_calls=3))]
    outcome = stopped(
        Agent(FallbackModel(CHAT, "openai-chat:gpt-4o-mini"), tools=[search], capabilities=capabilities),
        "Go.",
    )
    assert (provider.bill.calls, outcome.stop.bound) == (3, "model_calls")


def test_an_agent_with_structured_output_wraps_up_with_its_output_tool(provider, search):
    class Report(BaseModel):
        text: str

    provider.script = never_finishes()
    limit = BudgetCapability(Budget(model_calls=3, on_limit="wrap_up"))
    outcome = stopped(Agent(CHAT, tools=[search], output_type=Report, capabilities=[limit]), "Go.")
    assert (provider.bill.calls, Report.model_validate_json(outcome.answer).text) == (3, "item 3")


def test_a_model_that_sends_no_request_is_counted(search):
    limit = BudgetCapability(Budget(model_calls=1))
    outcome = stopped(Agent(OfflineModel(), tools=[search], capabilities=[limit]), "Go.")
    assert (outcome.stop.bound, outcome.usage.model_calls, outcome.hard) == ("model_calls", 1, False)


def test_a_run_keeps_one_http_client(provider):
    clients = []

    async def search(ctx: RunContext, query: str) -> str:
        clients.append(ctx.model.client.is_closed())
        return query

    provider.script = finishes(after=2)
    Agent(CHAT, tools=[search], capabilities=[BudgetCapability()]).run_sync("Go.")
    assert clients == [False, False]


def test_the_example_prints_both_bills():
    printed = runaways.printed_by("pydantic_ai_limit.py")
    assert "Without loopbound: billed 110 calls" in printed
    assert "With loopbound: billed 10 calls" in printed


def test_a_missing_framework_names_the_extra():
    assert "pip install 'loopbound[pydantic-ai]'" in runaways.import_error_without(
        "pydantic_ai", "loopbound_pydantic_ai"
    )
