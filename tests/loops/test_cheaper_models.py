"""A cheaper model takes over as the money runs out."""

import json
from decimal import Decimal

import httpx
import openai
import pytest
from pydantic import ValidationError

from loopbound import Budget, open_store
from loopbound.testing import Reply, never_finishes
from tests.wire.sdks import Caller, assert_equals_bill, callers

CHEAPER = {
    "gpt-5": "gpt-5-mini",
    "claude-opus-5": "claude-haiku-4-5",
    "gemini-3.1-pro-preview": "gemini-2.5-flash",
}
HELLO = {"model": "gpt-5", "messages": [{"role": "user", "content": "Hello"}]}
DEAR = {
    "chat": "gpt-5",
    "responses": "gpt-5",
    "anthropic": "claude-opus-5",
    "gemini": "gemini-3.1-pro-preview",
}


def working(request):
    return Reply(calls=never_finishes()(request).calls, output_tokens=2000)


def models(provider):
    return [request.model for request in provider.requests]


def work(budget, provider, turns=100, caller=None, model="gpt-5", **more):
    provider.script = more.pop("script", working)
    return (caller or Caller("chat")).run(budget, provider.url, turns=turns, tools=True, model=model, **more)


@callers(DEAR, ["sync", "async-stream"])
def test_it_takes_over_at_four_fifths_and_is_charged_as_itself(provider, caller):
    dear = DEAR[caller.name]
    usd = {"anthropic": "0.75", "gemini": "0.36"}.get(caller.name, "0.3")
    outcome = work(Budget(usd=usd, cheaper_models=CHEAPER), provider, 16, caller, dear, cap=2100)
    assert models(provider) == [dear] * 12 + [CHEAPER[dear]] * 4
    assert (outcome.status, outcome.hard) == ("complete", True)
    assert_equals_bill(outcome, provider)
    assert any(f'"{CHEAPER[dear]}" was used in place of "{dear}"' in text for text in outcome.warnings)


def test_a_run_that_stays_well_inside_its_budget_keeps_its_model(provider):
    outcome = work(Budget(usd=1, cheaper_models=CHEAPER), provider, 20)
    assert (set(models(provider)), outcome.warnings) == ({"gpt-5"}, ())


def test_it_takes_over_sooner_if_the_call_would_not_fit(provider):
    outcome = work(Budget(usd="0.05", cheaper_models=CHEAPER), provider, 2, question="word " * 30_000)
    assert (outcome.status, models(provider)) == ("complete", ["gpt-5-mini"] * 2)


def test_the_cap_holds_on_the_cheaper_model_and_on_the_one_after_it(provider):
    budget = Budget(usd="0.1", cheaper_models={"gpt-5": "gpt-5-mini", "gpt-5-mini": "gpt-5-nano"})
    assert work(budget, provider).stop.bound == "usd"
    assert list(dict.fromkeys(models(provider))) == ["gpt-5", "gpt-5-mini", "gpt-5-nano"]
    assert Decimal("0.095") < provider.bill.usd <= Decimal("0.1")


def test_a_tenant_near_its_cap_gets_the_cheaper_model_from_the_first_call(provider, tmp_path):
    class ForTenant:
        budget = Budget(tenant_usd="0.5", cheaper_models=CHEAPER, store=f"sqlite:///{tmp_path}/runs.db")

        def __init__(self, tenant):
            self.run = lambda agent: self.budget.run(agent, tenant=tenant)

    runs = ("acme", 20), ("acme", 1), ("globex", 1)
    outcomes = [work(ForTenant(tenant), provider, turns) for tenant, turns in runs]
    assert models(provider) == ["gpt-5"] * 20 + ["gpt-5-mini", "gpt-5"]
    steps = open_store(ForTenant.budget.store).steps(outcomes[1].run_id)
    assert [step.name for step in steps] == ["gpt-5-mini"]


def test_a_request_that_the_cheaper_model_rejects_goes_to_the_agents_own(provider):
    def script(request):
        return Reply(status=400) if request.model == "gpt-5-mini" else working(request)

    outcome = work(Budget(usd="0.3", cheaper_models=CHEAPER), provider, 14, script=script, cap=2100)
    assert models(provider) == ["gpt-5"] * 12 + ["gpt-5-mini"] + ["gpt-5"] * 2
    assert (outcome.status, outcome.usage.model_calls, outcome.usage.usd) == (
        "complete",
        14,
        provider.bill.usd,
    )
    assert any("turned down" in text for text in outcome.warnings)


def test_a_requests_own_cap_is_lowered_to_what_the_cheaper_model_takes(provider):
    budget = Budget(usd="0.3", holds="none", cheaper_models={"gpt-5": "gpt-4o-mini"})
    assert work(budget, provider, 14, cap=100_000).status == "complete"
    assert (provider.requests[-1].model, provider.requests[-1].cap) == ("gpt-4o-mini", 16_384)


@pytest.mark.parametrize("other", ["claude-opus-5", "no-such-model"])
def test_a_model_that_is_not_known_to_be_cheaper_is_never_sent(provider, other):
    outcome = work(Budget(usd="0.1", cheaper_models={"gpt-5": other}), provider)
    assert (set(models(provider)), outcome.stop.bound) == ({"gpt-5"}, "usd")
    assert any(f'"{other}" was not used' in text for text in outcome.warnings)


@pytest.mark.parametrize("models", [{"gpt-5": "gpt-5"}, {"gpt-5": ""}, {"gpt-5": "a/../b"}, ["gpt-5"]])
def test_a_table_that_cannot_work_is_refused(models):
    with pytest.raises(ValidationError):
        Budget(cheaper_models=models)


def test_a_budget_file_can_ask_for_all_of_it(tmp_path):
    (path := tmp_path / "budgets.toml").write_text("""
        tell_model = true
        on_limit = { seconds = "wrap_up" }
        cheaper_models = { "gpt-5.1" = "gpt-5-mini" }
        [budgets.night]
        cheaper_models.gpt-4o = "gpt-4o-mini"
    """)
    night = Budget.from_file(path, "night")
    assert (night.tell_model, night.on_limit) == (True, {"seconds": "wrap_up"})
    assert night.cheaper_models == {"gpt-5.1": "gpt-5-mini", "gpt-4o": "gpt-4o-mini"}


def test_on_azure_it_goes_to_the_cheaper_deployment_whatever_the_first_is_called(provider):
    client = openai.AzureOpenAI(
        api_key="unused", azure_endpoint=provider.url, api_version="2025-04-01", azure_deployment="prod"
    )

    Budget(usd="0.01", cheaper_models=CHEAPER).run(lambda: client.chat.completions.create(**HELLO))

    assert [request.path for request in provider.requests] == [
        "/openai/deployments/gpt-5-mini/chat/completions"
    ]


def test_a_server_that_has_one_model_is_found_out_by_its_first_reply():
    asked = []

    def serve(request):
        asked.append(json.loads(request.content)["model"])
        usage = {"prompt_tokens": 10, "completion_tokens": 100}
        return httpx.Response(200, json={"model": "gpt-5-2025-08-07", "choices": [], "usage": usage})

    client = httpx.Client(transport=httpx.MockTransport(serve))

    outcome = Budget(usd="0.01", cheaper_models=CHEAPER).run(
        lambda: [client.post("http://127.0.0.1/v1/chat/completions", json=HELLO) for _ in range(2)]
    )

    assert asked == ["gpt-5-mini", "gpt-5"]
    assert (outcome.hard, outcome.usage.usd) == (False, Decimal("0.002025"))
