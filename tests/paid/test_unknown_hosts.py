"""An unknown host is a model's server only if it answers like one."""

import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import httpx
import pytest

from loopbound import Budget
from loopbound.state.prompt_memory import PromptMemory
from loopbound.testing import Reply, verbose
from loopbound.values.prompt import Prompt
from tests.wire.sdks import TLS

HELLO = [{"role": "user", "content": "Hello"}]
OWN = {
    "/tickets": {"model": "ThinkPad X1", "messages": ["A key is stuck."]},
    "/threads/{}/messages": {"model": "gpt-4o", "messages": HELLO},
    "/notes/{}/messages": {"model": "unheard-of", "messages": HELLO, "stream": True},
    "/api/generate": {"model": "invoice", "prompt": "Order 7"},
    "/surveys/{}/responses": {"model": "Volvo 240", "input": "It is roomy."},
}


@pytest.fixture
def http():
    with httpx.Client(verify=TLS) as client:
        yield client


@pytest.mark.parametrize(
    "budget", [Budget(model_calls=2), Budget(usd=0.01, tokens=3000)], ids=["calls", "spend"]
)
@pytest.mark.parametrize("path", OWN)
def test_an_applications_own_endpoint_is_neither_edited_nor_counted(path, budget):
    arrived = []

    def application(request):
        arrived.append(json.loads(request.content))
        return httpx.Response(409 if len(arrived) < 4 else 201, json=arrived[-1] | {"id": len(arrived)})

    client = httpx.Client(base_url="http://app.test", transport=httpx.MockTransport(application))

    outcome = budget.run(lambda: [client.post(path.format(n), json=OWN[path]).json()["id"] for n in range(8)])
    afterwards = Budget(model_calls=0).run(lambda: client.post(path.format(9), json=OWN[path]).status_code)

    assert (outcome.value, afterwards.value, arrived) == ([*range(1, 9)], 201, [OWN[path]] * 9)
    assert (outcome.usage.model_calls, outcome.usage.tokens, outcome.hard, outcome.warnings) == (
        0,
        0,
        True,
        (),
    )


@pytest.mark.parametrize(
    ("path", "model", "status", "reply", "arrivals"),
    [
        ("/threads/1/messages", "gpt-4o", 200, {"id": 1, "role": "user", "content": "Hello"}, 8),
        ("/transcripts", "gpt-4o", 201, {"id": 1, "text": "Saved."}, 8),
        ("/tickets", "XPS-13", 201, {"id": 1, "token": "abc"}, 8),
        ("/tickets", "ThinkPad X1", 200, {"response": "ok"}, 8),
        ("/ask", "house", 200, {"response": "Hi."}, 3),
        ("/ask", "Llama 3 Instruct", 200, {"text": "Hi."}, 3),
        ("/ask", "Our assistant", 201, {"choices": [{"text": "Hi."}]}, 3),
    ],
)
def test_some_text_in_a_reply_shows_a_model_unless_it_is_an_applications_record(
    path, model, status, reply, arrivals
):
    arrived = []
    server = httpx.MockTransport(
        lambda request: arrived.append(request) or httpx.Response(status, json=reply)
    )
    client, ask = (
        httpx.Client(base_url="http://app.test", transport=server),
        {"model": model, "messages": HELLO},
    )

    outcome = Budget(model_calls=3).run(lambda: [client.post(path, json=ask) for _ in range(8)])

    assert (len(arrived), outcome.usage.model_calls) == (arrivals, 0 if arrivals == 8 else 3)


@pytest.mark.parametrize("stream", [False, True])
def test_a_model_at_an_odd_path_is_charged_from_its_first_call_and_capped_from_its_second(
    provider, http, stream
):
    provider.script, ask = verbose(3000), {"model": "gpt-4o", "input": "Hello", "stream": stream}

    def work():
        for _ in range(10):
            with http.stream("POST", f"{provider.url}/team/7/responses", json=ask) as reply:
                reply.raise_for_status().read()

    outcome = Budget(usd=0.1).run(work)

    assert Decimal("0.09") < provider.bill.usd == outcome.usage.usd <= Decimal("0.1")
    assert [request.cap is None for request in provider.requests[:2]] == [True, False]
    assert (outcome.usage.model_calls, outcome.hard) == (provider.bill.calls, False)


def test_first_calls_that_may_not_fit_together_take_turns(provider, http):
    provider.script = Reply("Done.", output_tokens=4000, delay=0.05)

    def ask(_):
        return http.post(f"{provider.url}/team/7/responses", json={"model": "gpt-4o", "input": "Hello"})

    with ThreadPoolExecutor(8) as pool:
        Budget(usd=0.1).run(lambda: list(pool.map(ask, range(8))))

    assert (provider.peak_concurrency, provider.bill.calls) == (1, 3)


def test_a_vendors_sdk_is_capped_from_its_first_call_at_any_path(provider, gpt):
    provider.script = verbose()
    client = gpt.with_options(base_url=f"{provider.url}/team/7")

    outcome = Budget(usd=0.05).run(lambda: client.responses.create(model="gpt-4o", input="Hello"))

    assert provider.bill.usd <= Decimal("0.05")
    assert outcome.hard


def test_an_api_with_no_dialect_that_answers_like_a_model_is_counted_even_after_an_error():
    replies = iter([{"error": "Warming up."}] + [{"generated_text": "Hi."}] * 9)
    client = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, json=next(replies))))
    ask = {"model": "house-7b", "prompt": "Hello"}

    outcome = Budget(model_calls=3).run(
        lambda: [client.post("http://gpu.test/go", json=ask) for _ in range(9)]
    )

    assert (len(list(replies)), outcome.stop.bound, outcome.hard) == (7, "model_calls", False)
    assert "gpu.test/go" in outcome.warnings[0]


def test_a_request_with_no_prompt_is_not_the_start_of_every_later_conversation():
    memory, order = PromptMemory(), Prompt("ThinkPad X1", b"", "app.test", "order", unknown_api=True)
    memory.learn(order, memory.estimate(order), 0)
    questions = [Prompt("gpt-4o", text) for text in (b"Sum up this long contract.", b"Is this message safe?")]
    assert len({memory.estimate(each).conversation for each in questions}) == 2
