"""A word or a passage repeated inside one streamed reply."""

import json
import random
import time

import pytest

from loopbound import Budget, Repeats
from loopbound.features.loops.passages import Passages
from loopbound.testing import Reply, ToolCall
from tests.wire.sdks import Caller, callers

STUCK = "Let me check that again. " * 2000
PARAGRAPH = " ".join(f"Point {word} of the plan needs more thought." for word in "abcdefghijklmnopqrstuvwxyz")


@callers(["chat", "responses", "anthropic", "gemini"], ["stream", "async-stream"])
def test_a_stream_that_repeats_itself_is_closed_and_billed_no_further(provider, caller):
    provider.script, provider.stop_on_close = [Reply(STUCK, chunks=4000, drip=0.0005)], True
    outcome = caller.run(Budget(), provider.url, cap=16_000)
    assert (outcome.status, outcome.stop.bound) == ("incomplete", "repeats")
    assert "the same 25 characters" in outcome.stop.detail
    until = time.monotonic() + 10
    while provider.bill.output_tokens > 6000:
        assert time.monotonic() < until
        time.sleep(0.01)


@callers(["chat", "responses", "anthropic"], ["stream"])
@pytest.mark.parametrize(
    ("content", "bound"),
    [("/srv/" + "build_cache/" * 4000, "repeats"), ("pending,not known\n" * 2000, None)],
    ids=["a path that runs away", "a file of equal rows"],
)
def test_a_tool_s_arguments_are_watched_too(provider, caller, content, bound):
    provider.script = [Reply(calls=[ToolCall("search", {"query": content})], chunks=1500), "Done."]
    outcome = caller.run(Budget(), provider.url, cap=16_000, tools=True)
    assert (outcome.stop and outcome.stop.bound) == bound


@callers(["chat", "responses", "anthropic"], ["stream"])
@pytest.mark.parametrize(("rows", "bound"), [(1000, None), (4000, "repeats")])
def test_one_label_for_each_row_is_no_loop_unless_it_never_ends(provider, caller, rows, bound):
    provider.script = [Reply("positive\n" * rows, chunks=rows)]
    outcome = caller.run(Budget(), provider.url, cap=16_000)
    assert (outcome.stop and outcome.stop.bound) == bound


@pytest.mark.parametrize(
    "budget", [Budget(repeats=None), Budget(on_limit="warn"), Budget(repeats=Repeats(limit=100))]
)
def test_a_budget_may_allow_it(provider, budget):
    provider.script = [Reply(STUCK, chunks=600)]
    outcome = Caller("chat", "stream").run(budget, provider.url)
    assert outcome.value == STUCK
    assert any("streamed reply" in text for text in outcome.warnings) == (budget.on_limit == "warn")


def found(text, batch):
    passages = Passages(3)
    return any([passages.add(text[at : at + batch]) for at in range(0, len(text), batch)])  # noqa: C419


LOOPS = {
    "a word": "very " * 1000,
    "a word with no spaces": "ha" * 2500,
    "a sentence": STUCK[:5000],
    "a list item": "- Check the logs (again).\n" * 200,
    "a paragraph": (PARAGRAPH + "\n\n") * 8,
    "a paragraph that repeats within itself": ("Wait, no. " * 30 + "So the answer is 4.\n") * 15,
    "in a JSON string": '{"answer": "' + "and so on and on, " * 500,
    "a label without end": "positive\n" * 1500,
    "a word and a comma without end": "very, " * 2500,
    "a short sentence on each line": "Let me think.\n" * 1000,
    "Chinese": "让我再想一想。" * 700,
    "punctuation": "Let me see. " + "?!" * 7000,
    "punctuation in no order": "".join(random.Random(1).choices("?!.,;", k=14_000)),
    "white space without end": '{"answer":' + " \n" * 7000,
    "after a block of code": "```\nx = 1\n```\n" + "very " * 1000,
}
HEALTHY = {
    "a table": "| name | unknown | unknown |\n" * 500,
    "columns": "north\tsouth\teast\n" * 500,
    "an HTML table": "<tr><td>pending</td><td>unknown</td></tr>\n" * 200,
    "CSV": "pending,not known\n" * 400,
    "a label for each row": "positive\n" * 1000,
    "labels that take turns": "- not spam\n- spam\n" * 500,
    "labels with a full stop": "- Not applicable.\n" * 400,
    "labels in YAML": "- label: positive\n" * 400,
    "JSON Lines": '{"label": "positive"}\n' * 900,
    "labels between commas": "Labels: " + "neutral, " * 1000,
    "labels in a tool's arguments": json.dumps({"text": "needs a review\n" * 600})[:-2],
    "a JSON list of labels": "[" + '"positive", ' * 600,
    "a JSON list of records": "[" + '{\n  "label": "neutral"\n},\n' * 300,
    "CSV in a tool's arguments": json.dumps({"text": "pending,not known\n" * 400})[:-2],
    "JSON in a tool's arguments": json.dumps({"text": '"positive", ' * 600})[:-2],
    "a log": "".join(f"12:{n // 60:02}:{n % 60:02} INFO connection pool is healthy\n" for n in range(500)),
    "a log within one second": "2026-03-01 12:00:00,000 INFO heartbeat ok\n" * 500,
    "a log in a block": "```\n" + "retrying the connection\n" * 500,
    "zeros": "0, " * 5000,
    "bytes": "0x00, " * 5000,
    "nulls": "null, " * 5000,
    "dashes": "-" * 10_000,
    "base64 of zeros": "A" * 10_000,
    "blank lines": "\n" * 10_000,
    "a refrain": "".join(f"This is verse {n}.\n" + "Row, row, row your boat.\n" * 4 for n in range(100)),
    "a line written a hundred times": "I will not talk in class.\n" * 100,
}


@pytest.mark.parametrize("batch", [2, 997])
def test_which_texts_are_loops(batch):
    assert [name for name, text in (LOOPS | HEALTHY).items() if found(text, batch)] == list(LOOPS)
