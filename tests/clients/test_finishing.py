"""Added turns, cheaper models and looping streams, beneath the clients that are not httpx."""

from itertools import pairwise

import pytest

from loopbound import Budget
from loopbound.testing import Reply, never_finishes
from tests.clients.kit import CLAUDE, CLIENTS, PRICES
from tests.clients.test_dialects import cohere_agent, converse_agent, nova_agent, ollama_agent

HAIKU = "global.anthropic.claude-haiku-4-5-20251001-v1:0"


@pytest.mark.parametrize("agent", [converse_agent, nova_agent, ollama_agent, cohere_agent])
def test_a_budget_note_stays_in_its_place(provider, agent):
    provider.script = never_finishes()
    Budget(model_calls=8, tell_model=True, prices=PRICES).run(lambda: agent(provider, False))
    assert [request.text.count("Budget note") for request in provider.requests] == [0, 0, 0, 0, 1, 1, 2, 2]
    for earlier, later in pairwise(request.body["messages"] for request in provider.requests):
        assert later[: len(earlier)] == earlier


def test_bedrock_gets_the_cheaper_model_in_a_path_that_is_signed_anew(provider):
    provider.script = lambda request: Reply(calls=never_finishes()(request).calls, output_tokens=1000)
    outcome = Budget(usd="0.15", cheaper_models={CLAUDE: HAIKU}).run(lambda: converse_agent(provider, True))
    assert list(dict.fromkeys(request.model for request in provider.requests)) == [CLAUDE, HAIKU]
    assert (provider.bill.failed, outcome.usage.usd) == (0, provider.bill.usd)
    assert 0.14 < provider.bill.usd <= 0.15


@pytest.mark.parametrize("name", CLIENTS)
def test_a_stream_that_repeats_itself_is_ended(provider, name):
    provider.script = [Reply("Let me check that again. " * 1200, chunks=1100, drip=0.0002)]
    outcome = Budget(prices=PRICES).run(lambda: CLIENTS[name].ask(provider, stream=True))
    assert (outcome.stop.bound, provider.bill.calls) == ("repeats", 1)
