"""A real server's tokenizer, template and quirks."""

import httpx
import pytest

from loopbound import Budget, Price
from loopbound.state.prompt_memory import PromptMemory
from tests.wire.bodies import CHAT, request
from tests.wire.sdks import Caller, callers
from tests.wire.test_estimates import histories

APIS = ["chat", "responses", "anthropic"]
PRICES = {"smol": Price(input=1, output=1)}
ENDLESS = {"ignore_eos": True}


@pytest.fixture
def url(real_model):
    return real_model.removesuffix("/v1")


def server_usage(caller, pieces):
    if caller.name == "anthropic":
        first = pieces[0].message.usage if caller.stream else pieces[0].usage
        last = [piece.usage for piece in pieces if getattr(piece, "usage", None)][-1]
        return first.input_tokens + (first.cache_read_input_tokens or 0), last.output_tokens
    if caller.name == "responses":
        usage = (pieces[-1].response if caller.stream else pieces[0]).usage
        return usage.input_tokens, usage.output_tokens
    timings = pieces[-1].timings
    return timings["prompt_n"] + timings["cache_n"], timings["predicted_n"]


@callers(APIS, ["sync", "stream"])
def test_usage_equals_the_servers_figures(url, caller):
    api = caller.api
    more = {"stream_options": {"include_usage": True}} if caller.name == "chat" and caller.stream else {}

    def ask():
        sent = api.send(client, caller.stream, [api.user("Say hello.")], False, 16, model="smol", **more)
        return list(sent) if caller.stream else [sent]

    with api.client(url, False) as client:
        outcome = Budget(tokens=5000, usd=1, prices=PRICES).run(ask)
    usage = outcome.usage
    assert (usage.input_tokens, usage.output_tokens) == server_usage(caller, outcome.value)
    assert (usage.usd * 10**6, usage.estimated) == (usage.tokens, False)


@callers(APIS, ["sync", "async-stream"])
def test_a_reply_that_would_never_end_is_cut_and_stops_the_run(url, caller):
    question = "Count from 1 to 500, and explain each number at length."
    outcome = caller.run(Budget(output_tokens=16), url, model="smol", question=question, extra_body=ENDLESS)
    assert (outcome.status, outcome.stop.bound) == ("incomplete", "output_tokens")
    assert (outcome.usage.output_tokens, outcome.usage.estimated) == (16, False)


def test_two_choices_are_not_charged_as_one(url):
    outcome = Caller("chat").run(Budget(tokens=5000), url, model="smol", cap=16, n=2, extra_body=ENDLESS)
    assert outcome.usage.output_tokens == 32


def test_the_estimate_covers_the_servers_template_and_tool_prompt(url):
    with httpx.Client(base_url=url) as server:
        for seed in range(3):
            memory = PromptMemory()
            for fields in histories(seed, 30):
                prompt = request(CHAT, model="smol", **fields).prompt
                rendered = server.post("/apply-template", json=fields).json()["prompt"]
                truth = len(server.post("/tokenize", json={"content": rendered}).json()["tokens"])
                estimate = memory.estimate(prompt)
                assert truth <= estimate.tokens
                memory.learn(prompt, estimate, truth)
