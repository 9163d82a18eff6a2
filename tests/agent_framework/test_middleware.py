"""What is particular to Agent Framework: its limits, its sessions, its approvals and its workflows."""

import asyncio
import json

import pytest
from agent_framework import (
    Agent,
    AgentSession,
    BaseChatClient,
    ChatMiddlewareLayer,
    ChatResponse,
    Content,
    ContextProvider,
    FunctionInvocationContext,
    FunctionInvocationLayer,
    Message,
    ToolApprovalMiddleware,
    WorkflowBuilder,
    tool,
)
from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient
from pydantic import BaseModel

from benchmarks.runaways.agent_framework import SCENARIOS
from loopbound import Budget, BudgetExceeded, ToolRule, current_run
from loopbound.testing import Reply, ToolCall, answers, fails, finishes, never_finishes
from loopbound_agent_framework import BudgetMiddleware, budget_from
from tests.conformance import runaways
from tests.conformance.story import HANG, assert_equals_bill, streamed_or_not


@pytest.fixture
def wait():
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture
def client(provider):
    return OpenAIChatCompletionClient(model="gpt-4o")


async def respond(agent, messages="Go.", *, stream=False, **options):
    running = agent.run(messages, stream=stream, **options)
    return await (running.get_final_response() if stream else running)


async def stopped(agent, *messages, **options):
    with pytest.raises(BudgetExceeded) as caught:
        await respond(agent, *messages, **options)
    return caught.value.outcome


def through_json(session):
    return AgentSession.from_dict(json.loads(json.dumps(session.to_dict())))


def answer(response, approved):
    return Message(
        "user", [each.to_function_approval_response(approved) for each in response.user_input_requests]
    )


@pytest.mark.parametrize("row", ["tool loop", "streaming", "as_tool", "SDK retries"])
def test_a_runaway_that_passes_ten_iterations_makes_ten_calls(provider, row):
    runaways.assert_the_budget_holds_where_the_native_limit_does_not(SCENARIOS[row], provider)


def test_with_no_budget_the_clients_limits_bound_the_bill(provider, client, search, ran, wait):
    agent = Agent(client, tools=[search], middleware=[BudgetMiddleware()])
    client.function_invocation_configuration.update(max_iterations=2, max_function_calls=3)
    provider.script = fails(500)
    assert (wait(stopped(agent)).stop.bound, provider.bill.calls) == ("model_calls", 2)
    provider.script = never_finishes(calls=20)
    assert (wait(stopped(agent)).stop.bound, len(ran)) == ("tool_calls", 3)
    assert budget_from({"max_iterations": 40, "max_duration_seconds": 9}, usd=1) == Budget(seconds=9, usd=1)


@streamed_or_not
def test_the_default_gives_way_to_a_budget_and_holds_for_others_on_the_client(
    provider, client, search, wait, stream
):
    class Slow(ContextProvider):
        async def before_run(self, **_):
            await asyncio.sleep(0.05)

    limit = BudgetMiddleware(Budget(model_calls=50))
    bounded = Agent(client, tools=[search], middleware=[limit], context_providers=[Slow("slow")])

    async def both():
        return await asyncio.gather(respond(bounded, stream=stream), respond(Agent(client, tools=[search])))

    provider.script = finishes(after=42)
    assert wait(both())[0].text == "Done."
    assert (limit.outcome.usage.model_calls, provider.bill.calls) == (43, 43 + 41)
    assert client.function_invocation_configuration["max_iterations"] == 40


@streamed_or_not
@pytest.mark.parametrize(
    "name", ["max_iterations", "max_function_calls", "max_consecutive_errors_per_request"]
)
def test_a_native_limit_that_fires_never_looks_complete(provider, client, wait, name, stream):
    def search(query: str) -> str:
        raise ValueError(query)

    provider.script = finishes(after=9)
    client.function_invocation_configuration[name] = 2
    agent = Agent(client, tools=[search])
    limit = BudgetMiddleware(Budget())
    answer, outcome = wait(respond(agent, stream=stream, middleware=[limit])).text, limit.outcome
    assert (provider.bill.calls, outcome.status, outcome.stop.bound) == (3, "incomplete", "framework_limit")
    assert f"{name}=2" in outcome.stop.detail
    shadow = BudgetMiddleware(Budget(on_limit="warn"))
    assert wait(respond(agent, stream=stream, middleware=[shadow])).text == answer
    assert shadow.outcome.status == "incomplete"


