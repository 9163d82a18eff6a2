"""A program behind the gateway that uses loopbound itself."""

import subprocess
from decimal import Decimal
from urllib.parse import urlsplit

import httpx
import openai
import pytest
from yarl import URL

from loopbound import Budget, open_store
from loopbound.gateway.routes import Routes
from loopbound.testing import Reply
from loopbound.transports.behind_gateway import upstream_host
from tests.gateway.kit import CHAT, OPENAI, RUN, curl, python

STORE = "sqlite:///store.db"


def bounded(budget, options=""):
    return python(f"""
import httpx, loopbound, os
def ask():
    for n in range(50):
        url = os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1")
        httpx.post(url + "/chat/completions", json={CHAT}).raise_for_status()
outcome = loopbound.Budget({budget}, repeats=None).run(ask, {options})
print(outcome.status, outcome.usage.usd)
""")


@pytest.fixture(autouse=True)
def _replies(provider):
    provider.script = lambda request: Reply(f"Reply {request.number}", output_tokens=1500)


def test_the_lower_of_the_two_bounds_holds(run, provider):
    status, out, _ = run("--model-calls", 5, *bounded("model_calls=3"))
    assert (status, provider.bill.calls, Decimal(out.split()[1])) == (0, 3, provider.bill.usd)
    provider.reset()
    assert (run("--model-calls", 2, *bounded("model_calls=3")).status, provider.bill.calls) == (3, 2)


@pytest.mark.parametrize(
    "inner, way", [("library", "provider"), ("library", "internet"), ("command", "internet")]
)
def test_a_tenant_that_both_runs_name_pays_once(run, provider, monkeypatch, request, inner, way):
    request.getfixturevalue(way)  # with `internet` there is no base URL, only the proxy
    monkeypatch.setenv("LOOPBOUND_STORE", STORE)
    flags = ["--tenant", "acme", "--tenant-usd", 5]
    program = bounded("model_calls=3, tenant_usd=5", "tenant='acme'")
    if inner == "command":
        program = [*RUN, *flags, *bounded("model_calls=3")]
    assert run(*flags, *program).status == 0
    assert provider.bill.calls == 3
    assert open_store(STORE).tenants("acme")[0].spent.usd == provider.bill.usd
    assert not any("loopbound" in name for request in provider.requests for name in request.headers)


def test_the_outer_cap_of_a_tenant_holds_where_it_is_the_lower(run, provider, monkeypatch):
    monkeypatch.setenv("LOOPBOUND_STORE", STORE)
    status, out, err = run(
        "--tenant", "acme", "--tenant-usd", "0.2", *bounded("tenant_usd=5", "tenant='acme'")
    )
    assert (status, out.split()[0]) == (0, "incomplete"), err
    assert Decimal("0.18") < provider.bill.usd <= Decimal("0.2")


def test_the_program_can_tell_who_sells_its_calls():
    first = Routes(
        {"URL": URL("https://openrouter.ai/api/v1")}, URL("http://127.0.0.1:1/loopbound-a1")
    ).variables
    second = Routes({"URL": URL(first["URL"])}, URL("http://127.0.0.1:2/loopbound-b2")).variables
    assert {upstream_host(urlsplit(each["URL"]).path) for each in (first, second)} == {"openrouter.ai"}


def test_a_run_that_calls_its_own_gateway_counts_each_call_once(provider):
    with Budget().start() as run:
        openai.OpenAI(base_url=run.environ()["OPENAI_BASE_URL"]).chat.completions.create(**CHAT)
    assert (run.outcome.usage.model_calls, run.outcome.usage.usd) == (1, provider.bill.usd)


def test_a_process_that_takes_its_runs_environment_counts_each_call_once(provider, internet, monkeypatch):
    with Budget().start() as run:
        for name, value in run.environ().items():
            monkeypatch.setenv(name, value)
        httpx.post(OPENAI, json=CHAT).raise_for_status()
        subprocess.run(curl(OPENAI), check=True)
    assert (run.outcome.usage.model_calls, run.outcome.usage.usd) == (2, provider.bill.usd)
    assert not any("loopbound" in name for request in provider.requests for name in request.headers)
