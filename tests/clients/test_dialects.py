"""What is special to Bedrock, Ollama and Cohere, through their vendors' SDKs."""

import base64
import json
from decimal import Decimal

import boto3
import botocore.exceptions
import cohere
import ollama
import pytest

from loopbound import Budget, Price
from loopbound.testing import Reply, never_finishes, repeats, verbose
from tests.clients.kit import CLAUDE, CONVERSE, HELLO, KEY, bedrock

SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
FUNCTIONS = [{"type": "function", "function": {"name": "search", "parameters": SCHEMA}}]
TOOL_CONFIG = {"tools": [{"toolSpec": {"name": "search", "inputSchema": {"json": SCHEMA}}}]}
NOVA = "us.amazon.nova-pro-v1:0"
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])

BODIES = {
    NOVA: {"schemaVersion": "messages-v1", "messages": CONVERSE["messages"]},
    "us.meta.llama3-3-70b-instruct-v1:0": {"prompt": "Hello"},
    "mistral.mistral-large-2402-v1:0": {"prompt": "Hello", "max_tokens": 900},
    "amazon.titan-text-express-v1": {"inputText": "Hello", "textGenerationConfig": {"temperature": 0}},
    "cohere.command-r-v1:0": {"message": "Hello"},
    "openai.gpt-oss-120b-1:0": {"messages": HELLO},
}


@both_ways
@pytest.mark.parametrize("model", BODIES)
def test_each_family_of_invoke_model_is_capped_and_settled(provider, model, stream):
    provider.script = verbose(200)
    client, options = bedrock(provider.url), {"modelId": model, "body": json.dumps(BODIES[model])}

    def ask():
        if stream:
            return list(client.invoke_model_with_response_stream(**options)["body"])
        return json.load(client.invoke_model(**options)["body"])

    outcome = Budget(output_tokens=450, repeats=None).run(lambda: [ask() for _ in range(9)])

    assert (provider.bill.output_tokens, provider.bill.failed) == (450, 0)
    assert (outcome.stop.bound, outcome.hard, outcome.usage.estimated) == ("output_tokens", True, False)
    assert outcome.usage.tokens == provider.bill.tokens


def converse_agent(provider, stream, model=CLAUDE):
    client, history = bedrock(provider.url), [*CONVERSE["messages"]]
    while True:
        options = {"modelId": model, "messages": history, "toolConfig": TOOL_CONFIG}
        message = (
            _joined(client.converse_stream(**options)["stream"])
            if stream
            else client.converse(**options)["output"]["message"]
        )
        if not (use := message["content"][0].get("toolUse")):
            return message["content"][0]["text"]
        result = {"toolResult": {"toolUseId": use["toolUseId"], "content": [{"text": "found"}]}}
        history += [message, {"role": "user", "content": [result]}]


def _joined(events):
    use, text = None, ""
    for event in events:
        use = use or event.get("contentBlockStart", {}).get("start", {}).get("toolUse")
        delta = event.get("contentBlockDelta", {}).get("delta", {})
        text += delta.get("text") or delta.get("toolUse", {}).get("input", "")
    return {
        "role": "assistant",
        "content": [{"toolUse": use | {"input": json.loads(text)}} if use else {"text": text}],
    }


def nova_agent(provider, stream):
    return converse_agent(provider, stream, NOVA)


def ollama_agent(provider, stream):
    client, history = ollama.Client(provider.url, verify=False), [*HELLO]
    while True:
        reply = client.chat("gpt-4o", history, tools=FUNCTIONS, stream=stream)
        messages = [chunk.message for chunk in (reply if stream else [reply])]
        if not messages[-1].tool_calls:
            return "".join(message.content for message in messages)
        history += [messages[-1], {"role": "tool", "content": "found"}]


def cohere_agent(provider, stream):
    client, history = cohere.ClientV2(KEY, base_url=provider.url), [*HELLO]
    while True:
        options = {"model": "command-a-03-2025", "messages": history, "tools": FUNCTIONS}
        if stream:
            events = list(client.chat_stream(**options))
            text = "".join(e.delta.message.content.text for e in events if e.type == "content-delta")
            calls = [e.delta.message.tool_calls for e in events if e.type == "tool-call-start"]
        else:
            message = client.chat(**options).message
            text, calls = message.content[0].text, message.tool_calls
        if not calls:
            return text
        history += [
            {"role": "assistant", "tool_calls": calls},
            {"role": "tool", "tool_call_id": calls[0].id, "content": "found"},
        ]


