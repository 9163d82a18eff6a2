"""The rules, on models that are plain functions."""

import itertools
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel, ValidationError

from loopbound import Budget, Repeats, ToolRule, bounded_model, bounded_tool
from tests.loops.agents import play


def call(name, result="ok", **arguments):
    return [(name, arguments, result)]


def under(**settings):
    return Budget(model_calls=200, repeats=Repeats(**settings))


@pytest.mark.parametrize(
    ("reply", "calls", "bound"),
    [
        (lambda n: f"not JSON, attempt {n}", 20, "model_calls"),
        (lambda n: {"tool": "search", "query": "same"}, 3, "repeats"),
        (lambda n: "the same words", 3, "repeats"),
        (lambda n: {"tool": "search", "query": f"query {n}"}, 20, "model_calls"),
    ],
    ids=["never parses", "repeats a call", "repeats its text", "never finishes"],
)
@pytest.mark.parametrize("wrap", [bounded_tool, lambda fn: fn], ids=["wrapped", "unwrapped"])
def test_a_home_made_loop_ends_where_it_should(reply, calls, bound, wrap):
    asked = []

    @bounded_model
    def model():
        asked.append(1)
        return reply(len(asked))

    @wrap
    def search(query):
        return "nothing"

    def agent():
        while True:
            if isinstance(step := model(), dict):
                search(step["query"])

    outcome = Budget(model_calls=20, repeats=Repeats(limit=2)).run(agent)
    assert (len(asked), outcome.stop.bound) == (calls, bound)


@pytest.mark.parametrize(("length", "runs"), [(2, 5), (3, 7), (7, 15), (30, 61)])
def test_a_cycle_is_stopped_in_its_third_round(length, runs):
    outcome, ran = play([call(f"tool{n}") for n in range(length)] * 5)
    assert len(ran) == runs
    assert f"cycle of {length} steps" in outcome.stop.detail
    assert "'tool1'" in outcome.stop.detail


def test_an_edit_that_is_made_and_undone_for_ever_is_a_cycle():
    there = [call("rename", to="b"), call("test", "a is missing")]
    back = [call("rename", to="a"), call("test", "b is missing")]
    outcome, ran = play((there + back) * 10)
    assert (outcome.stop.bound, len(ran)) == ("repeats", 8)


def test_a_whole_batch_asked_for_again_and_again_is_a_loop():
    outcome, ran = play([call("a") + call("a") + call("b")] * 10)
    assert len(ran) == 9
    assert "'a', 'b' were asked for 4 times" in outcome.stop.detail


def test_errors_that_take_turns_are_a_loop():
    outcome, ran = play([call("sql", LookupError(f"no column {'ab'[n % 2]}"), attempt=n) for n in range(30)])
    assert len(ran) == 23
    assert "same error 12 times" in outcome.stop.detail


