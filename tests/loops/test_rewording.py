"""One message in ever new arrangements, and different rows made of the same few words."""

import itertools
import random

import pytest

from loopbound import Budget
from loopbound.testing import Reply, ToolCall
from tests.loops.agents import Tool, chat, play

CLAUSES = ["the customer wants a refund", "please take over", "the order is late", "she is upset"]
WORDS = " ".join(CLAUSES).split()


def reworded(n):
    clauses = list(itertools.permutations(CLAUSES))[n % 24]
    return ", ".join(clauses[: 4 - (n > 0) * (n % 2)]).capitalize() + "!" * (n % 3)


def saying(messages):
    return [*(Reply(calls=[ToolCall("search", {"query": text})]) for text in messages), "Done."]


@pytest.mark.parametrize(
    "message", [reworded, lambda n: " ".join(random.Random(n).sample(WORDS, len(WORDS) - n % 5))]
)
@pytest.mark.parametrize("wrapped", [True, False], ids=["wrapped", "unwrapped"])
def test_one_message_reworded_with_the_same_answer_is_a_loop(provider, message, wrapped):
    provider.script = saying(map(message, range(60)))
    outcome = Budget(model_calls=100).run(lambda: chat(Tool(lambda n: "Sent.", wrapped=wrapped).offer))
    assert (provider.bill.calls, outcome.stop.bound) == (4, "repeats")


def in_other_words(n):
    pick = random.Random(n).choice
    opening = pick(["Let me", "I need to", "Now I will", "I should", "Okay, time to"])
    verb, thing, when = map(pick, (["check", "review"], ["test", "spec"], ["again", "once more"]))
    return f"{opening} {verb} the failing {thing} {when}."


@pytest.mark.parametrize("between", [[], [[("test", {}, "1 failed")]]], ids=["alone", "between tests"])
def test_a_note_in_other_words_that_always_gets_one_answer_is_a_loop(between):
    outcome, ran = play(
        [t for n in range(80) for t in ([("note", {"text": in_other_words(n)}, "Noted.")], *between)]
    )
    assert outcome.stop.bound == "repeats"
    assert ran.count("note") <= 12


def test_rewording_that_gets_new_answers_is_progress(provider):
    provider.script = saying(map(reworded, range(24)))
    assert Budget(model_calls=100).run(lambda: chat(Tool(lambda n: f"hit {n}").offer)).value == "Done."


def test_one_reply_reworded_is_a_loop():
    outcome, _ = play([reworded(n) for n in range(24)])
    assert (outcome.stop.bound, outcome.usage.model_calls) == ("repeats", 4)


PEOPLE, CITIES = ["Ann", "Bo", "Cy Young", "Di"], ["Oslo", "New York", "Rome", "Lima", "Bern"]
TRIPS = list(itertools.product(PEOPLE, ["flies", "drives", "sails"], CITIES))
ROWS = {
    "numbered": [{"text": f"this is row {n} of the table"} for n in range(60)],
    "one text for many ids": [{"id": n, "text": "the order is late"} for n in range(60)],
    "a grid": [{"text": f"mark row {n // 8} and column {n % 8}"} for n in range(60)],
    "fields from short lists": [{"who": who, "how": how, "to": to} for who, how, to in TRIPS],
    "a sentence filled in": [{"text": f"{who} {how} to {to} this week"} for who, how, to in TRIPS],
    "every route": [{"text": f"add a flight from {a} to {b}"} for a, b in itertools.permutations(CITIES, 2)],
    "names in any order": [
        {"text": f"book {who} for {to}"}
        for who, to in random.Random(1).sample([*itertools.product(PEOPLE, CITIES)], 20)
    ],
    "variants": [
        {"text": f"list the {size} shirt in {colour} for sale"}
        for size, colour in itertools.product(
            ["small", "medium", "large"], ["red", "sky blue", "green", "tan"]
        )
    ],
    "a shopping list": [
        {"text": f"add {item} to the list"} for item in ("eggs", "oat milk", "tea", "rye", "jam")
    ],
    "code": [{"text": f"x = a {one} b {two} c"} for one, two in itertools.product("+*/%&|^<", repeat=2)],
}


@pytest.mark.parametrize("rows", ROWS.values(), ids=ROWS)
def test_different_rows_that_each_answer_ok_are_no_loop(rows):
    outcome, ran = play([[("save", row, "ok")] for row in rows])
    assert (outcome.status, len(ran)) == ("complete", len(rows))
