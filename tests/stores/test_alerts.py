"""What a service learns of its shared caps: alerts, what remains, and when they renew."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pydantic import ValidationError

from loopbound import Budget, Cap, Outcome, ToolRule, bounded_tool
from loopbound.testing import Reply
from tests.stores.agents import asker, budget, forever, worker


def into(alerts):
    return lambda event: (
        event.kind == "nearly_used" and alerts.append((event.subject, event.key, event.threshold))
    )


def test_each_threshold_is_told_once_a_period_by_the_very_call_that_reaches_it(url, model, clock):
    alerts, ask = [], asker(model)
    plan = budget(url, tenant_usd="0.10", tenant_period="day", alert_at=[0.9, 0.5], on_event=into(alerts))
    for _ in range(2):
        counts = []
        for _ in range(11):
            plan.run(ask, tenant="acme")
            counts.append(len(alerts))
        assert counts == [0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2]
        assert alerts == [("tenant_usd", "acme", 0.5), ("tenant_usd", "acme", 0.9)]
        alerts.clear()
        clock.advance(86_400)


@pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)
def test_calls_of_several_processes_that_reach_it_only_together_raise_one_alert(url, model):
    model.script = lambda request: Reply("Done.", output_tokens=request.cap, delay=0.3)

    def work():
        alerts, ask = [], asker(model)
        plan, caps = budget(url, on_event=into(alerts)), [Cap("org", usd="0.15", period=None)]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: plan.run(ask, caps=caps), range(4)))
        return alerts

    with ExitStack() as stack:
        workers = [stack.enter_context(worker(work)) for _ in range(3)]
        assert [alert for each in workers for alert in each.result()] == [("caps", "org", 0.8)]
    assert model.bill.usd == Decimal("0.12")


def test_a_limit_that_an_operator_raised_has_its_own_alerts(url, model, store):
    alerts, ask = [], asker(model)
    plan = budget(url, tenant_usd="0.05", on_event=into(alerts))
    plan.run(forever(ask), tenant="acme")
    store.set_cap("acme", usd="0.10")
    plan.run(forever(ask), tenant="acme")
    assert alerts == [("tenant_usd", "acme", 0.8)] * 2


def test_the_thresholds_also_serve_a_runs_own_bounds():
    alerts, tool = [], bounded_tool(lambda: time.sleep(0.4), "search", is_error=lambda _: False)
    rules = {"search": ToolRule(calls=2)}
    plan = Budget(tool_calls=4, seconds=100, tools=rules, alert_at=[0.001, 0.5, 1], on_event=into(alerts))
    plan.run(lambda: (tool(), tool()))
    told = {(bound, threshold) for bound, _, threshold in alerts}
    assert len(told) == len(alerts)
    assert told == {("seconds", 0.001), ("tools", 1)} | {
        (b, t) for b in ("tools", "tool_calls") for t in (0.001, 0.5)
    }


@pytest.mark.parametrize("wrong", [[80], [0], [True], [float("nan")], 0.8])
def test_a_threshold_is_a_part_of_one(wrong):
    with pytest.raises(ValidationError, match="alert_at"):
        Budget(alert_at=wrong)


def test_thresholds_can_come_from_a_file(tmp_path):
    (tmp_path / "budget.toml").write_text("alert_at = [0.5, 0.9]")
    assert Budget.from_file(tmp_path / "budget.toml").alert_at == (0.5, 0.9)


def test_remaining_is_the_least_that_the_run_and_its_caps_allow(url, model, store):
    plan, ask = budget(url, tenant_usd="0.20"), asker(model)
    options = {"tenant": "acme", "caps": [Cap("ann", usd="0.10", model_calls=7)]}
    plan.run(lambda: ask(3), **options)
    with plan.start(**options) as run, Budget().start() as inner:
        assert (run.remaining.usd, run.remaining.model_calls) == (Decimal("0.07"), 6)
        ask(2)
        assert inner.remaining.usd == Decimal("0.05")
        store.set_cap("acme", usd="0.06")
        assert run.remaining.usd == Decimal("0.01")

    async def on_a_loop():
        async with plan.start(**options) as run:
            return run.remaining.usd, (await run.aremaining()).usd

    assert asyncio.run(on_a_loop()) == (Decimal("0.01"),) * 2


def test_remaining_neither_fails_nor_stalls_a_loop_while_the_store_hangs(postgres, model):
    plan = budget(postgres.new_url(), tenant_usd="0.20")
    plan.run(lambda: asker(model)(5), tenant="acme")

    async def main():
        async with plan.start(tenant="acme") as run:
            await run.aremaining()
            with postgres.hung():
                began = time.monotonic()
                return {run.remaining.usd for _ in range(20)}, time.monotonic() - began

    left, seconds = asyncio.run(main())
    assert left == {Decimal("0.15")} and seconds < 2.5


def test_a_stop_says_when_its_cap_renews(url, model, clock, store):
    clock.set(datetime(2031, 3, 20, 12, tzinfo=UTC))
    cap = Cap("ann", model_calls=1, first_day=15, timezone="Europe/Paris")
    outcome = budget(url).run(forever(asker(model)), caps=[cap])
    assert outcome.stop.resets_at == datetime(2031, 4, 14, 22, tzinfo=UTC)
    assert store.run(outcome.run_id).stop.resets_at == outcome.stop.resets_at
    assert Outcome.model_validate_json(outcome.model_dump_json()).stop == outcome.stop
    message = outcome.user_message()
    assert "a usage limit was reached" in message and "15 April 2031, 00:00 CEST" in message
    assert "ann" not in message


@pytest.mark.parametrize("cap", [Cap("ann", model_calls=1, period=None), Cap("bob", model_calls=0)])
def test_no_time_is_promised_where_waiting_would_not_help(model, cap):
    with pytest.warns(UserWarning, match="memory store"):
        outcome = budget(None).run(forever(asker(model)), caps=[cap])
    assert outcome.stop.resets_at is None and "try again" not in outcome.user_message()
