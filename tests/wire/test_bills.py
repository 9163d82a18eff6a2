"""What a run reports is what the provider billed, through each vendor's SDK."""

from decimal import Decimal

import pytest

from loopbound import Budget, Price
from loopbound.testing import Provider, Reply, finishes
from tests.wire.sdks import Caller, assert_equals_bill, callers

PLAIN_AND_STREAMED = ("sync", "stream")


@callers()
def test_a_healthy_agent_gets_its_answer_and_usage_equals_the_bill(provider, caller):
    provider.script = finishes(after=3, text="It is in Oslo.")
    outcome = caller.run(Budget(tokens=200_000, usd=5), provider.url, turns=9, tools=True)
    assert (outcome.status, outcome.value, outcome.hard) == ("complete", "It is in Oslo.", True)
    assert provider.bill.calls == 4
    assert_equals_bill(outcome, provider)


@callers(modes=PLAIN_AND_STREAMED)
def test_the_default_budget_changes_nothing_but_asking_a_stream_for_usage(provider, caller):
    caller.run(None, provider.url)
    caller.run(Budget(), provider.url)
    bare, bounded = provider.requests
    if caller.stream and bare.api == "chat":
        assert bounded.body == bare.body | {"stream_options": {"include_usage": True}}
    else:
        assert bounded.raw == bare.raw


@callers(modes=PLAIN_AND_STREAMED)
def test_cached_input_and_reasoning_are_priced_as_billed(provider, caller):
    written = 700 if caller.name == "anthropic" else 0
    usage = {"cached_tokens": 3001, "cache_write_tokens": written, "reasoning_tokens": 333}
    provider.script = [Reply("Done.", input_tokens=5003, output_tokens=411, **usage)]
    assert_equals_bill(caller.run(Budget(), provider.url), provider)


@callers(["chat", "responses"], PLAIN_AND_STREAMED)
@pytest.mark.parametrize(("asked", "served"), [("flex", "flex"), (None, "priority"), ("priority", "default")])
def test_the_tier_that_served_the_call_sets_its_price(provider, caller, asked, served):
    provider.script = [Reply("Done.", input_tokens=1000, output_tokens=100, service_tier=served)]
    outcome = caller.run(Budget(), provider.url, model="gpt-5", service_tier=asked)
    assert_equals_bill(outcome, provider)


@pytest.mark.parametrize("size", [200_000, 200_001])
def test_a_long_context_reprices_the_whole_request(provider, size):
    provider.script = [Reply("Done.", input_tokens=size, cached_tokens=150_000, output_tokens=50)]
    assert_equals_bill(Caller("anthropic").run(Budget(), provider.url), provider)


@pytest.mark.parametrize(
    "model",
    ["openai/gpt-4o", "gpt-4o-2024-08-06", "gpt-4o-2024-05-13", "anthropic/claude-haiku-4-5-20251001"],
)
def test_prefixed_and_dated_names_are_priced_through_a_proxy(provider, model):
    assert_equals_bill(Caller("chat").run(Budget(usd=5), provider.url, model=model), provider)


@pytest.mark.parametrize("price", ["openai/gpt-4o", Price(input=2.5, output=10)])
@pytest.mark.parametrize("api", ["chat", "azure"])
def test_a_deployment_is_priced_by_its_alias_or_its_own_price(api, price):
    with Provider(prices={"prod": {"input": "2.5", "output": "10"}}) as provider:
        outcome = Caller(api).run(Budget(usd=1, prices={"prod": price}), provider.url, model="prod")
    assert_equals_bill(outcome, provider)


def test_a_proxy_that_answers_with_another_model_is_paid_for_that_one(provider):
    provider.script = [Reply("Done.", model="gpt-4o-2024-05-13")]
    assert_equals_bill(Caller("chat").run(Budget(), provider.url, model="gpt-4o"), provider)


def test_a_proxys_stated_cost_is_the_charge(provider):
    provider.script = [Reply("Done.", headers={"x-litellm-response-cost": "1.23e-3"})]
    assert Caller("chat").run(Budget(), provider.url).usage.usd == Decimal("0.00123")


def test_a_stated_cost_of_zero_on_a_stream_is_not_believed(provider):
    provider.script = [Reply("Done.", headers={"x-litellm-response-cost": "0"})]
    assert_equals_bill(Caller("chat", "stream").run(Budget(), provider.url), provider)


def test_a_stream_that_did_not_ask_for_usage_is_still_counted(provider):
    provider.script = [Reply("Done.", input_tokens=100, output_tokens=20)]
    usage = Caller("chat", "stream").run(Budget(), provider.url).usage
    assert (usage.input_tokens, usage.output_tokens, usage.estimated) == (100, 20, False)


def test_calls_through_two_sdks_are_each_counted_once(provider):
    provider.script = [Reply("Done.", input_tokens=80, output_tokens=20)]
    agent, selector = Caller("chat", "stream"), Caller("anthropic")
    outcome = Budget(repeats=None).run(lambda: [c.run(None, provider.url) for c in [agent, selector] * 3])
    assert (outcome.usage.model_calls, outcome.usage.tokens) == (6, 600)
    assert_equals_bill(outcome, provider)


def test_an_unpriced_model_is_refused_under_a_money_cap(provider):
    caller = Caller("chat")
    outcome = Budget(usd=1).run(
        lambda: [caller.run(None, provider.url, model=m) for m in ("gpt-4o", "mystery")]
    )
    assert [request.model for request in provider.requests] == ["gpt-4o"]
    assert outcome.stop.bound == "unpriced"
    assert "mystery" in outcome.summary()


@pytest.mark.parametrize("given", ["some text", ["one", "two"], [[1, 2, 3], [40_000]]])
def test_openai_embeddings_cost_tokens_and_money_but_no_call(provider, given):
    with Caller("chat").api.client(provider.url, False) as client:
        outcome = Budget(model_calls=0, tokens=200, usd=1).run(
            lambda: client.embeddings.create(model="text-embedding-3-small", input=given)
        )
    assert outcome.status == "complete"
    assert_equals_bill(outcome, provider)


def test_gemini_embeddings_cost_tokens_and_money_but_no_call(provider):
    with Caller("gemini").api.client(provider.url, False) as client:
        outcome = Budget(model_calls=0, usd=1).run(
            lambda: client.models.embed_content(model="gemini-embedding-001", contents=["one", "two"])
        )
    assert_equals_bill(outcome, provider)


def test_an_embedding_too_large_for_the_budget_is_not_sent(provider):
    with Caller("chat").api.client(provider.url, False) as client:
        outcome = Budget(tokens=100).run(
            lambda: client.embeddings.create(model="text-embedding-3-small", input="word " * 500)
        )
    assert (outcome.stop.bound, provider.bill.tokens) == ("tokens", 0)


def test_counting_tokens_is_free(provider):
    with Caller("anthropic").api.client(provider.url, False) as client:
        outcome = Budget(model_calls=0, tokens=0).run(
            lambda: client.messages.count_tokens(
                model="claude-haiku-4-5", messages=[{"role": "user", "content": "Hello"}]
            )
        )
    assert outcome.value.input_tokens > 0
