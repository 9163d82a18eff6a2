"""Tool rules in a hand-written loop."""

import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from loopbound import Breaker, Budget, Decision, ToolRule, bounded_tool, open_store
from loopbound.testing import finishes, never_finishes
from tests.core.agents import HI, forever, tool_loop


def counting(result=lambda query: query):
    def tool(query):
        tool.runs.append(query)
        return result(query)

    tool.runs = []
    return tool


@pytest.mark.parametrize(
    ("fields", "bound"),
    [
        ({"tool_calls": 6}, "tool_calls"),
        ({"tools": {"search": ToolRule(calls=6)}}, "tools"),
        ({"tools": {"*": ToolRule(calls=6), "search": ToolRule(inline=True)}}, "tools"),
        ({"tools": {"*": ToolRule(calls=1), "search": ToolRule(calls=6)}}, "tools"),
    ],
)
def test_a_cap_is_exact_and_all_two_hundred_ids_are_answered(provider, fields, bound):
    provider.script = never_finishes(calls=200)
    tool, messages = counting(), list(HI)
    outcome = Budget(**fields).run(tool_loop(tool, messages))
    assert (len(tool.runs), outcome.stop.bound, provider.bill.calls) == (6, bound, 1)
    assert sum(message["role"] == "tool" for message in messages) == 200


def test_a_cap_is_exact_across_threads_and_the_default_is_for_each_tool():
    first, second = counting(), counting()

    def both():
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(bounded_tool(first, "first"), range(5)))
            list(pool.map(bounded_tool(second, "second"), range(100)))

    outcome = Budget(tools={"*": ToolRule(calls=5)}).run(both)
    assert (len(first.runs), len(second.runs), outcome.tools) == (5, 5, {"first": 5, "second": 5})


def test_a_price_is_held_before_the_tool_runs():
    tool = counting()
    bounded = bounded_tool(tool)
    outcome = Budget(usd=1, tools={"tool": ToolRule(usd=0.3)}).run(forever(lambda: bounded(len(tool.runs))))
    assert (len(tool.runs), outcome.usage.usd, outcome.stop.bound) == (3, Decimal("0.9"), "usd")


def test_a_tools_exception_is_recorded_and_passes_through():
    with pytest.raises(ZeroDivisionError), Budget().start() as run:
        bounded_tool(lambda: 1 / 0, "divide")()
    assert [step.error for step in open_store().steps(run.run_id)] == ["ZeroDivisionError"]


@pytest.mark.parametrize("record", [False, True])
def test_arguments_are_stored_only_when_asked_for(record):
    outcome = Budget(record_arguments=record).run(lambda: bounded_tool(counting())("my secret"))
    assert ("my secret" in repr(open_store().steps(outcome.run_id))) == record


@pytest.mark.parametrize(
    ("result", "options", "is_error"),
    [
        ({"error": "down"}, {}, True),
        ('{"error": "down"}', {}, True),
        ({"is_error": True, "content": "down"}, {}, True),
        ({"error": None, "rows": []}, {}, False),
        ({"error": 0.03}, {}, False),
        ("FAILED", {}, False),
        ("FAILED", {"is_error": lambda result: result == "FAILED"}, True),
    ],
)
def test_an_error_that_is_returned_counts_and_can_be_marked_for_the_model(
    provider, result, options, is_error
):
    provider.script = finishes(after=1)
    outcome = Budget().run(tool_loop(lambda query: result, mark_errors=True, **options))
    assert any(step.error for step in open_store().steps(outcome.run_id)) == is_error
    assert ('"is_error": true' in provider.requests[-1].tool_results[0]) == is_error


class Backend:
    def __init__(self, cooldown, **fields):
        self.up, self.calls, self.gate = False, 0, threading.Event()
        self.gate.set()
        rule = ToolRule(breaker=Breaker(failures=2, cooldown=cooldown, name=uuid.uuid4().hex))
        self.budget = Budget(tools={"*": rule}, **fields)

    def serve(self):
        self.calls += 1
        self.gate.wait(10)
        return "ok" if self.up else {"error": "down"}

    def call(self, name="read"):
        results = []
        outcome = self.budget.run(lambda: results.append(bounded_tool(self.serve, name)()))
        return outcome, results[0]


def test_a_breaker_opens_for_every_tool_on_its_backend():
    backend = Backend(cooldown=600)
    backend.call("read"), backend.call("write")
    outcome, result = backend.call("delete")
    assert (backend.calls, outcome.stop.bound, result["error"]) == (2, "breaker", "tool unavailable")


def test_a_success_resets_the_count():
    backend = Backend(cooldown=600)
    for backend.up in (False, True, False, True):
        assert backend.call()[0].status == "complete"


def test_after_the_cooldown_exactly_one_probe_goes_through():
    backend = Backend(cooldown=0)
    backend.call(), backend.call()
    backend.up = True
    backend.gate.clear()
    with ThreadPoolExecutor(1) as pool:
        probe = pool.submit(backend.call)
        while backend.calls < 3:
            time.sleep(0.01)
        assert [backend.call()[0].stop.bound for _ in range(3)] == ["breaker"] * 3
        backend.gate.set()
    assert (probe.result()[1], backend.call()[1], backend.calls) == ("ok", "ok", 4)


@pytest.mark.parametrize(("on_limit", "calls"), [({"breaker": "warn"}, 2), ("warn", 3)])
def test_warn_for_the_breaker_goes_on_without_the_tool_and_shadow_mode_with_it(on_limit, calls):
    backend = Backend(cooldown=600, on_limit=on_limit)
    statuses = [backend.call()[0].status for _ in range(3)]
    assert (statuses, backend.calls) == (["complete"] * 3, calls)


@pytest.mark.parametrize("on_limit", ["stop", "warn"])
def test_each_call_needs_its_own_approval_even_in_shadow_mode(provider, on_limit):
    provider.script = never_finishes()
    tool, asked = counting(), []

    def approver(request):
        asked.append(request.arguments["query"])
        return len(asked) < 3

    outcome = Budget(tools={"*": ToolRule(approve=True)}, approver=approver, on_limit=on_limit).run(
        tool_loop(tool)
    )
    assert (tool.runs, outcome.stop.bound, outcome.usage.tool_calls) == (asked[:2], "approval", 2)


@pytest.mark.parametrize(("decision", "runs"), [(True, ["a"]), (Decision.redirect("No."), []), (False, [])])
def test_a_paused_approval_is_answered_for_that_very_call(decision, runs):
    tool, budget = counting(), Budget(tools={"*": ToolRule(approve=True)})
    paused = budget.run(lambda: bounded_tool(tool)("a"))
    stored = next(request for request in open_store().approvals() if request.run_id == paused.run_id)
    assert (paused.request.arguments, stored.arguments) == ({"query": "a"}, None)
    last = budget.run(
        lambda: [bounded_tool(tool)(query) for query in "ab"], run_id=paused.run_id, decision=decision
    )
    assert (tool.runs, last.status) == (runs, "incomplete" if decision is False else "paused")


def test_a_tools_name_stays_text_in_the_log_and_the_summary(caplog):
    outcome = Budget(tools={"*": ToolRule(calls=0)}).run(bounded_tool(int, "x\x1b[2J\r\n"))
    assert all("x\\x1b[2J\\r\\n" in text for text in (caplog.messages[0], outcome.summary()))
