"""PostgreSQL behind pgbouncer in transaction mode, with fewer server sessions than clients."""

import os
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from tests.stores.agents import asker, budget, forever
from tests.stores.kit import in_processes
from tests.stores.postgres import pgbouncer

SESSION = """SELECT (SELECT array_agg(name || setting ORDER BY name) FROM pg_settings),
    (SELECT count(*) FROM pg_prepared_statements),
    (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory')"""


@pytest.fixture
def url(request, postgres):
    if not pgbouncer():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs pgbouncer")
    with postgres.pooled(sessions=request.param) as url:
        yield url


@pytest.mark.parametrize("url", [1], indirect=True)
def test_the_applications_own_connection_inherits_nothing(postgres, url, model, store):
    before = postgres.sql(SESSION, url)
    outcome = budget(url).run(asker(model), tenant="acme")
    assert (outcome.status, store.tenants()[0].spent.usd) == ("complete", model.bill.usd)
    assert postgres.sql(SESSION, url) == before


@pytest.mark.parametrize("url", [3], indirect=True)
def test_a_cap_holds_across_processes_that_share_the_servers_sessions(url, model, store):
    def work(_):
        capped, agent = budget(url, tenant_usd="0.4", model_calls=None), forever(asker(model))
        with ThreadPoolExecutor(3) as threads:
            return set(threads.map(lambda _: capped.run(agent, tenant="acme").stop.bound, range(3)))

    assert in_processes(3, work) == [{"tenant_usd"}] * 3
    assert model.bill.usd == store.tenants()[0].spent.usd == store.spend()[0].usd == Decimal("0.4")