each_agent = pytest.mark.parametrize("agent", [converse_agent, nova_agent, ollama_agent, cohere_agent])


@both_ways
@each_agent
def test_the_last_call_wraps_up_with_tools_off(provider, agent, stream):
    provider.script = never_finishes()

    outcome = Budget(model_calls=8, on_limit="wrap_up").run(lambda: agent(provider, stream))

    assert [bool(request.tools) for request in provider.requests] == [True] * 7 + [False]
    assert (outcome.stop.bound, provider.bill.failed) == ("model_calls", 0)
    assert outcome.answer == "Still working on it: step 8."
    assert "found" in provider.requests[-1].text


@both_ways
@each_agent
def test_a_repeated_tool_call_is_a_loop(provider, agent, stream):
    provider.script = repeats()

    outcome = Budget().run(lambda: agent(provider, stream))

    assert outcome.stop.bound == "repeats"
    assert provider.bill.calls < 8
    assert provider.bill.failed == 0


@pytest.mark.parametrize("ttl", ["5m", "1h"])
def test_converse_is_charged_for_its_cache_as_billed(provider, ttl):
    provider.caching = True
    system = [{"text": "word " * 8000}, {"cachePoint": {"type": "default", "ttl": ttl}}]
    client = bedrock(provider.url)

    outcome = Budget(usd=5).run(
        lambda: [client.converse(**CONVERSE, system=system)["usage"] for _ in range(2)]
    )

    assert [usage["cacheReadInputTokens"] for usage in outcome.value] == [0, 10_000]
    assert (outcome.usage.usd, outcome.hard) == (provider.bill.usd, True)


def test_a_regional_profile_costs_a_tenth_more(provider):
    provider.script = Reply("Hi", input_tokens=10, output_tokens=1000)

    outcome = Budget(usd=5).run(
        lambda: bedrock(provider.url).converse(**CONVERSE | {"modelId": "us.anthropic.claude-sonnet-4-6"})
    )

    assert outcome.usage.usd == provider.bill.usd == Decimal("0.016533")


def test_a_thinking_budget_stays_under_a_lowered_cap(provider):
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 16_000}}

    outcome = Budget(output_tokens=4000).run(
        lambda: bedrock(provider.url).converse(
            **CONVERSE, inferenceConfig={"maxTokens": 32_000}, additionalModelRequestFields=thinking
        )
    )

    assert (outcome.status, provider.requests[0].cap, provider.bill.failed) == ("complete", 4000, 0)


def test_an_image_is_not_counted_by_its_bytes(provider):
    image = {"image": {"format": "png", "source": {"bytes": bytes(300_000)}}}

    outcome = Budget(tokens=20_000).run(
        lambda: bedrock(provider.url).converse(
            modelId=CLAUDE, messages=[{"role": "user", "content": [image]}]
        )
    )

    assert (outcome.status, outcome.hard) == ("complete", True)
    assert base64.b64encode(bytes(300_000)) in provider.requests[0].raw


def test_an_inference_profiles_arn_is_signed_again_and_takes_a_price(provider):
    arn = "arn:aws:bedrock:us-east-1:000000000000:application-inference-profile/abc"
    budget = Budget(usd=1, output_tokens=100, prices={arn: Price(input=1, output=2)})

    outcome = budget.run(lambda: bedrock(provider.url).converse(**CONVERSE | {"modelId": arn}))

    assert (outcome.status, provider.requests[0].cap, provider.bill.failed) == ("complete", 100, 0)
    assert outcome.usage.usd * 10**6 == provider.bill.input_tokens + 2 * provider.bill.output_tokens


@pytest.mark.parametrize("model", ["qwen3:8b", "gpt-oss:20b", "mistral"])
def test_a_model_on_ones_own_ollama_costs_nothing(provider, model):
    outcome = Budget(usd=1).run(lambda: ollama.Client(provider.url, verify=False).chat(model, HELLO))

    assert (outcome.status, outcome.hard, outcome.warnings) == ("complete", True, ())
    assert (outcome.usage.tokens, outcome.usage.usd) == (provider.bill.tokens, 0)


def test_the_provider_rejects_a_wrong_signature(provider):
    keys = {"aws_access_key_id": provider.aws_env["AWS_ACCESS_KEY_ID"], "aws_secret_access_key": "another"}
    client = boto3.client("bedrock-runtime", endpoint_url=provider.url, **keys)

    with pytest.raises(botocore.exceptions.ClientError, match="InvalidSignatureException"):
        client.converse(**CONVERSE)