def test_tools_that_the_user_switched_off_are_no_limit(provider, client, search, wait):
    limit = BudgetMiddleware(Budget())
    wait(respond(Agent(client, tools=[search], middleware=[limit]), options={"tool_choice": "none"}))
    assert limit.outcome.status == "complete"


@streamed_or_not
@pytest.mark.parametrize("bound", ["model_calls", "tool_calls"])
@pytest.mark.parametrize("history", ["local", "on the server", "saved after each call"])
def test_a_session_goes_on_after_a_stop_with_every_call_answered(
    provider, client, search, wait, history, bound, stream
):
    provider.script = finishes(after=4)
    client = OpenAIChatClient(model="gpt-4o") if history == "on the server" else client
    each_call = history == "saved after each call"
    agent = Agent(client, tools=[search], require_per_service_call_history_persistence=each_call)
    session = agent.create_session()
    outcome = wait(
        stopped(agent, session=session, stream=stream, middleware=[BudgetMiddleware(Budget(**{bound: 2}))])
    )
    assert_equals_bill(outcome.usage, provider.bill)
    kinds = [item.type for message in outcome.partial for item in message.contents]
    assert kinds.count("function_call") == kinds.count("function_result") == provider.bill.calls
    again = respond(
        agent, "Go on.", session=through_json(session), stream=stream, middleware=[BudgetMiddleware()]
    )
    assert wait(again).text == "Done."
    assert (provider.bill.calls, len(provider.requests[-1].tool_results)) == (5, 4)


@streamed_or_not
def test_the_deadline_leaves_the_work_in_the_session(provider, client, wait, stream):
    async def search(query: str) -> str:
        await asyncio.sleep(HANG * (provider.bill.calls == 2))
        return "found it"

    provider.script = never_finishes()
    agent, session = Agent(client, tools=[search]), AgentSession()
    outcome = wait(
        stopped(agent, session=session, stream=stream, middleware=[BudgetMiddleware(Budget(seconds=2))])
    )
    provider.script = answers("Done.")
    wait(respond(agent, "Go on.", session=session))
    first, second = provider.requests[-1].tool_results
    assert (outcome.stop.bound, first) == ("seconds", "found it")
    assert "stopped" in second


@streamed_or_not
@pytest.mark.parametrize("asked_by", ["the tool", "the budget"])
@pytest.mark.parametrize("approved", [True, False])
def test_an_approval_continues_the_same_run(
    provider, client, search, ran, wait, tmp_path, asked_by, approved, stream
):
    def start():
        rules = {"search": ToolRule(approve=True)} if asked_by == "the budget" else {}
        limit = BudgetMiddleware(Budget(tools=rules, store=f"sqlite:///{tmp_path}/ledger.db"))
        mode = "always_require" if asked_by == "the tool" else "never_require"
        return limit, Agent(client, tools=[tool(search, approval_mode=mode)], middleware=[limit])

    provider.script, session = finishes(after=1), AgentSession()
    first, agent = start()
    response = wait(respond(agent, session=session, stream=stream))
    assert (first.outcome.status, ran) == ("paused", [])
    second, agent = start()
    assert (
        wait(respond(agent, answer(response, approved), session=through_json(session), stream=stream)).text
        == "Done."
    )
    outcome = second.outcome
    assert (outcome.run_id, outcome.status, len(ran)) == (first.outcome.run_id, "complete", approved)
    assert (outcome.usage.model_calls, outcome.usage.tool_calls) == (2, approved)
    assert len(provider.requests[-1].tool_results) == 1


