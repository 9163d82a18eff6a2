"""A run that waits for room and for a person, as `watch`, `show` and its page tell it."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest

from loopbound import ToolRule, bounded_tool, open_store
from loopbound.stores.sql import runs
from loopbound.testing import Reply
from tests.cli.browser import ODD, SHOWN, look
from tests.stores.agents import asker, budget, flat_provider, until

FACTS = """{
    bars: all('.lanes i').map(each => [each.className, box(each).left, box(each).right]),
    climbs: all('figure')
        .map(each => [...each.querySelectorAll('path.climb, line.limit')].map(e => box(e).top)),
}"""


@pytest.fixture
def waited(url, monkeypatch):
    """Two calls that do not fit together, then a tool to approve. Each wait lasts until it is seen."""
    monkeypatch.setattr(runs, "RENEW_AFTER", 0)

    def seen(what):
        return until(lambda: [each.waiting for each in open_store().live()] == [[what]])

    def script(request):
        if request.number == 1:
            seen("room")
        return Reply("Done.", output_tokens=100)

    def agent():
        with ThreadPoolExecutor(2) as threads:
            for call in [threads.submit(copy_context().run, ask, 30) for _ in range(2)]:
                call.result()
        bounded_tool(lambda: time.sleep(0.05), name=ODD)()

    with flat_provider(script) as provider:
        ask, tools = asker(provider), {"*": ToolRule(approve=True)}
        asking = budget(url, usd="0.4", name=ODD, tools=tools, approver=lambda _: seen("a person"))
        return asking.run(agent, run_id="job")


def test_the_waits_are_seen_live_and_drawn_afterwards(cli, waited, tmp_path):
    assert waited.status == "complete"
    first, second, tool = cli.json("show", "job")["steps"]
    assert first["waited_for_room"] == second["waited_for_person"] == tool["waited_for_room"] == 0
    assert second["waited_for_room"] > 0 < tool["waited_for_person"]
    assert "s for room" in (text := cli("show", "job").out) and "s for a person" in text

    assert cli("show", "job", "--html", "run.html").status == 0

    page = look(tmp_path / "run.html", 360, FACTS)
    assert (page["title"], page["fetched"], page["overflow"]) == ("loopbound run", 0, 0)
    assert SHOWN in page["texts"] and not {"img", "script"} & {*page["elements"]}
    room, person = (next(bar for bar in page["bars"] if bar[0] == kind) for kind in ("room", "person"))
    *_, later = sorted(bar for bar in page["bars"] if bar[0] == "fine")
    assert later[1] == pytest.approx(room[2], abs=2) and page["bars"][-1][1] == pytest.approx(
        person[2], abs=2
    )
    spent, limit = page["climbs"][0]
    assert spent > limit + 10  # half of the limit was used, and the page's y axis points down
    assert "not a web page" in cli.refuses("show", "job", "--html", "store.db")


def test_show_gives_the_runs_warnings(cli, work, tmp_path):
    outcome = work(3, model_calls=1, on_limit="warn", run_id="shadow")
    assert outcome.warnings and cli.json("show", "shadow")["run"]["warnings"] == list(outcome.warnings)
    assert f"warning  {outcome.warnings[0]}" in cli("show", "shadow").out
