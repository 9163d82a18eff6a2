"""`reserve_usd`: near a tenant's cap, the runs that start also finish."""

import asyncio
import contextlib
import contextvars
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import httpx
import pytest

from loopbound import Cap, current_run
from loopbound.asgi import BudgetMiddleware
from loopbound.stores.sql.holds import LEASE
from loopbound.testing import Reply
from tests.stores.agents import asker, budget, elsewhere, forever, until, worker
from tests.stores.kit import balance, durable, in_processes, only_sqlite

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*multi-threaded.*:DeprecationWarning", "ignore:On the memory store"
)


def meanwhile(capped, work=int, **options):
    """A run of another request, while this one is open."""
    with ThreadPoolExecutor(1) as threads:
        return threads.submit(contextvars.Context().run, capped.run, work, tenant="acme", **options).result()


@durable
@pytest.mark.parametrize(("reserve", "finished"), [("0.30", 3), (None, 0)])
def test_of_six_agents_near_a_cap_those_that_start_finish(url, store, model, reserve, finished):
    capped = budget(url, tenant_usd=1, reserve_usd=reserve)
    in_step = multiprocessing.get_context("fork").Barrier(finished or 6)

    def work(_):
        ask = asker(model)

        def agent():
            for step in range(6):
                if step < 4:  # so that none is far ahead
                    in_step.wait(60)
                with contextlib.suppress(Exception) if step < 3 else contextlib.nullcontext():
                    ask(5)

        outcome = capped.run(agent, tenant="acme")
        return outcome.status, outcome.usage.model_calls

    endings = in_processes(6, work)
    assert endings.count(("complete", 6)) == finished and model.bill.usd <= 1
    assert not reserve or (endings.count(("incomplete", 0)), balance(store)) == (3, (0.9, 0))


def test_others_cannot_spend_it_and_what_is_left_goes_back(url, store, model):
    ask, plain = asker(model), budget(url, tenant_usd=1)

    def agent():
        ask(10)
        other = meanwhile(plain, forever(ask, 10))
        assert other.usage.usd == Decimal("0.6") and "set aside $0.30" in other.stop.detail
        assert current_run().remaining.usd == Decimal("0.3")
        ask(10)

    assert budget(url, tenant_usd=1, reserve_usd="0.40").run(agent, tenant="acme").status == "complete"
    assert plain.run(forever(ask, 10), tenant="acme").usage.usd == Decimal("0.2")
    assert (model.bill.usd, balance(store)) == (1, (1, 0))


def test_it_is_no_ceiling_and_a_run_that_cannot_have_it_does_not_start(url, model):
    ask, reserving, started = asker(model), budget(url, reserve_usd="0.30"), []
    caps = [Cap("team", usd=100), Cap("user", usd=1)]
    assert reserving.run(lambda: [ask(40), ask(40)], caps=caps).status == "complete"
    stop = reserving.run(lambda: started.append(ask()), caps=caps).stop
    assert (stop.bound, started, model.bill.calls) == ("caps", [], 2)
    assert '"user" has used $0.80 of $1.00' in stop.detail and "$0.30 cannot be set aside" in stop.detail
    assert reserving.model_copy(update={"usd": "0.2"}).run(ask, caps=caps).status == "complete"


@only_sqlite
def test_it_waits_for_a_large_hold_that_will_mostly_come_back(url, model):
    model.script = Reply("Done.", output_tokens=10, delay=0.5)
    with ThreadPoolExecutor(1) as threads:
        threads.submit(budget(url, tenant_usd=1).run, lambda: asker(model)(90), tenant="acme")
        until(lambda: model.requests)
        assert budget(url, tenant_usd=1, reserve_usd="0.5").run(int, tenant="acme").status == "complete"


def test_a_pause_gives_it_back_and_a_resumed_run_needs_only_the_rest(url, model):
    ask = asker(model)
    asking = budget(url, tenant_usd=1, reserve_usd="0.5", model_calls=1, on_limit={"model_calls": "escalate"})
    assert asking.run(forever(ask, 30), tenant="acme", run_id="job").status == "paused"
    assert budget(url, tenant_usd=1).run(lambda: ask(50), tenant="acme").usage.usd == Decimal("0.5")
    assert asking.run(lambda: ask(20), tenant="acme", run_id="job", decision=True).status == "complete"


def test_a_run_inside_one_with_enough_set_aside_shares_that(url, model):
    reserving = budget(url, tenant_usd=1, reserve_usd="0.6")
    assert reserving.run(lambda: reserving.run(asker(model)), tenant="acme").value.status == "complete"


@durable
def test_a_killed_run_is_charged_its_call_in_flight_and_gives_back_the_rest(url, clock, store, model):
    model.script = Reply("Late.", delay=60)
    reserving = budget(url, tenant_usd=1, reserve_usd="0.8")
    with worker(lambda: reserving.run(lambda: asker(model)(10), tenant="acme")):
        until(lambda: model.requests)
    assert elsewhere(lambda: reserving.run(int, tenant="acme").stop.bound) == "tenant_usd"
    clock.advance(LEASE + 1)
    assert (reserving.run(int, tenant="acme").status, balance(store)) == ("complete", (0.1, 0))


@only_sqlite
def test_a_request_to_a_service_sets_it_aside_at_its_first_call(url, model):
    async def app(scope, receive, send):
        if scope["path"] == "/chat":
            await asyncio.to_thread(asker(model))
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": b""})

    async def get(reserve, path):
        service = BudgetMiddleware(
            app, budget(url, tenant_usd=1, reserve_usd=reserve), tenant=lambda _: "acme"
        )
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(service), base_url="http://localhost"
        ) as client:
            return (await client.get(path)).status_code

    assert [asyncio.run(get(*each)) for each in [(2, "/health"), (2, "/chat"), (1, "/chat")]] == [
        200,
        429,
        200,
    ]
    assert model.bill.calls == 1
