"""Values that change by themselves hide no loop, and a rising count is still news."""

from datetime import UTC, datetime, timedelta
from uuid import UUID

import pytest

from loopbound import Budget, bounded_tool
from loopbound.testing import Reply, ToolCall
from tests.loops.agents import Tool, chat, play


def uuid(n):
    return UUID(int=0xABCDEF12345 * (n + 1) << 70)


def at(n):
    return datetime(2026, 3, 1, tzinfo=UTC) + timedelta(seconds=1.5 * n + 0.25)


LOOPS = {
    "pytest's time": lambda n: f"1 failed, 11 passed in 0.{41 + n}s",
    "after a long log": lambda n: "test_cart.py F\n" * 5000 + f"5000 failed in {n**3}.5s",
    "milliseconds": lambda n: f"No match ({90 + 7 * n} ms)",
    "a shell's time": lambda n: f"make: nothing to do\nreal\t0m{n}.120s",
    "a timestamp": lambda n: f"{at(n).isoformat()} the job is stuck",
    "a UUID": lambda n: f"Batch {uuid(n)} ended: 0 of 1 steps done.",
    "a request id in text": lambda n: f"Nothing found. Request ID: 7F3A{n}B",
    "a retry's number": lambda n: f"Attempt {n}: still locked",
    "fields": lambda n: {"hits": [], "took": n, "meta": {"requestId": "xy" * n, "duration_ms": n / 7}},
    "fields in JSON text": lambda n: f'{{"hits": [], "elapsed": {n}.5, "job": "{uuid(n)}"}}',
    "fields in a repr": lambda n: repr({"hits": [], "latency_ms": n}),
    "a text block": lambda n: [{"type": "text", "text": f'{{"ok": false, "timestamp": {1700000000 + n}}}'}],
    "objects": lambda n: {"state": "stuck", "at": at(n), "id": uuid(n)},
}
HEALTHY = {
    "a rising count": lambda n: f"migrated {n * 50} of 1500 rows in 0.{100 + n}s",
    "a count of steps": lambda n: f"step {n} of 12 done, {n} samples",
    "a rising field": lambda n: {"rows": n, "took": n},
    "a clock": lambda n: at(n).isoformat(),
    "a maker of ids": lambda n: str(uuid(n)),
    "pages of ids": lambda n: {"ids": [str(uuid(10 * n + i)) for i in range(10)]},
    "a new day": lambda n: f"The next free day is 2026-03-{n + 1:02}.",
    "an order's id": lambda n: {"order_id": n},
}


def runs_of_twelve(result):
    ran = []
    tool = bounded_tool(lambda: ran.append(1) or result(len(ran)), name="tool")
    Budget().run(lambda: [tool() for _ in range(12)])
    return len(ran)


def test_which_changes_are_news():
    runs = {name: runs_of_twelve(result) for name, result in (LOOPS | HEALTHY).items()}
    assert runs == dict.fromkeys(LOOPS, 3) | dict.fromkeys(HEALTHY, 12)


@pytest.mark.parametrize("wrapped", [True, False], ids=["wrapped", "unwrapped"])
def test_renaming_testing_and_reverting_for_ever_is_a_loop(provider, wrapped):
    cycle = ["sed -i s/total/amount/ cart.py", "pytest -q", "git checkout cart.py", "pytest -q"]
    provider.script = [Reply(calls=[ToolCall("search", {"query": command})]) for command in cycle * 10]
    tool = Tool(lambda n: "" if n % 2 else LOOPS["pytest's time"](n), wrapped=wrapped)
    outcome = Budget(model_calls=40).run(lambda: chat(tool.offer))
    assert (outcome.stop.bound, provider.bill.calls) == ("repeats", 8)


def test_an_id_in_the_arguments_still_makes_a_new_call():
    _, ran = play([[("delete", {"id": str(uuid(n))}, f"Deleted {uuid(n)}.")] for n in range(12)])
    assert len(ran) == 12
