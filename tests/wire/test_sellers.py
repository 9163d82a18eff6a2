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
GATEWAY = "https://llm.example.test/v1/messages"
TOGETHER = "https://router.huggingface.co/together/v1/chat/completions"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model/us.anthropic.claude-haiku-4-5-20251001-v1:0"
STUDIO = "https://generativelanguage.googleapis.com/v1beta/models/"
VERTEX = "https://aiplatform.googleapis.com/v1/projects/p/locations/global/publishers/google/models/"


def reply_with(taken, given):
    """Usage in the words of each API."""
    usage = {"prompt_tokens": taken, "input_tokens": taken, "inputTokens": taken}
    usage |= {"completion_tokens": given, "output_tokens": given, "outputTokens": given}
    return {"usage": usage, "usageMetadata": {"promptTokenCount": taken, "candidatesTokenCount": given}}


def ask(budget, url, body, reply=None, headers=None):
    answer = httpx.MockTransport(lambda request: httpx.Response(200, json=reply or reply_with(5, 100)))
    return budget.run(lambda: httpx.Client(transport=answer).post(url, json=body, headers=headers))


def chat(model, **fields):
    return {"model": model, "messages": HELLO, **fields}


def is_guess(outcome):
    return any("usd is a guess" in warning for warning in outcome.warnings)


LONG = {"model": "gpt-6-sol", "input": "word " * 2000, "service_tier": "default"}
FOR_12_HOURS = {"cache_write_tokens": 2000, "cache_write_tokens_details": {"ttl_12h_tokens": 2000}}


@pytest.mark.parametrize(
    ("url", "body", "usage", "rates"),
    [
        (TOGETHER, chat("openai/gpt-oss-120b"), {}, (0.15, 0.60)),
        (VERTEX + "gemini-2.5-pro:generateContent", BASES[GEMINI], {}, (1.25, 10)),
        (OPENAI.replace("api.", "eu.api."), LONG | {"model": "gpt-5.4"}, {}, (2.75, 16.5)),
        (
            OPENAI,
            LONG | {"prompt_cache_options": {"ttl": "12h"}},
            {"input_tokens_details": FOR_12_HOURS},
            (4, 10),
        ),
        (ANTHROPIC, chat("claude-opus-4-6", max_tokens=8000), {"inference_geo": "us"}, (5.5, 27.5)),
        (ANTHROPIC, chat("claude-opus-4-6", max_tokens=8000), {"inference_geo": "global"}, (5, 25)),
        (GATEWAY, chat("claude-sonnet-5", max_tokens=8000, inference_geo="us"), {}, (2.2, 11)),
    ],
    ids=["seller in the path", "vertex", "eu", "12 hours", "us by default", "global", "us behind a proxy"],
)
def test_a_runaway_stops_at_the_price_that_it_is_really_billed(url, body, usage, rates):
    billed, taken = [], 2000 if "input" in body else 5

    def answer(request):
        if request.url != url:
            return httpx.Response(404)
        sent = json.loads(request.content)
        caps = sent | sent.get("generationConfig", {})
        given = min([8000] + [cap for name, cap in caps.items() if name.startswith("max")])
        billed.append((taken * rates[0] + given * rates[1]) / 1e6)
        reply = reply_with(taken, given)
        return httpx.Response(200, json=reply | {"usage": reply["usage"] | usage})

    def runaway():
        with httpx.Client(transport=httpx.MockTransport(answer)) as client:
            while True:
                client.post(url, json=body).raise_for_status()

    outcome = Budget(usd=0.3, model_calls=1000, tokens=None, repeats=None).run(runaway)
    assert 0.24 < sum(billed) <= 0.3
    assert float(outcome.usage.usd) == pytest.approx(sum(billed))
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


def test_an_attempt_that_was_declined_before_a_fallback_costs_its_own_models_price():
    declined = {"type": "message", "model": "claude-fable-5", "input_tokens": 500, "output_tokens": 900}
    answered = {"input_tokens": 500, "output_tokens": 300}
    attempts = [declined, answered | {"type": "fallback_message", "model": "claude-opus-4-8"}]
    body = chat("claude-fable-5", max_tokens=999, fallbacks=[{"model": "claude-opus-4-8"}])
    reply = {"model": "claude-opus-4-8", "usage": answered | {"iterations": attempts}}
    assert ask(Budget(usd=5), ANTHROPIC, body, reply).usage.usd * 10**6 == 5000 + 45_000 + 2500 + 7500
    reply = {"usage": answered | {"iterations": [declined | answered]}}
    assert ask(Budget(usd=5), ANTHROPIC, body, reply).usage.usd * 10**6 == 5000 + 15_000


