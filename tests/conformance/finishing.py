"""A run can be helped to finish inside its budget."""

import time
from decimal import Decimal
from itertools import pairwise

from loopbound import Budget, Repeats
from loopbound.testing import Reply, never_finishes, repeats
from tests.conformance.story import assert_equals_bill, streamed_or_not


def assert_each_request_adds_to_the_last(provider):
    for earlier, later in pairwise(provider.requests):
        assert later.messages[: len(earlier.messages)] == earlier.messages


@streamed_or_not
def test_a_model_that_is_told_what_is_left_finishes_in_time(story, provider, stream):
    provider.script = lambda request: (
        "Done." if "Left: 2 model" in request.text else never_finishes()(request)
    )
    assert story.agent(Budget(model_calls=8, tell_model=True), stream=stream).run("Go.") == "Done."
    assert [request.text.count("Budget note") for request in provider.requests] == [0, 0, 0, 0, 1, 1, 2]
    assert_each_request_adds_to_the_last(provider)


def test_a_loop_notice_stays_where_it_was_put(story, provider):
    def script(request):
        if "repeating" not in request.text:
            return repeats()(request)
        return never_finishes()(request) if request.number < 8 else "Done."

    provider.script = script
    assert story.agent(Budget(repeats=Repeats(notice=True))).run("Go.") == "Done."
    assert_each_request_adds_to_the_last(provider)


@streamed_or_not
def test_a_cheaper_model_finishes_what_the_dear_one_could_not(story, provider, stream):
    def script(request):
        return (
            Reply(calls=never_finishes()(request).calls, output_tokens=1000)
            if request.number < 12
            else "Done."
        )

    provider.script = script
    budget = Budget(usd="0.10", cheaper_models={"gpt-4o": "gpt-4o-mini"})
    assert story.agent(budget, stream=stream).run("Go.") == "Done."
    models = [request.model for request in provider.requests]
    assert models == sorted(models)
    assert 7 <= models.count("gpt-4o") <= 8
    assert provider.bill.usd <= Decimal("0.10")
    assert_equals_bill(story.adapter.outcome.usage, provider.bill)
    assert any('"gpt-4o-mini"' in warning for warning in story.adapter.outcome.warnings)


def test_a_run_wraps_up_before_its_deadline(story, provider):
    def script(request):
        return Reply(calls=never_finishes()(request).calls, delay=0.5) if request.tools else "What I found."

    provider.script = script
    tool = story.search_tool(lambda query: time.sleep(0.1) or query)
    outcome = story.stopped(Budget(seconds=4, on_limit="wrap_up"), tools=[tool])
    assert (outcome.stop.bound, outcome.answer) == ("seconds", "What I found.")
    assert story.queries
