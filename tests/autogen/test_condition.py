"""BudgetTermination as a termination condition: among others, and as configuration."""

import asyncio
import copy
import json
import operator
import subprocess
import sys

import pytest
from autogen_agentchat.agents import AssistantAgent, SocietyOfMindAgent
from autogen_agentchat.base import Team, TerminationCondition
from autogen_agentchat.conditions import (
    FunctionalTermination,
    MaxMessageTermination,
    TextMentionTermination,
    TimeoutTermination,
    TokenUsageTermination,
)
from autogen_agentchat.messages import StopMessage
from autogen_agentchat.teams import BaseGroupChat, MagenticOneGroupChat, RoundRobinGroupChat
from autogen_core import RoutedAgent
from autogen_core.tools import BaseTool
from pydantic import SecretStr

from benchmarks.runaways.autogen import agents, orchestrates, search
from loopbound import Breaker, Budget, Cap, Decision, Price, Repeats, ToolRule, unpatch
from loopbound.testing import hangs, never_finishes
from loopbound_autogen import BudgetTermination, budget_from
from tests.autogen.kit import client_of, on_a_loop, solo

pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")


@on_a_loop
async def test_a_team_that_finishes_on_its_last_call_is_complete_with_its_own_reason(provider):
    provider.script = ["Thinking.", "DONE"]
    limit = BudgetTermination(Budget(model_calls=2))
    result = await solo(client_of(provider), limit).run(task="Go.")
    assert result.stop_reason == "Text 'DONE' mentioned"
    assert (limit.outcome.status, limit.outcome.value, limit.terminated) == ("complete", result, False)


@pytest.mark.parametrize("limits", [(3, 5), (5, 3)])
@on_a_loop
async def test_two_budgets_on_one_team_both_hold(provider, limits):
    provider.script = never_finishes()
    first, second = (BudgetTermination(Budget(model_calls=calls)) for calls in limits)
    result = await solo(client_of(provider), first & second).run(task="Go.")
    assert (provider.bill.calls, first.outcome.stop.limit, second.outcome.stop.limit) == (3, 3, 3)
    assert "3 of 3" in result.stop_reason


@on_a_loop
async def test_a_budget_on_an_inner_team_bounds_each_of_its_turns(provider):
    provider.script = never_finishes()
    client, inner = client_of(provider), BudgetTermination(Budget(model_calls=3))
    team = RoundRobinGroupChat(
        [solo(client, inner), AssistantAgent("editor", client)],
        termination_condition=(outer := BudgetTermination(Budget(model_calls=10))),
    )
    result = await team.run(task="Go.")
    assert [each.source for each in result.messages[1:]] == (["solo"] * 3 + ["editor"]) * 2 + ["solo"] * 2
    assert (provider.bill.calls, outer.outcome.stop.limit) == (10, 10)


@on_a_loop
async def test_with_no_budget_the_teams_own_limit_becomes_real(provider):
    provider.script = never_finishes()
    limit = BudgetTermination() | MaxMessageTermination(10)
    result = await solo(client_of(provider), limit, tools=[search], max_tool_iterations=25).run(task="Go.")
    assert provider.bill.calls == 10
    assert result.stop_reason.startswith("incomplete (model_calls)")


@on_a_loop
async def test_with_no_budget_a_timeout_interrupts_and_a_token_limit_sees_streams(provider):
    provider.script = never_finishes()
    team = solo(
        client_of(provider), BudgetTermination() | TokenUsageTermination(1000), model_client_stream=True
    )
    assert (await team.run(task="Go.")).stop_reason.startswith("incomplete (tokens)")
    assert 0 < provider.bill.tokens <= 1000
    provider.script = hangs()
    team = solo(client_of(provider), BudgetTermination() | TimeoutTermination(1))
    assert (await team.run(task="Go.")).stop_reason.startswith("incomplete (seconds)")


@on_a_loop
async def test_budget_from_reads_the_limits_that_would_end_a_team():
    def limits(source, **fields):
        return budget_from(source, **fields).model_dump()

    few, many, text = MaxMessageTermination(4), MaxMessageTermination(9), TextMentionTermination("DONE")
    assert limits(few | many | text | TimeoutTermination(5)) == {"model_calls": 4, "seconds": 5}
    assert limits(few & many) == limits(BudgetTermination() & many) == {"model_calls": 9}
    assert limits(few & text) == {}
    assert limits(TokenUsageTermination(9, 5, 4)) == {"tokens": 9, "input_tokens": 5, "output_tokens": 4}
    assert limits(few, model_calls=7, name="x") == {"model_calls": 7, "name": "x"}
    team = agents(client := client_of(), "writer")
    assert limits(RoundRobinGroupChat(team, termination_condition=many, max_turns=6)) == {"model_calls": 6}
    assert limits(MagenticOneGroupChat(team, client)) == {}
    with pytest.raises(TypeError, match="not AssistantAgent"):
        budget_from(team[0])


