"""A generous budget changes nothing. A part's tests import this and supply the fixture `driver`.

Each seed makes a healthy program, which runs with no loopbound, and then under three times what that took.
`TWIN_SEEDS=100-199` runs other seeds than the first few, and `TWIN_SEEDS=137` runs one.
"""

import os
import ssl

import pytest

import loopbound
from loopbound import Budget
from tests.twin.compare import differences
from tests.twin.plan import make_plan
from tests.twin.program import Program
from tests.twin.provider import TwinProvider
from tests.twin.world import own_server

FIRST, _, LAST = os.environ.get("TWIN_SEEDS", "0-3").partition("-")
LEAST_SECONDS = 45
"""The README's figure. Three times a run of milliseconds would test the machine's load."""


def three_times(needs, seconds, outcomes):
    def note(event):
        if event.kind == "run_ended" and not event.parent_id:
            outcomes[event.run_id] = event.outcome  # a run that pauses ends twice

    return Budget(
        model_calls=3 * needs.calls,
        tokens=3 * needs.tokens,
        seconds=max(3 * seconds, LEAST_SECONDS),
        usd=3 * needs.usd,
        on_event=note,
    )


@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_a_generous_budget_changes_nothing(driver, seed, monkeypatch):
    unused = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading certificates would take most of the time
    monkeypatch.setattr(ssl, "create_default_context", lambda *_, **__: unused)
    plan = make_plan(f"{type(driver).__name__} {seed}", driver.apis)
    with TwinProvider() as provider, own_server() as server:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        loopbound.unpatch()
        alone = Program(plan, driver, provider, server).run()
        assert alone.bill.calls, alone.results
        outcomes = {}
        budget = three_times(
            provider.needs(alone.model, driver.streams_left(alone.model)), alone.seconds, outcomes
        )
        bounded = Program(plan, driver, provider, server, budget).run()
        bounded.outcomes = list(outcomes.values())
    if found := differences(alone, bounded, driver):
        pytest.fail("\n".join([*found, f"{plan}", f"alone: {alone.bill}"]), pytrace=False)
