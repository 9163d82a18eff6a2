"""Each action ends a run in its own way."""

from decimal import Decimal

import pytest

from loopbound import Budget, Decision, ToolRule, current_run
from loopbound.testing import Reply, finishes, never_finishes, repeats, verbose
from tests.conformance.story import both_ways, streamed_or_not


@both_ways
@streamed_or_not
def test_the_last_call_wraps_up_with_tools_off(story, provider, is_async, stream):
    provider.script = lambda request: never_finishes()(request) if request.tools else "What I found."
    outcome = story.stopped(Budget(model_calls=5, on_limit="wrap_up"), is_async=is_async, stream=stream)
    assert [bool(request.tools) for request in provider.requests] == [True] * 4 + [False]
    assert provider.requests[-1].messages[-1].role == "user"
    assert (outcome.status, outcome.stop.bound, outcome.answer) == (
        "incomplete",
        "model_calls",
        "What I found.",
    )


@pytest.mark.parametrize(
    ("script", "limits", "bound"), [(repeats(), {}, "repeats"), (verbose(200), {"usd": "0.05"}, "usd")]
)
def test_a_loop_or_a_money_cap_wraps_up(story, provider, script, limits, bound):
    provider.script = lambda request: script(request) if request.tools else "What I found."
    outcome = story.stopped(Budget(model_calls=None, on_limit="wrap_up", **limits))
    assert (outcome.stop.bound, outcome.answer) == (bound, "What I found.")
    assert provider.bill.usd <= Decimal("0.05")


def test_a_wrap_up_that_is_rejected_leaves_the_stop_and_the_work(story, provider):
    provider.script = lambda request: never_finishes()(request) if request.tools else Reply(status=400)
    outcome = story.stopped(Budget(model_calls=3, on_limit="wrap_up"))
    assert (provider.bill.calls, outcome.stop.bound, outcome.answer) == (3, "model_calls", None)
    assert outcome.partial


@both_ways
def test_an_approver_grants_more_and_then_abandons(story, provider, is_async):
    provider.script = never_finishes()
    decisions = [Decision.abandon(), Decision.grant(model_calls=3)]

    async def approver(request):
        return decisions.pop()

    outcome = story.stopped(Budget(model_calls=2, on_limit="escalate", approver=approver), is_async=is_async)
    assert (provider.bill.calls, outcome.status, decisions) == (5, "incomplete", [])


def test_with_no_approver_the_run_pauses_and_its_id_continues_it(story, provider):
    provider.script = never_finishes()
    budget = Budget(model_calls=2, on_limit="escalate")
    paused = story.stopped(budget)
    assert (provider.bill.calls, paused.status, paused.request.bound) == (2, "paused", "model_calls")
    again = story.stopped(budget, run_id=paused.run_id, decision=Decision.grant(model_calls=1))
    assert (provider.bill.calls, again.status, again.usage.model_calls) == (3, "paused", 3)


def test_a_denied_tool_never_runs(story, provider):
    provider.script = finishes(after=2)
    decisions = [True, Decision.redirect("Not that one.")]
    budget = Budget(tools={"search": ToolRule(approve=True)}, approver=lambda request: decisions.pop())
    assert story.agent(budget).run("Go.") == "Done."
    assert len(story.queries) == 1
    assert "Not that one." in provider.requests[1].tool_results[0]


def test_a_tool_that_needs_approval_pauses_a_run_with_no_approver(story, provider):
    provider.script = never_finishes()
    outcome = story.stopped(Budget(tools={"search": ToolRule(approve=True)}))
    assert (story.queries, outcome.status, outcome.request.tool) == ([], "paused", "search")


def test_failing_undoes_the_work_newest_first(story, provider):
    provider.script = never_finishes()
    undone = []
    tool = story.search_tool(lambda query: str(bool(current_run().undo(lambda: undone.append(query)))))
    outcome = story.stopped(Budget(model_calls=3, on_limit="fail", repeats=None), tools=[tool])
    assert (outcome.status, outcome.partial, undone) == ("failed", None, story.queries[::-1])
    assert len(undone) == 3


def test_shadow_mode_changes_nothing_and_says_what_it_would_have_stopped(story, provider):
    provider.script = finishes(after=4)
    assert story.agent(Budget(model_calls=2, tool_calls=1, tokens=50, on_limit="warn")).run("Go.") == "Done."
    assert [request.cap for request in provider.requests] == [None] * 5
    warnings = " ".join(story.adapter.outcome.warnings)
    assert all(f"past {bound}" in warnings for bound in ("model_calls", "tool_calls", "tokens"))


def test_a_verifier_decides_whether_the_result_is_accepted(story, provider):
    provider.script = finishes(after=1)
    story.agent(Budget(verifier=lambda value: "Done." in repr(value))).run("Go.")
    assert story.adapter.outcome.verified
    outcome = story.stopped(Budget(verifier=lambda value: "it cites no source"))
    assert (outcome.status, outcome.stop.bound) == ("incomplete", "verifier")
    assert "it cites no source" in outcome.stop.detail
