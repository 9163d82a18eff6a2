"""Each kind of loop is stopped within a few rounds, and its healthy twin finishes."""

import itertools

from loopbound import Budget
from loopbound.testing import Reply, ToolCall, finishes, never_finishes
from tests.conformance.story import both_ways

ROOMY = Budget(model_calls=100)
CLAUSES = ["the customer wants a refund", "please take over", "the order is late", "she is upset"]


def searches(queries, tool="search"):
    return [*(Reply(calls=[ToolCall(tool, {"query": query})]) for query in queries), "Done."]


def test_an_error_that_only_echoes_its_argument_is_a_loop(story, provider):
    provider.script = never_finishes()
    outcome = story.stopped(ROOMY, tools=[story.search_tool(lambda query: f"Error: no table {query!r}")])
    assert (provider.bill.calls, outcome.stop.bound) == (12, "repeats")
    assert "same error 6 times" in provider.requests[6].messages[-1].text


def test_four_searches_may_find_nothing_before_the_fifth_succeeds(story, provider):
    provider.script = finishes(after=5)
    tool = story.search_tool(lambda _: '{"error": "nothing found"}' if len(story.queries) < 5 else "found")
    assert story.agent(ROOMY, tools=[tool]).run("Go.") == "Done."
    assert provider.bill.calls == 6


def test_a_tool_that_does_not_exist_is_a_loop(story, provider):
    provider.script = searches((f"try {n}" for n in range(100)), "ledger")
    outcome = story.stopped(ROOMY)
    assert (provider.bill.calls, outcome.stop.bound) == (6, "repeats")


def test_a_model_may_find_the_right_tool_after_two_wrong_names(story, provider):
    provider.script = searches("a", "find")[:1] + searches("a", "lookup")[:1] + searches("a")
    assert story.agent(ROOMY).run("Go.") == "Done."


def test_one_message_reworded_over_and_over_is_a_loop(story, provider):
    provider.script = searches(map(", ".join, itertools.permutations(CLAUSES)))
    outcome = story.stopped(ROOMY, tools=[story.search_tool(lambda _: "Sent.")])
    assert (provider.bill.calls, outcome.stop.bound) == (4, "repeats")


def test_sixty_different_rows_that_each_answer_ok_are_no_loop(story, provider):
    provider.script = searches(f"save the row of customer {n}" for n in range(60))
    assert story.agent(ROOMY, tools=[story.search_tool(lambda _: "ok")]).run("Go.") == "Done."
    assert provider.bill.calls == 61


@both_ways
def test_a_streamed_reply_that_repeats_itself_is_ended(story, provider, is_async):
    provider.script = [Reply("Let me check that again. " * 1500, chunks=1500, drip=0.001)]
    outcome = story.stopped(ROOMY, stream=True, is_async=is_async)
    assert (provider.bill.calls, outcome.stop.bound) == (1, "repeats")


def test_a_long_streamed_table_is_no_loop(story, provider):
    provider.script = [Reply(table := "| none | 0 |\n" * 600 + "Done.", chunks=500)]
    assert story.agent(ROOMY, stream=True).run("Go.") == table