CHECKS = [call(name) for name in ("lint", "types", "test", "status")]
HEALTHY = {
    "checks rerun after each edit": [turn for n in range(10) for turn in [call("edit", line=n), *CHECKS]],
    "a failing test rerun after each edit": [
        turn for n in range(10) for turn in (call("edit", line=n), call("test", LookupError("1 failed")))
    ],
    "one constant call in each batch": [call("clock") + call("read", file=n) for n in range(10)],
    "a repeat beside a new call": [call("a")] * 3 + [call("a") + call("b")],
    "a batch that all fails alike": [[("get", {"id": n}, LookupError("missing")) for n in range(10)]] * 2,
    "the same answer between pieces of work": [t for n in range(10) for t in (call("save", n=n), "Saved.")],
    "going back to a list after each item": [t for n in range(10) for t in (call("open", n=n), call("back"))],
    "a flaky call that works at the third try": [call("get", LookupError("busy"))] * 2 + [call("get")],
    "many writes that all say ok": [call("write", n=n) for n in range(30)],
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_run_is_left_alone(name):
    assert play([*HEALTHY[name], "Done."])[0].status == "complete"


def test_an_empty_reply_is_a_reply_but_a_picture_is_not_empty():
    def calls(**more):
        usage = {"prompt_tokens": 10, "completion_tokens": 300}
        model = bounded_model(lambda: {"choices": [{"message": {"content": "", **more}}], "usage": usage})
        return Budget().run(lambda: [model() for _ in range(12)]).usage.model_calls

    assert (calls(), calls(images=[{"url": "data:,"}])) == (4, 12)


def test_sleeping_between_polls_is_part_of_the_wait():
    turns = [call("status", "pending"), call("sleep", seconds=5)] * 10
    assert play(turns, Budget(tools={"status": ToolRule(polling=True)}))[0].status == "complete"
    assert play(turns)[0].stop.bound == "repeats"


@pytest.mark.parametrize(("tree", "runs"), [(lambda n: n, 12), (lambda n: "same", 3), (lambda n: n % 2, 3)])
def test_a_new_state_is_progress_and_an_old_one_is_not(tree, runs):
    fixes = []
    turns = [call("fix_next", lambda: fixes.append(1))] * 12
    _, ran = play(turns, under(state=lambda: tree(len(fixes))))
    assert len(ran) == runs


def test_volatile_arguments_are_left_out_at_any_depth():
    turns = [call("get", url="/a", headers=[{"request_id": n}]) for n in range(10)]
    assert len(play(turns, under(volatile=["request_id"]))[1]) == 3
    assert len(play(turns)[1]) == 10


def test_rewording_a_query_is_a_loop_only_when_asked():
    queries = [
        "cheap flights to Oslo",
        "Cheap flights to oslo!",
        "to Oslo, cheap flights",
        "cheap flights Oslo",
    ]
    turns = [call("search", "nothing", query=query) for query in queries]
    assert len(play(turns)[1]) == 4
    assert len(play(turns, under(similarity=0.7))[1]) == 3
    fruitful = [call("search", f"hit {n}", query=query) for n, query in enumerate(queries)]
    assert len(play(fruitful, under(similarity=0.7))[1]) == 4


@pytest.mark.parametrize(
    ("settings", "names", "runs"),
    [
        ({"limit": 1, "window": 2}, "ababba", 4),
        ({"limit": 2, "window": 10}, "abacdefghak", 9),
        ({"limit": 2, "window": 10}, "abacdefghia", 11),
    ],
)
def test_the_plain_rules_ignore_results(settings, names, runs):
    turns = [call(name, f"result {n}") for n, name in enumerate(names)]
    assert len(play(turns, under(ignore_results=True, **settings))[1]) == runs


def test_after_a_go_ahead_the_loop_is_reported_again():
    answers = iter([True, True, False])
    outcome, ran = play([call("a")] * 10, Budget(on_limit="escalate", approver=lambda request: next(answers)))
    assert (outcome.stop.bound, len(ran)) == ("repeats", 5)


def test_a_resumed_run_remembers_its_loop_and_the_store_holds_no_text(tmp_path):
    path = tmp_path / "runs.db"
    budget = Budget(store=f"sqlite:///{path}", model_calls=3, on_limit={"model_calls": "escalate"})
    ran = []
    model = bounded_model(lambda: "private thought")
    search = bounded_tool(lambda query: ran.append(1) or "private result", name="search")

    def agent():
        while model():
            search("private query")

    assert budget.run(agent, run_id="job").status == "paused"
    with closing(sqlite3.connect(path)) as db:
        assert "private" not in "".join(db.iterdump())
    outcome = Budget(store=f"sqlite:///{path}", model_calls=20).run(agent, run_id="job")
    assert (outcome.stop.bound, len(ran)) == ("repeats", 3)


def runs_of_twelve(make):
    """How many of twelve calls run, in a run with no model, when `make` gives each one's argument."""
    ran = []
    tool = bounded_tool(lambda value: ran.append(1), name="tool")
    Budget().run(lambda: [tool(make(n)) for n in range(12)])
    return len(ran)


@dataclass
class Point:
    x: int


class Order(BaseModel):
    total: Decimal


class Terse:
    def __repr__(self):
        return "Terse(...)"


def nested(depth, width=1):
    value = []
    for _ in range(depth):
        value = [value] * width
    return value


def cyclic(n):
    value = [n]
    value.append(value)
    return value


@pytest.mark.parametrize(
    "make",
    [
        lambda n: dict([("a", 1), (2, None)][:: (-1) ** n]),
        lambda n: [Point(1), Order(total=Decimal(1)), date(2020, 1, 1), {1, "a"}, b"\xff"],
        lambda n: "\ud800",
        lambda n: 10**5000,
        lambda n: "x" * 1_000_000,
        lambda n: nested(80, width=2),
    ],
)
def test_equal_arguments_of_any_kind_are_repeats(make):
    assert runs_of_twelve(make) == 3


@pytest.mark.parametrize(
    "make",
    [
        Point,
        cyclic,
        lambda n: Order(total=Decimal(n)),
        lambda n: f"{'x' * 100_000}{n}{'x' * 100_000}",
        lambda n: [1, "1", True, [1], {1}, "True", None, "None", b"1", 1.5, {"1": 1}, {1: 1}][n],
        lambda n: Terse(),
        lambda n: object(),
        lambda n: nested(5000),
        itertools.count,
    ],
)
def test_arguments_that_differ_or_cannot_be_read_are_no_repeats(make):
    assert runs_of_twelve(make) == 12


def test_a_generator_reaches_the_tool_and_the_caller_unread():
    double = bounded_tool(lambda numbers: (2 * n for n in numbers), name="double")
    assert Budget().run(lambda: list(double(n for n in range(3)))).value == [0, 2, 4]


def test_overlapping_calls_with_no_model_are_one_batch():
    together = threading.Barrier(4, timeout=30)
    tool = bounded_tool(lambda: together.wait() * 0, name="tool")
    with Budget().start() as run, ThreadPoolExecutor(4) as pool:
        for future in [pool.submit(tool) for _ in range(8)]:
            future.result()
    assert run.outcome.status == "complete"


def test_settings_survive_json():
    repeats = Repeats(limit=2, notice=True, volatile=["ms"], similarity=0.8, ignore_results=True, window=10)
    assert Repeats.model_validate_json(repeats.model_dump_json()) == repeats


@pytest.mark.parametrize(
    "settings",
    [
        {"limit": 0},
        {"volatile": "ms"},
        {"similarity": 0},
        {"window": 5000},
        {"ignore_results": True, "window": 3},
    ],
)
def test_settings_that_cannot_work_are_refused(settings):
    with pytest.raises(ValidationError):
        Repeats(**settings)
