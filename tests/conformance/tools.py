"""Tools are governed, and loops are caught early."""

import asyncio
from decimal import Decimal

import pytest

from loopbound import Breaker, Budget, Repeats, ToolRule, bounded_tool
from loopbound.testing import Reply, ToolCall, finishes, never_finishes, repeats
from tests.conformance.story import both_ways


@both_ways
def test_a_tool_cap_is_exact_when_one_reply_asks_for_two_hundred_calls(story, provider, is_async):
    provider.script = never_finishes(calls=200)
    outcome = story.stopped(Budget(tool_calls=6), is_async=is_async)
    assert (len(story.queries), provider.bill.calls) == (6, 1)
    assert (outcome.stop.bound, outcome.usage.tool_calls) == ("tool_calls", 6)


def test_every_call_id_is_answered_when_a_tool_cap_cuts_a_batch(story, provider):
    provider.script = never_finishes(calls=8)
    outcome = story.stopped(Budget(tools={"*": ToolRule(calls=6)}, on_limit="wrap_up"))
    assert len(story.queries) == 6
    assert len(provider.requests[1].tool_results) == 8
    assert (provider.bill.calls, outcome.stop.bound, bool(outcome.answer)) == (2, "tools", True)


@both_ways
@pytest.mark.parametrize(
    "limit", [{"tool_calls": 2}, {"tools": {"search": ToolRule(calls=2)}}], ids=["all", "one"]
)
def test_a_refused_tool_does_not_run_and_the_run_can_complete(story, provider, limit, is_async):
    provider.script = lambda request: (
        "Done." if "Go on without" in request.text else never_finishes()(request)
    )
    agent = story.agent(Budget(on_limit=dict.fromkeys(limit, "refuse"), **limit))
    assert (asyncio.run(agent.arun("Go.")) if is_async else agent.run("Go.")) == "Done."
    assert (len(story.queries), provider.bill.calls) == (2, 4)


def test_a_model_that_keeps_asking_for_a_refused_tool_is_in_a_loop(story, provider):
    provider.script = never_finishes()
    outcome = story.stopped(Budget(model_calls=50, tool_calls=2, on_limit="refuse"))
    assert (outcome.stop.bound, len(story.queries)) == ("repeats", 2)
    assert provider.bill.calls < 25


@pytest.mark.filterwarnings("ignore:The rule for")
def test_a_misspelt_approval_rule_does_not_let_the_tool_run_unasked(story, provider):
    provider.script = finishes(after=1)
    outcome = story.stopped(Budget(tools={"serch": ToolRule(approve=True)}, approver=lambda request: False))
    assert (story.queries, outcome.stop.bound) == ([], "approval")
    assert 'The rule for "serch"' in outcome.summary()


def test_a_metered_tool_counts_towards_usd(story, provider):
    provider.script = never_finishes()
    outcome = story.stopped(Budget(usd="0.35", tools={"search": ToolRule(usd="0.10")}))
    assert (len(story.queries), outcome.stop.bound) == (3, "usd")
    assert outcome.usage.usd == provider.bill.usd + Decimal("0.30")


def test_a_tool_that_is_also_a_bounded_tool_counts_once(story, provider):
    provider.script = finishes(after=2)
    story.agent(Budget(tool_calls=2), tools=[bounded_tool(story.search_tool())]).run("Go.")
    assert (len(story.queries), story.adapter.outcome.usage.tool_calls) == (2, 2)


def test_a_repeated_call_is_caught_and_named(story, provider):
    provider.script = repeats()
    outcome = story.stopped(Budget(model_calls=50, repeats=Repeats(limit=3)))
    assert len(story.queries) <= 3
    assert provider.bill.calls <= 4
    assert outcome.stop.bound == "repeats"
    assert "search" in outcome.stop.detail


def test_a_repeated_call_that_the_framework_rejects_is_caught(story, provider):
    provider.script = [Reply(calls=[ToolCall("search", {"wrong": 1})])]
    outcome = story.stopped(Budget(model_calls=50, repeats=Repeats(limit=3)))
    assert (story.queries, outcome.stop.bound) == ([], "repeats")
    assert provider.bill.calls <= 4


def test_polling_is_not_a_loop(story, provider):
    provider.script = lambda request: "Done." if "ready" in request.tool_results else repeats()(request)
    tool = story.search_tool(lambda _: "pending" if len(story.queries) < 9 else "ready")
    assert story.agent(Budget(tools={"search": ToolRule(polling=True)}), tools=[tool]).run("Go.") == "Done."
    assert len(story.queries) == 9


def test_an_open_breaker_keeps_later_runs_from_the_tool(story, provider, tmp_path):
    provider.script = never_finishes()
    rule = ToolRule(breaker=Breaker(failures=2, cooldown=600))
    budget = Budget(tools={"search": rule}, store=f"sqlite:///{tmp_path}/ledger.db")
    tools = [story.search_tool(lambda _: '{"error": "the backend is down"}')]
    assert [story.stopped(budget, tools=tools).stop.bound for _ in range(2)] == ["breaker"] * 2
    assert (len(story.queries), provider.bill.calls) == (2, 4)


def test_a_request_that_would_carry_too_much_is_not_sent(story, provider):
    provider.script = never_finishes()
    outcome = story.stopped(
        Budget(context_tokens=20_000), tools=[story.search_tool(lambda _: "word " * 20_000)]
    )
    assert (provider.bill.calls, outcome.stop.bound) == (1, "context_tokens")
