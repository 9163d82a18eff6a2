"""Sellers, tiers and fees that the scripted provider does not stand in for, answered by a mock transport."""

import json
from decimal import Decimal

import httpx
import pytest

from loopbound import Budget, Price
from tests.wire.bodies import BASES, GEMINI, HELLO

OPENAI = "https://api.openai.com/v1/responses"
ANTHROPIC = "https://api.anthropic.com/v1/messages"
PROXY = "https://llm.example.test/v1/chat/completions"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model/us.anthropic.claude-haiku-4-5-20251001-v1:0"
STUDIO = "https://generativelanguage.googleapis.com/v1beta/models/"
VERTEX = "https://aiplatform.googleapis.com/v1/projects/p/locations/global/publishers/google/models/"


def reply_with(taken, given):
    """Usage in the words of each API."""
    usage = {"prompt_tokens": taken, "input_tokens": taken, "inputTokens": taken}
    usage |= {"completion_tokens": given, "output_tokens": given, "outputTokens": given}
    return {"usage": usage, "usageMetadata": {"promptTokenCount": taken, "candidatesTokenCount": given}}


def ask(budget, url, body, reply=None):
    answer = httpx.MockTransport(lambda request: httpx.Response(200, json=reply or reply_with(5, 100)))
    return budget.run(lambda: httpx.Client(transport=answer).post(url, json=body))


def chat(model, **fields):
    return {"model": model, "messages": HELLO, **fields}


def is_guess(outcome):
    return any("usd is a guess" in warning for warning in outcome.warnings)


@pytest.mark.parametrize(
    ("url", "body", "rate"),
    [
        ("https://router.huggingface.co/together/v1/chat/completions", chat("openai/gpt-oss-120b"), 0.60),
        (VERTEX + "gemini-2.5-pro:generateContent", BASES[GEMINI], 10),
    ],
    ids=["seller in the path", "vertex"],
)
def test_a_runaway_stops_at_its_own_sellers_price(url, body, rate):
    billed = []

    def answer(request):
        sent = json.loads(request.content)
        cap = sent.get("max_tokens") or sent.get("generationConfig", {}).get("maxOutputTokens") or 8000
        billed.append(min(cap, 8000))
        return httpx.Response(200, json=reply_with(5, billed[-1]))

    def runaway():
        with httpx.Client(transport=httpx.MockTransport(answer)) as client:
            while True:
                client.post(url, json=body).raise_for_status()

    outcome = Budget(usd=0.2, model_calls=1000, tokens=None, repeats=None).run(runaway)
    assert 0.16 < sum(billed) * rate / 1e6 <= 0.2
    assert (outcome.stop.bound, outcome.hard) == ("usd", True)


@pytest.mark.parametrize(
    ("url", "body"),
    [
        ("https://api.sambanova.ai/v1/chat/completions", chat("DeepSeek-R1")),
        (PROXY, chat("openai/gpt-oss-120b")),
        (PROXY, chat("deepseek/deepseek-chat")),
        ("https://acme.services.ai.azure.com/models/chat/completions", chat("deepseek-chat")),
        ("https://acme.openai.azure.com/openai/v1/chat/completions", chat("gpt-5", service_tier="priority")),
        (STUDIO + "gemini-3.1-pro-preview:generateContent", BASES[GEMINI] | {"serviceTier": "priority"}),
        (BEDROCK + "/converse", {"messages": [], "performanceConfig": {"latency": "optimized"}}),
    ],
)
def test_a_guessed_price_says_so_and_is_not_hard(url, body):
    outcome = ask(Budget(usd=5), url, body)
    assert (outcome.status, is_guess(outcome), outcome.hard) == ("complete", True, False)
    assert outcome.usage.usd > 0
    assert ask(Budget(model_calls=3), url, body).hard, "no money cap was set"


@pytest.mark.parametrize(
    ("url", "body", "prices"),
    [
        (PROXY, chat("gpt-5", service_tier="priority"), {}),
        (PROXY, chat("anthropic/claude-haiku-4-5"), {}),
        (PROXY, chat("groq/llama-3.3-70b-versatile"), {}),
        (PROXY, chat("gemini-2.5-flash", service_tier="flex"), {}),
        ("https://api.deepseek.com/chat/completions", chat("deepseek-chat"), {}),
        (PROXY, chat("deepseek-chat", service_tier="priority"), {"deepseek-chat": Price(input=1, output=2)}),
        (PROXY, chat("house"), {"house": "deepseek-chat"}),
    ],
)
def test_a_sure_price_raises_no_alarm(url, body, prices):
    outcome = ask(Budget(usd=5, prices=prices), url, body)
    assert (outcome.status, outcome.hard, list(outcome.warnings)) == ("complete", True, [])