@pytest.mark.parametrize(
    ("native", "max_turns", "limit", "calls"),
    [
        (lambda: MaxMessageTermination(4), None, 4, 3),
        (lambda: TokenUsageTermination(1), None, None, 1),
        (lambda: TimeoutTermination(0), None, 0, 0),
        (lambda: TokenUsageTermination(1) | MaxMessageTermination(2), None, 2, 1),
        (lambda: TextMentionTermination("NEVER"), 2, 2, 2),
    ],
)
@on_a_loop
async def test_a_native_limit_that_fires_first_is_no_success(provider, native, max_turns, limit, calls):
    provider.script = never_finishes()
    budget = BudgetTermination(Budget())
    team = agents(client_of(provider), "writer")
    team = RoundRobinGroupChat(team, termination_condition=budget | native(), max_turns=max_turns)
    result = await team.run(task="Go.")
    assert budget.outcome.stop.detail == f"Stopped by AutoGen's own limit: {result.stop_reason.rstrip('.')}."
    assert (provider.bill.calls, budget.outcome.status, budget.outcome.stop.limit) == (
        calls,
        "incomplete",
        limit,
    )


@on_a_loop
async def test_a_limit_is_known_by_its_state_and_not_by_its_words(provider):
    class Reworded(MaxMessageTermination):
        async def __call__(self, messages):
            stop = await super().__call__(messages)
            return stop and StopMessage(content="Genug.", source="Grenze")

    class Quoting(TextMentionTermination):
        async def __call__(self, messages):
            stop = await super().__call__(messages)
            return stop and StopMessage(content="Maximum number of turns 2 reached.", source="quote")

    provider.script, limit = never_finishes(), BudgetTermination(Budget())
    await solo(client_of(provider), Reworded(3) | limit).run(task="Go.")
    assert (provider.bill.calls, limit.outcome.status, limit.outcome.stop.limit) == (2, "incomplete", 3)
    provider.script = ["APPROVED"]
    await solo(client_of(provider), Quoting("APPROVED") | limit).run(task="Go.")
    assert limit.outcome.status == "complete"


@on_a_loop
async def test_an_inner_teams_ending_does_not_hide_the_outer_teams_limit(provider):
    provider.script, limit, client = never_finishes(), BudgetTermination(Budget()), client_of(provider)
    society = SocietyOfMindAgent("society", solo(client, MaxMessageTermination(2)), client)
    await RoundRobinGroupChat([society], termination_condition=limit | MaxMessageTermination(3)).run(
        task="Go."
    )
    assert (limit.outcome.stop.bound, limit.outcome.stop.limit) == ("framework_limit", 3)


@on_a_loop
async def test_finishing_on_the_last_allowed_message_is_a_success(provider):
    provider.script = ["DONE"]
    limit = BudgetTermination(Budget())
    await solo(client_of(provider), limit | MaxMessageTermination(2)).run(task="Go.")
    assert limit.outcome.status == "complete"


@pytest.mark.parametrize(
    ("options", "calls", "bound"), [({}, 50, "model_calls"), ({"max_turns": 20}, 45, "framework_limit")]
)
@on_a_loop
async def test_magentic_ones_max_turns_holds_only_if_it_was_chosen(provider, options, calls, bound):
    provider.script = orchestrates(progress=True)
    client, limit = client_of(provider), BudgetTermination(Budget(model_calls=50, repeats=None))
    team = MagenticOneGroupChat(agents(client, "writer"), client, termination_condition=limit, **options)
    await team.run(task="Go.")
    assert (provider.bill.calls, limit.outcome.stop.bound) == (calls, bound)


@on_a_loop
async def test_in_shadow_mode_magentic_one_still_ends_at_its_default_and_in_its_own_words(provider):
    provider.script = orchestrates(progress=True)
    client, limit = client_of(provider), BudgetTermination(Budget(model_calls=5, on_limit="warn"))
    team = MagenticOneGroupChat(agents(client, "writer"), client, termination_condition=limit)
    assert ((await team.run(task="Go.")).stop_reason, provider.bill.calls) == ("Max rounds reached.", 45)
    assert limit.outcome.stop.bound == "framework_limit"


