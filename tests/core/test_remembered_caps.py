"""A cap that a server has turned down is remembered, and that costs later requests nothing."""

import pytest

from loopbound import Budget, ReplyCut
from loopbound.testing import Reply, context_window, thinks, tokens_per_minute
from tests.core.agents import ask


def test_a_growing_chat_in_a_small_context_window_is_turned_down_once(provider, client):
    def chat():
        messages = []
        for turn in range(6):
            messages.append({"role": "user", "content": " ".join(f"w{turn}x{n}" for n in range(100))})
            ask(client, model="gpt-4.1", messages=messages)

    provider.script = context_window(8192, lambda request: f"Answer {request.number}.")
    assert (Budget(usd=0.2).run(chat).status, provider.bill.failed) == ("complete", 1)


@pytest.fixture
def once_turned_down(provider, client):
    provider.script = tokens_per_minute(10_000)
    Budget(usd=0.2).run(lambda: ask(client, model="gpt-5"))
    assert [request.cap for request in provider.requests][1:] == [5_000]
    provider.script = thinks(6_000, "Whole.")
    provider.reset()


@pytest.mark.usefixtures("once_turned_down")
@pytest.mark.parametrize("holds", ["fitted", "worst", "none"])
def test_a_callers_own_cap_is_left_alone(provider, client, holds):
    budget = Budget(usd=5, holds=holds)
    outcome = budget.run(lambda: ask(client, model="gpt-5", max_completion_tokens=7_000))
    assert (outcome.value, [request.cap for request in provider.requests]) == ("Whole.", [7_000])


@pytest.mark.usefixtures("once_turned_down")
def test_the_retry_of_a_stream_that_it_cut_has_more_room(client):
    def stream():
        return Budget(usd=0.5).run(lambda: ask(client, model="gpt-5", stream=True))

    with pytest.raises(ReplyCut):
        stream()
    assert stream().value == "Whole."


@pytest.mark.parametrize("action", ["wrap_up", "escalate"])
def test_room_for_a_whole_reply_is_never_more_than_the_server_accepts(provider, client, action):
    provider.script = context_window(20_000, [Reply(reasoning_tokens=30_000), "Done."])
    budget = Budget(usd=1, on_limit=action)
    outcome = budget.run(lambda: [ask(client, model="gpt-5") for _ in range(2)])
    assert (outcome.status, provider.bill.failed) == ("complete", 1)
