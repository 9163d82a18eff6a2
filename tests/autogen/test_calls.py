"""Models that send no request, a real one, and the ways in which AutoGen calls a tool."""

import json
from decimal import Decimal

import pytest
from autogen_agentchat.agents import AssistantAgent, CodeExecutorAgent
from autogen_agentchat.messages import StructuredMessage
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_core import FunctionCall
from autogen_core.models import CreateResult, RequestUsage, UserMessage
from autogen_core.tools import FunctionTool, StaticWorkbench, TextResultContent, ToolResult
from autogen_ext.code_executors.local import LocalCommandLineCodeExecutor
from autogen_ext.models.cache import ChatCompletionCache
from autogen_ext.models.replay import ReplayChatCompletionClient
from pydantic import BaseModel

from benchmarks.runaways.autogen import TEAMS, search
from loopbound import Breaker, Budget, Price, Repeats, ToolRule
from loopbound.testing import Reply, never_finishes, repeats
from loopbound_autogen import BudgetTermination
from tests.autogen.kit import INFO, Custom, client_of, on_a_loop, solo
from tests.conformance.story import PROMPT_END, assert_equals_bill

streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@streamed_or_not
@on_a_loop
async def test_a_replayed_model_is_counted_and_priced_by_its_class_name(stream):
    client = ReplayChatCompletionClient([f"Step {n}" for n in range(50)])
    limit = BudgetTermination(
        Budget(model_calls=10, prices={type(client).__name__: Price(input=1, output=1)})
    )
    result = await solo(client, limit, model_client_stream=stream).run(task="Go.")
    usage, total = limit.outcome.usage, client.total_usage()
    assert (result.messages[-1].content, usage.model_calls, limit.outcome.hard) == ("Step 9", 10, False)
    assert (usage.input_tokens, usage.output_tokens) == (total.prompt_tokens, total.completion_tokens)
    assert usage.usd == Decimal(usage.tokens) / 10**6


@on_a_loop
async def test_a_fake_defined_later_counts_once_a_call_and_its_loop_is_caught():
    limit = BudgetTermination(Budget(repeats=Repeats(limit=2)))

    class Mine(ReplayChatCompletionClient):
        async def create(self, messages, **options):
            return await super().create(messages, **options)

    call = FunctionCall(id="1", name="missing", arguments="{}")
    reply = CreateResult(
        finish_reason="function_calls", content=[call], usage=RequestUsage(1, 1), cached=False
    )
    client = Mine([reply] * 50, model_info=INFO)
    await solo(client, limit, tools=[search]).run(task="Go.")
    assert (limit.outcome.stop.bound, limit.outcome.usage.model_calls, len(client.create_calls)) == (
        "repeats",
        3,
        3,
    )


@streamed_or_not
@on_a_loop
async def test_a_cache_hit_is_a_call_that_costs_nothing(provider, stream):
    async def think(messages, token):
        question = [UserMessage(content="The same.", source="user")]
        if stream:
            return [chunk async for chunk in cache.create_stream(question)][-1].content
        return (await cache.create(question)).content

    cache, limit = ChatCompletionCache(client_of(provider)), BudgetTermination(Budget(model_calls=4))
    await RoundRobinGroupChat([Custom(think)], termination_condition=limit).run(task="Go.")
    usage = limit.outcome.usage
    assert (provider.bill.calls, usage.model_calls, usage.usd, limit.outcome.hard) == (
        1,
        4,
        provider.bill.usd,
        True,
    )


class Remote(StaticWorkbench):
    """A workbench that runs no AutoGen tool, as one for MCP does not."""

    async def call_tool(self, name, arguments=None, cancellation_token=None, call_id=None):
        return ToolResult(
            name=name, result=[TextResultContent(content=await self._tools[0]._func(**arguments))]
        )


class Logged(StaticWorkbench):
    async def call_tool(self, *args, **kwargs):
        return await super().call_tool(*args, **kwargs)


@pytest.mark.parametrize("kind", [StaticWorkbench, Remote, Logged])
@on_a_loop
async def test_any_workbench_is_governed_once_a_call_and_every_id_is_answered(provider, kind):
    provider.script, limit = never_finishes(calls=8), BudgetTermination(Budget(tool_calls=6))
    team = solo(client_of(provider), limit, workbench=kind([FunctionTool(search, "Search.")]))
    answers = (await team.run(task="Go.")).messages[2].content
    assert [answer.is_error for answer in answers] == [False] * 6 + [True] * 2
    assert json.loads(answers[-1].content)["error"] == "tool call stopped"
    assert_equals_bill(limit.outcome.usage, provider.bill)


@on_a_loop
async def test_a_tool_that_an_agent_inside_it_calls_in_the_same_way_counts_each_time(provider):
    questions, client = [], client_of(provider)

    async def ask(question: str) -> str:
        """Ask a colleague."""
        questions.append(question)
        return str(await AssistantAgent("colleague", client, tools=[ask]).run(task=question))

    provider.script, limit = repeats(), BudgetTermination(Budget(tool_calls=2, repeats=None))
    await solo(client, limit, tools=[ask]).run(task="Go.")
    assert (len(questions), limit.outcome.stop.bound) == (2, "tool_calls")


class Report(BaseModel):
    text: str