def test_a_dump_remembers_what_was_set_and_what_was_lifted():
    budget = Budget(
        model_calls=None,
        tokens=500_000,
        usd="0.10",
        repeats=Repeats(limit=2, volatile=("took",)),
        tools={"*": ToolRule(calls=3), "search": ToolRule(calls=None, breaker=Breaker(failures=2))},
        prices={"mine": Price(input="0.1", output=2), "alias": "openai/gpt-4o"},
        on_limit={"usd": "wrap_up"},
        store="postgresql://app@localhost:5432/ledger",
    )
    caps = [Cap("chat:42", usd=2, period=None)]
    options = {"tenant": "acme", "caps": caps, "run_id": "r", "decision": Decision.grant(usd="0.5")}
    dumped = BudgetTermination(budget, **options).dump_component()
    loaded = TerminationCondition.load_component(json.loads(dumped.model_dump_json()))
    assert loaded.budget == budget
    assert loaded.budget.model_fields_set == budget.model_fields_set
    assert loaded.budget.tools["search"].model_fields_set == {"calls", "breaker"}
    assert loaded.dump_component() == dumped
    assert (dumped.config["tenant"], dumped.config["caps"][0]["period"]) == ("acme", None)
    for empty in (None, Budget()):
        assert BudgetTermination.load_component(BudgetTermination(empty).dump_component()).budget == empty


@on_a_loop
async def test_a_team_that_was_dumped_and_loaded_is_bounded(provider):
    provider.script = never_finishes()
    limit = copy.deepcopy(BudgetTermination(Budget(model_calls=3))) & MaxMessageTermination(99)
    config = solo(client_of(provider), limit).dump_component().model_dump()
    dumped = json.dumps(config, default=SecretStr.get_secret_value)  # the client's key
    unpatch()  # as in a new process
    result = await Team.load_component(json.loads(dumped)).run(task="Go.")
    assert provider.bill.calls == 3
    assert result.stop_reason.startswith("incomplete (model_calls)")


@pytest.mark.parametrize(
    ("settings", "path"),
    [
        ({"budget": Budget(verifier=bool)}, "budget.verifier"),
        ({"budget": Budget(repeats=Repeats(state=list))}, "budget.repeats.state"),
        ({"budget": Budget(tools={"search": ToolRule(is_error=bool)})}, "budget.tools.search.is_error"),
        ({"tenant": str}, "tenant"),
    ],
)
def test_a_function_is_not_silently_dropped_from_a_dump(settings, path):
    with pytest.raises(TypeError, match=f"holds functions: {path}"):
        BudgetTermination(**settings).dump_component()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://app:hunter2@localhost/ledger",
        "postgres://app:hunter2#?/@localhost/ledger",
        "postgresql://localhost/ledger?password=hunter2",
        "postgresql://localhost/ledger?sslpass%77ord=hunter2",
    ],
)
def test_a_password_never_reaches_a_dump(url):
    with pytest.raises(ValueError, match="LOOPBOUND_STORE") as caught:
        BudgetTermination(Budget(store=url)).dump_component()
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("config", [{"budget": {"model_cals": 3}}, {"model_cals": 3}])
def test_a_misspelt_configuration_is_an_error(config):
    with pytest.raises(ValueError, match="model_cals"):
        TerminationCondition.load_component(
            {"provider": "loopbound_autogen.BudgetTermination", "config": config}
        )


@on_a_loop
async def test_where_it_could_bound_nothing_it_says_so(provider):
    limit = BudgetTermination(Budget())

    async def hidden(messages):
        return bool(await limit(messages))

    with pytest.raises(RuntimeError, match="would bound nothing"):
        await limit([])
    with pytest.raises(RuntimeError, match="would bound nothing"):
        await solo(client_of(provider), FunctionalTermination(hidden)).run(task="Go.")
    team = solo(client_of(provider), limit)
    unpatch()
    with pytest.raises(RuntimeError, match="would bound nothing"):
        await team.run()
    assert provider.bill.calls == 0
    provider.script = ["DONE"]
    await team.run(task="Go.")
    assert limit.outcome.usage.model_calls == 1


@on_a_loop
async def test_unpatch_puts_autogen_back_and_a_team_outside_a_run_is_untouched(provider):
    def methods():
        places = (BaseGroupChat, "run_stream"), (RoutedAgent, "on_message_impl"), (BaseTool, "run_json")
        return [vars(owner)[name] for owner, name in places]

    unpatch()
    before = methods()
    BudgetTermination()
    assert not any(map(operator.is_, before, methods()))
    provider.script = never_finishes()
    result = await solo(client_of(provider), MaxMessageTermination(31)).run(task="Go.")
    assert (provider.bill.calls, result.stop_reason[:29]) == (30, "Maximum number of messages 31")
    assert asyncio.all_tasks() == {asyncio.current_task()}
    unpatch()
    assert all(map(operator.is_, before, methods()))


def test_without_autogen_the_import_names_the_extra():
    code = "import sys; sys.modules['autogen_agentchat'] = None; import loopbound_autogen"
    assert (
        "loopbound[autogen]"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