def test_approving_one_tool_does_not_approve_its_sibling(provider, client, search, ran, wait):
    provider.script = [Reply(calls=[ToolCall("send", {}), ToolCall("search", {"query": "a"})]), "Done."]
    limit, session = BudgetMiddleware(Budget(tools={"search": ToolRule(approve=True)})), AgentSession()
    send = tool(lambda: "sent", name="send", approval_mode="always_require")
    agent = Agent(client, tools=[send, search], middleware=[limit])
    response = wait(respond(agent, answer(wait(respond(agent, session=session)), True), session=session))
    assert (ran, limit.outcome.request.tool) == ([], "search")
    assert wait(respond(agent, answer(response, True), session=session)).text == "Done."
    assert (ran, len(provider.requests[-1].tool_results)) == (["a"], 2)


def test_approving_a_tool_at_its_limit_grants_the_limit_once_more(provider, client, search, ran, wait):
    provider.script = never_finishes()
    limit, session = BudgetMiddleware(Budget(tool_calls=2, on_limit="escalate")), AgentSession()
    agent = Agent(client, tools=[search], middleware=[limit])
    wait(respond(agent, answer(wait(respond(agent, session=session)), True), session=session))
    assert (len(ran), limit.outcome.status, limit.outcome.request.bound) == (4, "paused", "tool_calls")


def test_with_no_session_a_pause_is_raised(provider, client, search, wait):
    provider.script = never_finishes()
    limit = BudgetMiddleware(Budget(tools={"search": ToolRule(approve=True)}))
    assert wait(stopped(Agent(client, tools=[search], middleware=[limit]))).status == "paused"


def test_a_sub_agent_that_joins_is_named_and_governed(provider, client, search, ran, wait):
    provider.script = never_finishes()
    helper = Agent(client, name="helper", tools=[search], middleware=[BudgetMiddleware()])
    limit = BudgetMiddleware(
        Budget(tools={"search": ToolRule(calls=3)}), run_id=lambda context: f"job-of-{context.agent.name}"
    )
    outcome = wait(stopped(Agent(client, name="lead", tools=[helper.as_tool()], middleware=[limit])))
    assert (len(ran), outcome.stop.bound, outcome.run_id) == (3, "tools", "job-of-lead")
    assert {name: usage.model_calls for name, usage in outcome.usage_by.items()} == {"lead": 1, "helper": 4}


@streamed_or_not
@pytest.mark.parametrize("as_tool", [True, False])
def test_a_sub_agent_with_no_middleware_is_named(provider, client, search, wait, stream, as_tool):
    async def ask(query: str) -> str:
        return (await checker.run(query)).text

    provider.script, checker = never_finishes(), Agent(client, name="Fact Checker", tools=[search])
    tools, limit = [checker.as_tool() if as_tool else ask], BudgetMiddleware(Budget(model_calls=5))
    outcome = wait(stopped(Agent(client, name="lead", tools=tools, middleware=[limit]), stream=stream))
    assert {name: usage.model_calls for name, usage in outcome.usage_by.items()} == {
        "lead": 1,
        "Fact Checker": 4,
    }


def test_a_sub_agents_own_stop_is_its_tools_error(provider, client, search, wait):
    provider.script = lambda request: finishes(after=1 if "Lead." in request.text else 9)(request)
    helper = Agent(
        client, name="helper", tools=[search], middleware=[BudgetMiddleware(Budget(model_calls=2))]
    )
    limit = BudgetMiddleware(Budget())
    assert wait(respond(Agent(client, tools=[helper.as_tool()], middleware=[limit]), "Lead.")).text == "Done."
    assert (provider.bill.calls, limit.outcome.status) == (4, "complete")


def test_a_budget_on_the_agent_and_one_on_the_run_both_hold_and_count_once(provider, client, search, wait):
    provider.script = never_finishes()
    own = BudgetMiddleware(Budget(model_calls=4))
    agent = Agent(client, tools=[search], middleware=[own])
    for calls, billed in [(2, 2), (9, 4)]:
        provider.reset()
        assert wait(stopped(agent, middleware=[BudgetMiddleware(Budget(model_calls=calls))])).partial
        assert (provider.bill.calls, own.outcome.usage.model_calls, own.outcome.usage.tool_calls) == (
            billed,
        ) * 3