@pytest.mark.parametrize("stated", [{"cost_in_usd_ticks": 161_508_500}, {"cost": {"total_cost": 0.01615085}}])
def test_a_cost_that_the_provider_states_is_the_charge(stated):
    reply = {"usage": reply_with(5, 100)["usage"] | stated}
    outcome = ask(Budget(usd=5), PROXY, chat("deepseek-chat"), reply)
    assert (outcome.usage.usd, is_guess(outcome)) == (Decimal("0.01615085"), False)


def test_an_advisors_tokens_cost_the_advisors_price():
    advice = {
        "type": "advisor_message",
        "model": "claude-opus-4-5",
        "input_tokens": 2000,
        "output_tokens": 100,
    }
    reply = {"usage": {"input_tokens": 1000, "output_tokens": 200, "iterations": [advice]}}
    body = chat("claude-haiku-4-5", max_tokens=999, tools=[{"type": "advisor_20260301"}])
    usage = ask(Budget(usd=5), ANTHROPIC, body, reply).usage
    assert (usage.input_tokens, usage.output_tokens) == (3000, 300)
    assert usage.usd * 10**6 == 1000 * 1 + 200 * 5 + 2000 * 5 + 100 * 25


def drawn(model):
    usage = {"image_gen": {"input_tokens": 100, "output_tokens": 1000}}
    return {"tools": [{"type": "image_generation", "model": model}], "tool_usage": usage}


@pytest.mark.parametrize(
    ("picture", "shown", "millionths", "guessed"),
    [
        ({"quality": "high", "size": "1024x1024"}, {}, 4160 * 40, False),
        ({"quality": "low", "size": "1024x1536"}, {}, 408 * 40, False),
        ({"status": "failed"}, {}, 0, False),
        ({}, drawn("gpt-image-2"), 100 * 5 + 1000 * 30, False),
        ({}, drawn("gpt-image-9"), 100 * 5 + 1000 * 40, True),
    ],
)
def test_a_picture_from_the_image_tool_is_charged(picture, shown, millionths, guessed):
    reply = reply_with(800, 100) | shown | {"output": [{"type": "image_generation_call", **picture}]}
    body = {"model": "gpt-5", "input": "Draw", "tools": [{"type": "image_generation"}]}
    outcome = ask(Budget(usd=5), OPENAI, body, reply)
    assert (outcome.usage.usd * 10**6, is_guess(outcome)) == (1000 + 1000 + millionths, guessed)


SCHEMA = {"type": "json_schema", "schema": {"type": "object"}}
CITED = {"type": "document", "source": {"type": "text", "data": "At seven."}, "citations": {"enabled": True}}
CITED_ON_BEDROCK = {"document": {"source": {"text": "At seven."}, "citations": {"enabled": True}}}


@pytest.mark.parametrize(
    ("url", "body"),
    [
        (PROXY, chat("claude-sonnet-4-6", response_format=SCHEMA)),
        (ANTHROPIC, chat("claude-haiku-4-5", max_tokens=99, output_config={"format": SCHEMA})),
        (ANTHROPIC, chat("claude-haiku-4-5", max_tokens=99, messages=[{"role": "user", "content": [CITED]}])),
        (BEDROCK + "/converse", {"messages": [], "outputConfig": {"textFormat": SCHEMA}}),
        (BEDROCK + "/converse", {"messages": [{"role": "user", "content": [CITED_ON_BEDROCK]}]}),
    ],
)
def test_the_prompt_that_a_server_adds_for_a_schema_or_citations_is_held(url, body):
    tight, roomy = (ask(Budget(input_tokens=n), url, body, reply_with(670, 9)) for n in (600, 2000))
    assert (tight.stop.bound, tight.usage.model_calls) == ("input_tokens", 0)
    assert (roomy.status, roomy.hard) == ("complete", True)


@pytest.mark.parametrize(
    ("url", "body"),
    [
        (OPENAI, {"model": "gpt-5.6-sol", "input": "Hello", "reasoning": {"mode": "pro"}}),
        ("https://api.groq.com/openai/v1/chat/completions", chat("groq/compound")),
    ],
)
def test_a_model_that_works_in_several_passes_is_declared_unbounded(url, body):
    outcome = ask(Budget(input_tokens=50_000), url, body, reply_with(5000, 9))
    assert not outcome.hard
    assert any("no true upper bound" in warning for warning in outcome.warnings)
    assert not any("more than was held" in warning for warning in outcome.warnings)
