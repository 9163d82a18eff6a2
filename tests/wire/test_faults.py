"""A broken reply reaches the caller as it would without loopbound, and is never free."""

import pytest

from loopbound import Budget
from loopbound.testing import Reply
from tests.wire.sdks import assert_equals_bill, callers

APIS = ["chat", "responses", "anthropic", "gemini"]
FAULTS = {
    "no usage": Reply("Done.", usage=False),
    "not JSON": Reply("Done.", raw=b"<html>Bad gateway"),
    "wrong shape": Reply("Done.", raw=b'{"usage": [1], "choices": 7, "usageMetadata": null}'),
    "dropped before": Reply("Done.", drop="before"),
    "dropped midway": Reply("Done. " * 50, drop="mid", chunks=20),
}


def what_happens(caller, url):
    try:
        return caller.run(None, url, cap=200)
    except Exception as error:
        return type(error)


@callers(APIS)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_passed_on_and_charged_at_no_less_than_the_bill(provider, caller, fault, monkeypatch):
    monkeypatch.setattr("google.genai._api_client.has_aiohttp", False)  # a run keeps it on httpx
    provider.script = [FAULTS[fault]]
    bare = what_happens(caller, provider.url)
    provider.reset()
    outcome = Budget(tokens=10_000, usd=1).run(lambda: what_happens(caller, provider.url))
    assert outcome.value == bare
    assert outcome.usage.estimated
    assert outcome.usage.tokens >= provider.bill.tokens > 0
    assert outcome.usage.usd >= provider.bill.usd > 0


@callers(APIS)
def test_a_compressed_reply_is_read(provider, caller):
    provider.script = [Reply("Compressed, and whole.", gzip=True)]
    outcome = caller.run(Budget(), provider.url)
    assert outcome.value == "Compressed, and whole."
    assert_equals_bill(outcome, provider)


@callers(["responses", "anthropic"], ["stream", "async-stream"])
def test_an_unknown_event_changes_nothing(provider, caller):
    provider.script = [Reply("Done.", extra=[{"type": "novelty", "usage": {"output_tokens": 9999}}])]
    outcome = caller.run(Budget(), provider.url)
    assert outcome.value == "Done."
    assert_equals_bill(outcome, provider)


@callers(APIS, ["sync", "async-stream"])
def test_a_rejected_request_costs_a_call_and_no_money(provider, caller):
    provider.script = [Reply("No.", status=400)]
    outcome = Budget().run(lambda: what_happens(caller, provider.url))
    assert outcome.value == what_happens(caller, provider.url)
    assert (outcome.usage.model_calls, outcome.usage.tokens, outcome.usage.usd) == (1, 0, 0)