def test_a_workflow_with_a_cycle_ends_at_its_budget(provider, client, wait):
    provider.script = never_finishes()
    writer, critic = (
        Agent(client, name=name, middleware=[BudgetMiddleware()]) for name in ("writer", "critic")
    )
    workflow = (
        WorkflowBuilder(start_executor=writer).add_edge(writer, critic).add_edge(critic, writer).build()
    )
    outcome = wait(Budget(model_calls=6).arun(lambda: workflow.run("Go.")))
    assert (provider.bill.calls, outcome.stop.bound) == (6, "model_calls")
    assert {name: usage.model_calls for name, usage in outcome.usage_by.items()} == {"writer": 3, "critic": 3}


def test_the_reader_of_a_stream_is_outside_the_run_and_closing_it_cancels(provider, client, search, wait):
    async def read_one():
        async with Agent(client, tools=[search], middleware=[limit]).run("Go.", stream=True) as stream:
            await anext(stream)
            assert current_run() is None

    provider.script, limit = never_finishes(), BudgetMiddleware(Budget())
    wait(read_one())
    assert (provider.bill.calls, limit.outcome.status) == (1, "cancelled")


def test_a_client_that_sends_no_request_is_counted(search, ran, wait):
    class Offline(FunctionInvocationLayer, ChatMiddlewareLayer, BaseChatClient):
        async def _inner_get_response(self, **_):
            call = Content.from_function_call(f"call{len(ran)}", "search", arguments={"query": str(len(ran))})
            usage = {"input_token_count": 7, "output_token_count": 3}
            return ChatResponse(messages=[Message("assistant", [call])], usage_details=usage)

    outcome = wait(
        stopped(Agent(Offline(), tools=[search], middleware=[BudgetMiddleware(Budget(model_calls=3))]))
    )
    assert (len(ran), outcome.usage.tokens, outcome.hard) == (3, 30, False)


@streamed_or_not
@pytest.mark.parametrize("bounds", [{"model_calls": 2}, {"model_calls": 2, "on_limit": "wrap_up"}])
def test_an_agent_with_structured_output_stops_with_the_stop(provider, client, search, wait, bounds, stream):
    class Report(BaseModel):
        text: str

    provider.script = never_finishes()
    agent = Agent(client, tools=[search], middleware=[BudgetMiddleware(Budget(**bounds))])
    outcome = wait(stopped(agent, stream=stream, options={"response_format": Report}))
    assert (provider.bill.calls, outcome.stop.bound) == (2, "model_calls")


@streamed_or_not
def test_a_healthy_run_with_a_deadline_and_the_frameworks_own_middleware(provider, client, wait, stream):
    class Index:
        @tool(approval_mode="always_require")
        def search(self, query: str, context: FunctionInvocationContext) -> str:
            return f"{context.function.name} found {query}"

    provider.script, limit = finishes(after=2), BudgetMiddleware(Budget(seconds=60))
    approvals = ToolApprovalMiddleware(auto_approval_rules=[lambda call: True])
    agent = Agent(client, tools=[Index().search], middleware=[limit, approvals])
    assert wait(respond(agent, session=AgentSession(), stream=stream)).text == "Done."
    assert provider.requests[-1].tool_results[-1] == "search found item 2"
    assert (limit.outcome.status, limit.outcome.usage.tool_calls) == ("complete", 2)
    assert_equals_bill(limit.outcome.usage, provider.bill)


def test_the_example_prints_both_bills():
    printed = runaways.printed_by("agent_framework_limit.py")
    assert "Without loopbound: billed 121 calls" in printed
    assert "With loopbound: billed 10 calls" in printed


def test_a_missing_framework_names_the_extra():
    error = runaways.import_error_without("agent_framework", "loopbound_agent_framework")
    assert "pip install 'loopbound[agent-framework]'" in error
