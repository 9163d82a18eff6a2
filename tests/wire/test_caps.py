"""No API lets a runaway pass its cap."""

from decimal import Decimal

import httpx2
import pytest

from loopbound import Budget
from loopbound.testing import Reply, never_finishes, repeats, verbose
from tests.wire.sdks import Caller, assert_equals_bill, callers

PLAIN_AND_STREAMED = ("sync", "async-stream")


@callers()
def test_a_reply_that_the_token_cap_cut_stops_the_run(provider, caller):
    provider.script = verbose()
    outcome = caller.run(Budget(tokens=3000, repeats=None), provider.url)
    assert (outcome.status, outcome.stop.bound, outcome.value) == ("incomplete", "tokens", None)
    assert 2400 <= provider.bill.tokens <= 3000
    assert_equals_bill(outcome, provider)


@callers(modes=PLAIN_AND_STREAMED)
def test_a_runaway_uses_most_of_its_money_and_no_more(provider, caller):
    provider.script = verbose(100)
    cap = Decimal({"gemini": "0.01", "responses": "0.04"}.get(caller.name, "0.08"))
    outcome = caller.run(Budget(model_calls=None, usd=cap), provider.url, turns=400, tools=True)
    assert outcome.stop.bound == "usd"
    assert cap * Decimal("0.8") <= provider.bill.usd <= cap
    assert_equals_bill(outcome, provider)


@callers(modes=["sync"])
def test_a_reply_cut_by_the_callers_own_cap_is_the_callers_business(provider, caller):
    provider.script = verbose()
    outcome = caller.run(Budget(tokens=50_000), provider.url, cap=100)
    assert (outcome.status, provider.bill.output_tokens) == ("complete", 100)


@pytest.mark.parametrize(("api", "field"), [("chat", "n"), ("gemini", "candidate_count")])
def test_several_choices_share_the_cap(provider, api, field):
    provider.script = verbose()
    outcome = Caller(api).run(Budget(output_tokens=1000), provider.url, **{field: 4})
    assert provider.bill.output_tokens == 1000
    assert_equals_bill(outcome, provider)


@pytest.mark.parametrize("model", ["o3", "gpt-5", "openai/o4-mini", "gpt-4o-2024-05-13", "gpt-4.1", "local"])
@pytest.mark.parametrize("cap", [None, 4000])
def test_the_cap_is_written_in_a_form_that_the_model_accepts(provider, model, cap):
    provider.script = verbose()
    Caller("chat").run(Budget(output_tokens=500), provider.url, model=model, cap=cap)
    assert provider.bill.output_tokens == 500


def test_a_server_that_ignores_max_completion_tokens_is_still_capped(provider):
    Caller("chat").run(Budget(tokens=50_000), provider.url, model="deepseek-chat", cap=100)
    assert provider.requests[0].body["max_tokens"] == 100


@pytest.mark.parametrize(("left", "billed"), [(3000, 3000), (1100, 1100), (1000, 0)])
def test_a_lowered_cap_stays_above_anthropics_thinking_budget(provider, left, billed):
    provider.script = verbose()
    thinking = {"type": "enabled", "budget_tokens": 6000}
    outcome = Caller("anthropic").run(Budget(output_tokens=left), provider.url, thinking=thinking)
    assert outcome.stop.bound == "output_tokens"
    assert (provider.bill.calls, provider.bill.output_tokens) == (bool(billed), billed)


def test_a_tier_from_account_settings_is_held_once_a_reply_has_shown_it(provider):
    provider.script = lambda request: Reply(
        "x" * request.number, output_tokens=10 if request.number == 1 else 16_000, service_tier="priority"
    )
    Caller("chat").run(Budget(usd=0.05), provider.url, turns=5)
    assert Decimal("0.04") <= provider.bill.usd <= Decimal("0.05")


@callers(modes=PLAIN_AND_STREAMED)
def test_the_provider_accepts_the_wrap_up_request(provider, caller):
    provider.script = never_finishes()
    outcome = caller.run(Budget(model_calls=3, on_limit="wrap_up"), provider.url, turns=9, tools=True)
    assert [bool(request.tools) for request in provider.requests] == [True, True, False]
    assert provider.requests[-1].messages[-1].role == "user"
    assert outcome.status == "incomplete"
    assert outcome.answer == "Still working on it: step 3."
    assert_equals_bill(outcome, provider)


@callers(modes=PLAIN_AND_STREAMED)
def test_a_repeated_call_is_seen_in_every_api(provider, caller):
    provider.script = repeats()
    outcome = caller.run(Budget(), provider.url, turns=20, tools=True)
    assert outcome.stop.bound == "repeats"
    assert "search" in outcome.stop.detail
    assert provider.bill.calls < 10


def test_a_body_that_httpx_sends_in_pieces_is_capped_and_sent_with_its_length(provider):
    seen = []
    with httpx2.Client(event_hooks={"request": [seen.append]}) as client:
        pieces = iter([b'{"model": "gpt-4o", ', b'"messages": []}'])
        Budget(reply_tokens=100).run(
            lambda: client.post(f"{provider.base_url}/chat/completions", content=pieces)
        )

    [sent] = seen
    assert [request.cap for request in provider.requests] == [100]
    assert (sent.headers["content-length"], sent.headers.get("transfer-encoding")) == (
        str(len(sent.content)),
        None,
    )