@streamed_or_not
@pytest.mark.parametrize(
    ("reply", "limits"),
    [
        (Reply('{"text": "' + "word " * 500 + '"}'), {"output_tokens": 50}),
        (Reply("No JSON."), {"model_calls": 1, "on_limit": "wrap_up"}),
        (Reply("Too long.", status=400), {"model_calls": 1, "on_limit": "wrap_up"}),
    ],
    ids=["cut", "unparsed", "rejected"],
)
@on_a_loop
async def test_a_last_reply_that_is_of_no_use_is_a_stop_and_no_error(provider, reply, limits, stream):
    agent = AssistantAgent(
        "solo", client_of(provider), output_content_type=Report, model_client_stream=stream
    )
    team = RoundRobinGroupChat(
        [agent],
        termination_condition=BudgetTermination(Budget(**limits)),
        custom_message_types=[StructuredMessage[Report]],
    )
    provider.script = [reply]
    for calls in (1, 2):
        assert (await team.run(task="Go.")).stop_reason.startswith(f"incomplete ({next(iter(limits))})")
        assert provider.bill.calls == calls


@on_a_loop
async def test_a_tool_that_a_custom_agent_runs_itself_is_governed():
    async def think(messages, token):
        return await FunctionTool(search, "Search.").run_json({"query": "x"}, token)

    limit = BudgetTermination(Budget(tool_calls=2))
    result = await RoundRobinGroupChat([Custom(think)], termination_condition=limit).run(task="Go.")
    assert ["Nothing yet" in each.content for each in result.messages[1:]] == [True, True, False]


@pytest.mark.parametrize(
    ("row", "tools"), [("AgentTool", {"helper": 1, "search": 3}), ("Swarm", {})], ids=["nested", "handoffs"]
)
@on_a_loop
async def test_a_nested_agents_tools_count_and_handoffs_do_not(provider, row, tools):
    team, provider.script = TEAMS[row]
    limit = BudgetTermination(Budget(tool_calls=4, model_calls=8, repeats=None))
    await team(client_of(provider), limit).run(task="Go.")
    assert limit.outcome.tools == tools


@pytest.mark.parametrize(
    ("result", "is_error"),
    [(lambda: {"error": "down"}, None), (lambda: 1 / 0, None), (list, lambda found: found == [])],
    ids=["returned", "raised", "predicate"],
)
@on_a_loop
async def test_a_breaker_sees_the_tools_own_value_or_error(provider, result, is_error, tmp_path):
    def look(query: str) -> object:
        return result()

    provider.script, rule = never_finishes(), ToolRule(breaker=Breaker(failures=2), is_error=is_error)
    limit = BudgetTermination(Budget(tools={"look": rule}, store=f"sqlite:///{tmp_path}/ledger.db"))
    await solo(client_of(provider), limit, tools=[look]).run(task="Go.")
    assert (limit.outcome.stop.bound, limit.outcome.tools) == ("breaker", {"look": 2})


@on_a_loop
async def test_a_volatile_field_in_a_tools_dict_does_not_hide_a_loop(provider):
    def look(query: str) -> dict:
        return {"found": None, "took": provider.bill.calls}

    provider.script, limit = repeats(), BudgetTermination(Budget(repeats=Repeats(volatile=("took",))))
    await solo(client_of(provider), limit, tools=[look]).run(task="Go.")
    assert (limit.outcome.stop.bound, provider.bill.calls) == ("repeats", 4)


@pytest.mark.filterwarnings("ignore:No approval function", "ignore:Using LocalCommandLine")
@on_a_loop
async def test_code_execution_is_a_tool(provider, tmp_path):
    provider.script = lambda request: f"```sh\necho {request.number} >> ran\n```"
    terminal = CodeExecutorAgent("terminal", LocalCommandLineCodeExecutor(work_dir=tmp_path))
    limit = BudgetTermination(Budget(tools={"execute_code": ToolRule(calls=2)}))
    team = RoundRobinGroupChat(
        [AssistantAgent("coder", client_of(provider)), terminal], termination_condition=limit
    )
    assert (await team.run(task="Go.")).stop_reason.startswith("incomplete (tools)")
    assert (tmp_path / "ran").read_text().split() == ["1", "2"]


@pytest.mark.filterwarnings("ignore:Resolved model mismatch")
@pytest.mark.parametrize(
    ("bound", "most"), [("model_calls", 3), ("tokens", 500), ("usd", Decimal("0.0005")), ("seconds", 2)]
)
@on_a_loop
async def test_a_team_on_a_real_model_stops_at_each_bound(real_model, bound, most):
    client = client_of(model="smol", base_url=real_model, model_info=INFO, max_tokens=16)
    prices = {"smol": Price(input=1, output=1)}
    limit = BudgetTermination(Budget(**{"model_calls": None, bound: most}, repeats=None, prices=prices))
    pair = [AssistantAgent(name, client, system_message="Be brief.") for name in ("writer", "critic")]
    result = await RoundRobinGroupChat(pair, termination_condition=limit).run(task="Tell a story.")
    usage = limit.outcome.usage
    assert result.stop_reason.startswith(f"incomplete ({bound})")
    assert 0 < getattr(usage, bound) <= (PROMPT_END if bound == "seconds" else most)
    if bound != "seconds":  # a call that the deadline cut reports nothing
        reported = client.total_usage()
        assert (usage.input_tokens, usage.output_tokens) == (
            reported.prompt_tokens,
            reported.completion_tokens,
        )
