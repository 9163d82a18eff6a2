"""Only the true end of a budget costs a run anything, and then only that run."""

import json

import anthropic
import pytest

from loopbound import Budget
from loopbound.testing import Reply, thinks, verbose
from tests.core.agents import HI, ask


def test_the_reader_of_a_lone_stream_can_make_a_call_of_its_own(provider, client):
    def translate_as_it_comes():
        with client.chat.completions.create(model="gpt-5", messages=HI, stream=True) as chunks:
            next(chunks)
            translation = ask(client, model="gpt-5")
            list(chunks)
        return translation

    outcome = Budget(usd=1).run(translate_as_it_comes)
    assert (outcome.value, outcome.hard, outcome.usage.usd) == ("Done.", True, provider.bill.usd)


def test_an_endless_lone_stream_stops_its_run(provider, client):
    provider.script = thinks(120_000)
    outcome = Budget(usd=1).run(lambda: ask(client, model="gpt-5", stream=True))
    assert outcome.stop.bound == "usd"
    assert 0.9 < provider.bill.usd <= 1


def think():
    thinking = {"type": "enabled", "budget_tokens": 10_000}
    anthropic.Anthropic().messages.create(
        model="claude-sonnet-5", max_tokens=16_000, thinking=thinking, messages=HI
    )


def thinking_budgets(provider):
    return [request.body["thinking"]["budget_tokens"] for request in provider.requests]


def test_a_small_inner_run_lowers_only_its_own_thinking_budget(provider):
    Budget(usd=10).run(lambda: (Budget(usd=0.08).run(think), think()))
    assert thinking_budgets(provider) == [1024, 10_000]


def test_a_reply_that_the_end_cuts_is_put_to_a_person_and_then_arrives_whole(provider, client):
    provider.script, asked = thinks(7_000, "Whole."), []

    def approve(request):
        asked.append(request)
        return True

    budget = Budget(output_tokens=5_000, on_limit="escalate", approver=approve)
    outcome = budget.run(lambda: ask(client, model="gpt-5"))
    assert outcome.value == "Whole."
    assert provider.bill.output_tokens <= 5_000 * (1 + len(asked))


@pytest.mark.parametrize(("approver", "status"), [(lambda _: False, "incomplete"), (None, "paused")])
def test_a_reply_that_the_end_cuts_is_not_asked_for_again_without_a_grant(provider, client, approver, status):
    provider.script = verbose()
    budget = Budget(usd=0.1, on_limit="escalate", approver=approver)
    outcome = budget.run(lambda: ask(client, model="gpt-5"))
    assert (outcome.status, provider.bill.calls) == (status, 1)


def test_a_whole_reply_from_a_server_that_ignores_the_cap_is_not_asked_for_again(provider, client):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Whole."}}
    usage = {"prompt_tokens": 5, "completion_tokens": 30_000}
    provider.script = Reply(raw=json.dumps({"model": "gpt-5", "choices": [choice], "usage": usage}))
    outcome = Budget(usd=1).run(lambda: ask(client, model="gpt-5"))
    assert (outcome.value, outcome.hard, provider.bill.calls) == ("Whole.", False, 1)
