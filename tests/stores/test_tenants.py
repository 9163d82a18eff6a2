"""Tenants' caps, on the provider's bill."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from loopbound import Budget, Cap, Price, open_store
from loopbound.testing import Provider, Reply
from tests.stores.agents import MODEL, asker, budget, forever
from tests.stores.kit import balance, durable, in_processes, only_memory

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*multi-threaded.*:DeprecationWarning", "ignore:On the memory store"
)


def whole_reply(cents, delay=0):
    return Reply("Done.", output_tokens=cents * 10, delay=delay)


@durable
def test_eight_processes_of_four_threads_race_for_one_dollar(url, store, model):
    model.script = lambda request: Reply("More.", output_tokens=40 + request.number % 60 * 2, delay=0.01)
    capped = budget(url, tenant_usd=1, model_calls=None)

    def work(_):
        ask = asker(model)
        with ThreadPoolExecutor(4) as threads:
            outcomes = threads.map(lambda _: capped.run(forever(ask, 20), tenant="acme"), range(4))
            return {outcome.stop.bound for outcome in outcomes}

    assert in_processes(8, work) == [{"tenant_usd"}] * 8
    assert Decimal("0.8") <= model.bill.usd <= 1
    [acme] = store.tenants()
    assert (acme.spent.usd, acme.spent.model_calls, acme.held.usd) == (model.bill.usd, model.bill.calls, 0)
    assert sum(run.usage.usd for run in store.runs()) == model.bill.usd


@contextmanager
def fixed_price(url, cents, **fields):
    """A provider and a budget whose calls cost only input, so that no lower output cap makes one cheaper."""
    rates, tokens = {"input": 1000, "output": 0}, cents * 10
    with Provider(Reply("Done.", input_tokens=tokens), prices={MODEL: rates}) as provider:
        prices = {MODEL: Price(**rates)}
        yield (
            provider,
            Budget(store=url, prices=prices, token_counter=lambda _: tokens, repeats=None, **fields),
        )


@durable
def test_twenty_processes_want_thirty_cents_each_of_a_dollar(url, store):
    with fixed_price(url, 30, tenant_usd=1) as (provider, capped):
        ask = asker(provider)
        statuses = in_processes(20, lambda _: capped.run(ask, tenant="acme").status)
    assert statuses.count("complete") == provider.bill.calls == 3
    assert provider.bill.usd == store.tenants()[0].spent.usd == Decimal("0.9")


def test_the_users_cap_stops_a_run_that_the_teams_would_allow(url, store):
    with fixed_price(url, 40) as (provider, plain):
        outcome = plain.run(forever(asker(provider)), caps=[Cap("team", usd=100), Cap("user", usd=1)])
    assert (provider.bill.calls, outcome.stop.bound) == (2, "caps")
    assert '"user"' in outcome.stop.detail
    assert balance(store, "team") == (0.8, 0)


def test_an_unseen_tenant_gets_the_default_cap_and_another_gets_its_own(url, store):
    store.set_cap("big", 2)
    with fixed_price(url, 40, tenant_usd=1) as (provider, capped):
        ask = asker(provider)
        for tenant, admitted in [("new", 2), ("big", 5)]:
            provider.reset()
            for _ in range(10):
                capped.run(ask, tenant=tenant)
            assert provider.bill.calls == admitted


def test_a_cap_lowered_in_mid_run_takes_effect_at_the_next_call(url, store, model):
    ask = asker(model)
    agent = forever(lambda: (ask(10), store.set_cap("acme", "0.30")))
    assert budget(url, tenant_usd=100).run(agent, tenant="acme").stop.bound == "tenant_usd"
    assert model.bill.usd == Decimal("0.3")


def test_a_cap_of_zero_admits_nothing_and_none_admits(url, model):
    assert budget(url, tenant_usd=0).run(asker(model), tenant="acme").stop.bound == "tenant_usd"
    assert model.bill.calls == 0
    assert budget(url, tenant_usd=None).run(asker(model), tenant="acme").status == "complete"


def test_large_holds_for_small_calls_wait_their_turn_and_all_finish(url, store, model):
    seen = []

    def script(request):
        seen.append(sum(balance(store)))
        return whole_reply(5, delay=0.05)

    model.script, capped, ask = script, budget(url, tenant_usd=25, usd=None), asker(model)
    with ThreadPoolExecutor(20) as threads:
        outcomes = list(threads.map(lambda _: capped.run(lambda: ask(500), tenant="acme"), range(20)))
    assert {outcome.status for outcome in outcomes} == {"complete"}
    assert (model.bill.usd, balance(store)) == (1, (1, 0))
    assert max(seen) <= 25


def test_two_tenants_share_an_agent_and_its_threads(url, store, model):
    ask, together = asker(model), threading.Barrier(8)

    def agent(calls):
        with ThreadPoolExecutor(calls) as threads:
            list(threads.map(lambda _: (together.wait(30), ask()), range(calls)))

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda name, n: budget(url).run(lambda: agent(n), tenant=name), "AB", (3, 5)))
    assert (balance(store, "A"), balance(store, "B")) == ((0.03, 0), (0.05, 0))


def test_a_tenant_exhausted_before_midnight_is_admitted_after_it(clock, url, store, model):
    daily, ask = budget(url, tenant_usd="0.10", tenant_period="day"), asker(model)
    statuses = []
    for moment in [(1, 23, 59, 0), (1, 23, 59, 1), (1, 23, 59, 50), (2, 0, 0, 0)]:
        clock.set(datetime(2031, 3, *moment, 1000, tzinfo=UTC))
        statuses.append(daily.run(lambda: ask(10), tenant="acme").status)
    assert statuses == ["complete", "incomplete", "incomplete", "complete"]
    assert [(t.period, float(t.spent.usd)) for t in store.tenants(past=True)] == [
        ("2031-03-01", 0.1),
        ("2031-03-02", 0.1),
    ]


def test_any_text_is_stored_as_text_or_refused_by_name(url, store, model):
    text, ask = '\'); DROP TABLE loopbound_runs; -- "🦀"', asker(model)
    budget(url, tenant_usd=1).run(ask, tenant=text, run_id=text, task=text)
    [run] = store.runs(tenant=text)
    assert (run.run_id, run.task, run.usage.usd) == (text, text, model.bill.usd)
    for field in ("tenant", "run_id"):
        for bad in ("a\0b", "\ud800", "x" * 501):
            with pytest.raises(ValueError, match=field):
                budget(url).run(ask, **{field: bad})
    assert budget(url).run(ask, task="a\0b\ud800").status == "complete"


def test_a_database_that_was_made_with_no_locale_takes_any_text_too(postgres, model):
    postgres.sql("CREATE DATABASE plain ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0")
    url, text = postgres.url("plain"), "café 🦀"
    assert budget(url).run(asker(model), tenant=text, run_id=text).status == "complete"
    assert open_store(url).steps(text)[0].usage.usd == open_store(url).tenants(text)[0].spent.usd > 0


@only_memory
def test_a_tenant_cap_needs_a_tenant_and_warns_on_the_memory_store(url, model):
    with pytest.raises(ValueError, match="tenant"):
        budget(url, tenant_usd=1).run(asker(model))
    [warning] = budget(url, tenant_usd=1).run(asker(model), tenant="acme").warnings
    assert "memory" in warning
