"""The SDKs' less usual routes."""

import json
from decimal import Decimal

import anthropic
import httpx
import httpx2
from google import genai

from loopbound import Budget
from loopbound.testing import verbose
from tests.wire.bodies import HELLO
from tests.wire.sdks import TLS


def answering(lib, reply, bodies):
    def answer(request):
        bodies.append(json.loads(request.content))
        return lib.Response(200, json=reply)

    return lib.Client(transport=lib.MockTransport(answer))


def test_claude_on_vertex_is_capped_and_priced(provider):
    reply = {"content": [{"type": "text", "text": "Hi."}], "usage": {"input_tokens": 10, "output_tokens": 20}}
    bodies = []
    client = anthropic.AnthropicVertex(
        region="global",
        project_id="p",
        access_token="unused",
        base_url=provider.base_url,
        http_client=answering(httpx2, reply, bodies),
    )
    outcome = Budget(output_tokens=50, usd=1).run(
        lambda: client.messages.create(model="claude-haiku-4-5@20251001", max_tokens=900, messages=HELLO)
    )
    assert [body["max_tokens"] for body in bodies] == [50]
    assert (outcome.usage.tokens, outcome.usage.usd) == (30, Decimal("0.00011"))


def test_claude_on_aws_is_capped_and_signed_again(provider):
    provider.script, keys = verbose(20_000), provider.aws_env
    client = anthropic.AnthropicAWS(
        aws_access_key=keys["AWS_ACCESS_KEY_ID"],
        aws_secret_key=keys["AWS_SECRET_ACCESS_KEY"],
        aws_region="us-east-1",
        workspace_id="w",
        base_url=provider.url,
        http_client=anthropic.DefaultHttpxClient(verify=TLS),
    )
    with client:
        outcome = Budget(usd=0.10).run(
            lambda: client.messages.create(model="claude-opus-4-8", max_tokens=20_000, messages=HELLO)
        )
    assert (outcome.stop.bound, outcome.hard, provider.bill.failed) == ("usd", True, 0)
    assert 0.09 < provider.bill.usd <= 0.10


def test_a_gemini_interaction_is_capped_and_priced(provider):
    usage = {"total_input_tokens": 10, "total_output_tokens": 5, "total_thought_tokens": 15}
    bodies = []
    http = answering(httpx, {"id": "1", "status": "completed", "steps": [], "usage": usage}, bodies)
    client = genai.Client(api_key="unused", http_options={"base_url": provider.url, "httpx_client": http})
    outcome = Budget(output_tokens=50, usd=1).run(
        lambda: client.interactions.create(model="gemini-2.5-flash", input="Hello")
    )
    assert [body["generation_config"]["max_output_tokens"] for body in bodies] == [50]
    assert (outcome.usage.tokens, outcome.usage.usd) == (30, Decimal("0.000053"))
