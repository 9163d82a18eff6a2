"""The example service, when an operator or its store gets in the way."""

from decimal import Decimal

import openai
from fastapi.testclient import TestClient

from examples.service import create_app, support_model

REFUND = {"tenant": "a", "text": "I want a refund"}


def test_a_run_that_an_operator_stopped_cannot_be_approved(cli, url, provider):
    provider.script = support_model
    with TestClient(create_app(openai.AsyncOpenAI(), url)) as service:
        run_id = service.post("/tickets", json=REFUND).json()["run_id"]
        assert cli("stop", run_id).status == 0
        assert service.post(f"/approvals/{run_id}", params={"approve": True}).status_code == 409
    assert provider.bill.calls == 1


def test_a_store_that_is_down_is_not_blamed_on_the_tenant(tmp_path, provider):
    with TestClient(create_app(openai.AsyncOpenAI(), f"sqlite:///{tmp_path}/nowhere/store.db")) as service:
        assert (service.post("/tickets", json=REFUND).status_code, provider.bill.calls) == (503, 0)


def test_the_chat_streams_until_the_tenants_cap_and_alerts_on_the_way(url, provider, capsys):
    provider.script = support_model
    app = create_app(openai.AsyncOpenAI(), url, daily_chat_usd="0.02")
    with TestClient(app, headers={"x-tenant": "acme"}, raise_server_exceptions=False) as service:
        replies = [service.post("/chat/", json={"text": "Hello"}) for _ in range(7)]
        left = Decimal(service.get("/chat/remaining").json()["usd"])
    assert "switching it off" in replies[0].text
    assert (replies[-1].status_code, "retry-after" in replies[-1].headers) == (429, True)
    assert left == Decimal("0.02") - provider.bill.usd >= 0
    assert capsys.readouterr().out.count("'acme' has used 50%") == 1