@pytest.mark.parametrize(("model", "fee"), [("gemini-2.5-flash", "0.035"), ("gemini-3.5-flash", "0.07")])
@pytest.mark.parametrize("api", ["generateContent", "interactions"])
def test_gemini_charges_for_a_grounded_prompt_up_to_2_5_and_then_for_each_search(api, model, fee):
    def cost(searches):
        if api == "interactions":
            url, body = (
                STUDIO.replace("v1beta/models/", "v1/interactions"),
                {"model": model, "input": "News?"},
            )
            grounded = [{"type": "google_search", "count": searches}]
            usage = {"total_input_tokens": 5, "total_output_tokens": 9, "grounding_tool_count": grounded}
            return ask(Budget(usd=5), url, body, {"usage": usage}).usage.usd
        candidate = {"groundingMetadata": {"webSearchQueries": ["news"] * searches}}
        reply = reply_with(5, 9) | {"candidates": [candidate]}
        return ask(Budget(usd=5), f"{STUDIO}{model}:{api}", BASES[GEMINI], reply).usage.usd

    assert cost(5) - cost(0) == Decimal(fee)


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/responses", "/v1/messages"])
def test_a_model_on_ones_own_ollama_is_free_through_any_api(path):
    def outcome(port, model):
        return ask(Budget(usd=1), f"http://localhost:{port}{path}", chat(model, input="Hi", max_tokens=999))

    for model in ("llama3.2", "mistral-nemo"):
        assert (outcome(11434, model).status, outcome(11434, model).usage.usd) == ("complete", 0)
    assert (
        outcome(11434, "gpt-oss:120b-cloud").stop.bound == outcome(8000, "llama3.2").stop.bound == "unpriced"
    )


NOVA = "https://bedrock-runtime.us-east-1.amazonaws.com/model/us.amazon.nova-2-lite-v1:0"
ON_NOVA = {"messages": [{"role": "user", "content": [{"text": "Hello"}]}]}


@pytest.mark.parametrize(("served", "rate"), [("priority", 2.75 * 1.75), ("default", 2.75)])
def test_bedrocks_tier_is_held_by_the_requests_header_and_charged_by_the_replys(served, rate):
    caps, tier = [], "X-Amzn-Bedrock-Service-Tier"

    def answer(request):
        caps.append(json.loads(request.content)["inferenceConfig"]["maxTokens"])
        return httpx.Response(200, json=reply_with(1, 1000), headers={tier: served})

    client = httpx.Client(transport=httpx.MockTransport(answer))
    outcome = Budget(usd=0.01).run(
        lambda: client.post(NOVA + "/invoke", json=ON_NOVA, headers={tier: "priority"})
    )

    assert 0.009 < caps[0] * 2.75 * 1.75 / 1e6 <= 0.01
    assert (float(outcome.usage.usd), outcome.hard) == (pytest.approx(rate / 1000, rel=0.001), True)


def test_a_guardrail_in_a_header_is_billed_apart():
    guarded = {"X-Amzn-Bedrock-GuardrailIdentifier": "g1"}
    assert not ask(Budget(usd=1), NOVA + "/invoke", ON_NOVA, headers=guarded).hard


@pytest.mark.parametrize(("effort", "is_capped"), [("high", False), ("medium", True)])
def test_nova_is_given_no_cap_at_the_effort_that_takes_none(effort, is_capped):
    sent = []
    body = ON_NOVA | {"additionalModelRequestFields": {"reasoningConfig": {"maxReasoningEffort": effort}}}

    def answer(request):
        sent.append(json.loads(request.content))
        return httpx.Response(200, json=reply_with(20, 900))

    client = httpx.Client(transport=httpx.MockTransport(answer))
    tight, roomy = (
        Budget(usd=usd).run(lambda: client.post(NOVA + "/converse", json=body)) for usd in (0.25, 1)
    )

    assert (tight.status, tight.hard, roomy.hard) == ("complete", is_capped, True)
    assert ["inferenceConfig" in each for each in sent] == [is_capped, False]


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
