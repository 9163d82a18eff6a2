"""A healthy run does not notice its budget, and the bill still never passes it."""

import asyncio
import time
import uuid
from decimal import Decimal

import anthropic
import httpx
import openai
import pytest

from loopbound import Budget, ReplyCut, open_store
from loopbound.testing import Reply, context_window, rejects, thinks, tokens_per_minute, verbose
from tests.core.agents import HI, aask, ask, forever, run_async

GPT5 = {"model": "gpt-5"}


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/runs.db"


def spent(url, key="ann"):
    return open_store(url).tenants(key)[0].spent.usd


def caps(provider):
    return [request.cap for request in provider.requests]


def numbered(**options):
    return lambda request: Reply(f"Answer {request.number}.", **options)


def batch(budget, aclient, items, at_a_time, **options):
    async def main():
        gate = asyncio.Semaphore(at_a_time)

        async def one(number):
            async with gate:
                return await aask(
                    aclient, messages=[{"role": "user", "content": f"Item {number}"}], **GPT5, **options
                )

        return await asyncio.gather(*map(one, range(items)))

    return run_async(budget, main)


# The working cap


@pytest.mark.parametrize(("holds", "peak"), [("fitted", 16), ("none", 20), ("worst", 3)])
def test_a_batch_runs_side_by_side_unless_it_holds_the_worst(provider, aclient, holds, peak):
    provider.script = numbered(output_tokens=1500, delay=1.5 if peak > 3 else 0.1)
    outcome = batch(Budget(usd=5, holds=holds), aclient, 20, 20)
    assert (outcome.status, outcome.hard) == ("complete", holds != "none")
    assert provider.peak_concurrency in (range(peak, 21) if holds == "fitted" else [peak])
    assert outcome.usage.usd == provider.bill.usd
    assert (set(caps(provider)) == {None}) == (holds != "fitted")


@pytest.mark.parametrize(
    ("usd", "options", "cap"),
    [
        (100, {}, None),
        (3, {}, None),
        (2, {}, [16_384]),
        (0.5, {"max_completion_tokens": 40_000}, [40_000]),
        (0.3, {}, [16_384]),
        (2, {"stream": True}, None),
        (1, {"stream": True}, range(90_000, 100_000)),
        (0.5, {}, [16_384]),
        (0.5, {"max_completion_tokens": 16_000}, [16_000]),
        (0.1, {}, range(9_900, 10_000)),
    ],
)
def test_the_cap_of_a_call_that_is_alone(provider, client, usd, options, cap):
    Budget(usd=usd).run(lambda: ask(client, **GPT5, **options))
    assert caps(provider)[0] in (cap or [None])


def test_a_reply_that_the_working_cap_cuts_is_asked_for_again_and_arrives_whole(provider, aclient):
    provider.script = lambda request: (
        thinks(30_000, "Long.")(request) if request.text == "Item 7" else numbered(delay=0.2)(request)
    )
    outcome = batch(Budget(usd=3), aclient, 20, 20)
    assert (outcome.value[7], outcome.hard, provider.bill.calls) == ("Long.", True, 21)
    assert (outcome.usage.model_calls, outcome.usage.usd) == (21, provider.bill.usd)


def test_long_replies_raise_the_cap_of_later_calls(provider, client):
    provider.script = lambda request: thinks(20_000, f"Answer {request.number}.")(request)
    outcome = Budget(tokens=None, output_tokens=79_000).run(lambda: [ask(client, **GPT5) for _ in range(2)])
    assert (outcome.status, provider.bill.calls) == ("complete", 3)


def test_a_lone_stream_can_use_most_of_its_budget(provider, client):
    provider.script = thinks(90_000, "Long.")
    assert Budget(usd=1).run(lambda: ask(client, stream=True, **GPT5)).value == "Long."


def test_a_stream_that_is_cut_fails_alone_and_its_retry_has_room(provider, aclient):
    async def long_stream():
        await asyncio.sleep(0.3)
        with pytest.raises(ReplyCut, match="reply_tokens"):
            await aask(aclient, stream=True, **GPT5)
        return await aask(aclient, stream=True, **GPT5)

    provider.script = lambda request: thinks(30_000, "Long.")(request) if request.stream else Reply(delay=3)
    outcome = run_async(Budget(usd=0.74), lambda: asyncio.gather(aask(aclient, **GPT5), long_stream()))
    assert (outcome.status, outcome.value[1], outcome.usage.usd) == ("complete", "Long.", provider.bill.usd)


@pytest.mark.parametrize(
    ("budget", "options"),
    [(Budget(usd=1, model_calls=1), {}), (Budget(usd=1), {"tools": [{"type": "web_search"}]})],
    ids=["last call", "hosted tool"],
)
def test_a_request_that_cannot_be_sent_twice_gets_no_working_cap(provider, client, budget, options):
    budget.run(lambda: client.responses.create(input="Hi", **GPT5, **options))
    assert caps(provider)[0] > 50_000


@pytest.mark.parametrize("usd", ["0.1", "0.3", "2", "6"])
@pytest.mark.parametrize("at_a_time", [1, 12])
def test_a_runaway_of_endless_replies_uses_most_of_its_cap_and_no_more(provider, aclient, usd, at_a_time):
    provider.script = thinks(10**6)
    outcome = batch(Budget(usd=usd, repeats=None), aclient, 50, at_a_time)
    assert (outcome.status, outcome.stop.bound, outcome.hard) == ("incomplete", "usd", True)
    assert Decimal(usd) * 8 / 10 <= provider.bill.usd <= Decimal(usd)


def test_with_no_holds_a_runaway_ends_after_the_call_that_passes_the_cap(provider, client):
    provider.script = verbose(1000)
    outcome = Budget(usd=0.025, holds="none").run(forever(lambda: ask(client)))
    assert (outcome.stop.bound, outcome.hard, caps(provider)) == ("usd", False, [None] * 3)


def test_an_inner_run_cannot_loosen_the_holds_of_a_cap_above_it(provider, client):
    provider.script = verbose()
    Budget(usd=0.05).run(lambda: Budget(holds="none").run(lambda: ask(client)))
    assert provider.bill.usd <= Decimal("0.05")


def test_a_thinking_budget_is_left_alone_until_the_true_end_and_then_lowered_once(provider):
    thinking = {"type": "enabled", "budget_tokens": 20_000}
    options = {"model": "claude-opus-5", "max_tokens": 40_000, "thinking": thinking, "timeout": 60}
    provider.script, client = numbered(output_tokens=1500), anthropic.Anthropic()
    Budget(usd=1).run(forever(lambda: client.messages.create(messages=HI, **options)))
    budgets = [request.body["thinking"]["budget_tokens"] for request in provider.requests]
    assert budgets[:10] == [20_000] * 10
    assert len(set(budgets)) == 2
    assert all(budget < cap for budget, cap in zip(budgets, caps(provider), strict=True))
    assert Decimal("0.8") <= provider.bill.usd <= 1


# Lost usage


def stop_button(client):
    with client.chat.completions.create(
        messages=[{"role": "user", "content": "hello " * 3000}], stream=True, **GPT5
    ) as stream:
        next(stream)


def test_eight_stopped_streams_cost_a_tenant_little_and_can_be_corrected(provider, client, url):
    provider.script, provider.stop_on_close = Reply("word " * 400, drip=0.05, chunks=200), True
    budget = Budget(tenant_usd=1, tenant_period="day", store=url)
    outcomes = [budget.run(lambda: stop_button(client), tenant="ann") for _ in range(8)]
    assert {(each.status, each.hard, each.usage.estimated) for each in outcomes} == {
        ("complete", False, True)
    }
    assert provider.bill.usd <= spent(url) < Decimal("0.25")
    store = open_store(url)
    for step in store.unconfirmed():
        store.correct(step.id, usd="0.01")
    assert spent(url) == Decimal("0.08")


def test_under_the_worst_case_a_stopped_stream_is_charged_its_hold(provider, client):
    provider.script = Reply("word " * 400, drip=0.05, chunks=200)
    outcome = Budget(usd=1, holds="worst").run(lambda: stop_button(client))
    assert (outcome.hard, round(outcome.usage.usd, 3)) == (True, 1)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("blip", [Reply(status=504), Reply(drop="before")], ids=["504", "dropped"])
def test_one_blip_that_the_sdk_retries_does_not_end_the_run(provider, client, blip, stream):
    provider.script = lambda request: blip if request.number == 2 else numbered()(request)
    outcome = Budget(usd=0.5).run(lambda: [ask(client, stream=stream, **GPT5) for _ in range(6)])
    assert (outcome.status, outcome.hard, outcome.usage.model_calls) == ("complete", False, 7)
    assert provider.bill.usd <= outcome.usage.usd < Decimal("0.03")


def test_an_outage_is_cheap_after_its_first_lost_call(provider, url):
    provider.script, client = Reply(status=504), openai.OpenAI(max_retries=0)
    for _ in range(4):
        with pytest.raises(openai.InternalServerError):
            Budget(tenant_usd=20, store=url).run(lambda: ask(client, **GPT5), tenant="ann")
    assert caps(provider) == [None, 16_384, 16_384, 16_384]
    assert len(open_store(url).unconfirmed()) == 4


def test_a_request_that_never_left_costs_nothing(provider):
    refusing_proxy = openai.DefaultHttpxClient(proxy=provider.url)  # it does not know CONNECT
    through_a_proxy = openai.OpenAI(base_url="https://127.0.0.1:1", http_client=refusing_proxy, max_retries=0)
    for client in (through_a_proxy, openai.OpenAI(api_key="x\n", max_retries=0)):
        with Budget(usd=1).start() as run, pytest.raises(openai.APIConnectionError):
            ask(client)
        assert (run.outcome.usage.model_calls, run.outcome.usage.usd) == (1, 0)


@pytest.mark.parametrize("follows", [True, False], ids=["by httpx", "by hand"])
def test_a_redirect_is_not_a_second_call(provider, follows):
    path, body = provider.base_url + "/chat/completions", {"model": "gpt-4o", "messages": HI}
    provider.script = [Reply(status=307, headers={"location": path}), "Moved."]

    def agent():
        reply = httpx.post(path, json=body, follow_redirects=follows)
        return reply if follows else httpx.post(reply.headers["location"], json=body)

    outcome = Budget(model_calls=1).run(agent)
    assert (outcome.value.status_code, outcome.usage.model_calls, outcome.usage.usd) == (
        200,
        1,
        provider.bill.usd,
    )


def test_a_background_reply_is_charged_its_usage_once_it_is_fetched(url):
    def server(request):
        done = {"status": "completed", "usage": {"input_tokens": 800, "output_tokens": 100}}
        reply = {"id": name, "object": "response", "model": "gpt-5", "status": "queued", "output": []}
        return httpx.Response(200, json=reply | (done if request.method == "GET" else {}))

    name = f"resp_{uuid.uuid4().hex}"
    client = httpx.Client(transport=httpx.MockTransport(server), base_url="http://127.0.0.1/v1")
    body = {"input": "Hi", "background": True, **GPT5}
    Budget(tenant_usd=5, store=url).run(lambda: client.post("/responses", json=body), tenant="ann")
    assert spent(url) > 1
    for _ in range(2):
        client.get(f"/responses/{name}")
    assert (spent(url), open_store(url).unconfirmed()) == (Decimal("0.002"), [])


def test_a_finished_runs_unread_stream_does_not_block_its_tenant_and_can_still_be_read(provider, client, url):
    budget = Budget(tenant_usd="0.15", store=url, seconds=60)
    unread = budget.run(
        lambda: client.chat.completions.create(model="gpt-4o", messages=HI, stream=True), tenant="ann"
    )
    assert budget.run(lambda: ask(client), tenant="ann").value == "Done."
    assert "".join(chunk.choices[0].delta.content or "" for chunk in unread.value) == "Done."
    until = time.monotonic() + 10
    while spent(url) != provider.bill.usd and time.monotonic() < until:
        time.sleep(0.05)
    assert (spent(url), open_store(url).unconfirmed()) == (provider.bill.usd, [])


# Input


@pytest.mark.parametrize(("model", "worst"), [("claude-sonnet-5", "0.125"), ("claude-opus-5", "0.21")])
def test_a_chat_on_a_cached_prompt_can_use_all_but_one_worst_case(provider, url, model, worst):
    text = f"{uuid.uuid4()} " + "word " * 20_000
    system, client = (
        [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}],
        anthropic.Anthropic(),
    )
    provider.caching, provider.script = True, numbered(output_tokens=300)
    budget, status = Budget(tenant_usd="0.50", tenant_period="day", store=url), "complete"
    while status == "complete":
        messages = [{"role": "user", "content": f"Question {provider.bill.calls}"}]
        request = {"model": model, "max_tokens": 2000, "system": system, "messages": messages}
        status = budget.run(lambda request=request: client.messages.create(**request), tenant="ann").status
    assert Decimal("0.5") - Decimal(worst) <= provider.bill.usd <= Decimal("0.5")
    assert len(provider.other_requests) <= 3


def test_a_later_run_is_bounded_by_the_count_that_an_earlier_one_was_told(provider, client):
    provider.counting, system = False, {"role": "system", "content": f"{uuid.uuid4()} " + "word " * 20_000}

    def chat(tokens, question):
        return Budget(input_tokens=tokens).run(
            lambda: ask(client, messages=[system, {"role": "user", "content": question}])
        )

    assert chat(30_000, "First?").status == "incomplete"
    assert chat(200_000, "First?").status == "complete"
    assert chat(30_000, "Second?").status == "complete"
    assert chat(30_000, "a longer one " * 3000).status == "incomplete"


def test_the_provider_is_asked_for_a_count_only_when_a_loose_one_is_in_the_way(provider, client):
    def read(budget):
        text = f"{uuid.uuid4()} " * 300 + "word " * 8000
        return budget.run(lambda: client.responses.create(model="gpt-4o", input=text)).status

    assert (read(Budget(usd=5)), provider.other_requests) == ("complete", [])
    assert [read(Budget(tokens=20_000)), read(Budget(context_tokens=20_000))] == ["complete"] * 2
    assert read(Budget(tokens=10_000)) == "incomplete"
    assert (len(provider.other_requests), provider.bill.calls) == (3, 3)


def test_a_server_with_no_counting_endpoint_is_asked_once(provider, client):
    provider.counting = False
    for _ in range(2):
        text = str(uuid.uuid4()) * 1000
        outcome = Budget(tokens=20_000).run(
            lambda text=text: client.responses.create(model="gpt-4o", input=text)
        )
        assert (outcome.stop.bound, len(provider.other_requests)) == ("tokens", 1)


# What loopbound added, and a provider rejects


@pytest.mark.parametrize(
    ("script", "options"),
    [
        (tokens_per_minute(10_000, numbered()), GPT5),
        (context_window(3000, numbered()), {"model": "gpt-4.1"}),
        (rejects("stream_options", numbered()), {"stream": True}),
    ],
    ids=["new account", "vLLM", "Azure"],
)
def test_an_addition_that_is_rejected_is_taken_back_for_good_and_uses_no_call(
    provider, client, script, options
):
    provider.script = script
    budget = Budget(model_calls=3, usd=0.2)
    for _ in range(2):
        outcome = budget.run(lambda: [ask(client, **options) for _ in range(3)])
        assert (outcome.status, outcome.usage.model_calls, provider.bill.failed) == ("complete", 3, 1)


def test_an_error_that_is_the_callers_own_is_passed_on_and_counts(provider):
    provider.script, client = rejects("temperature"), openai.OpenAI(max_retries=0)
    outcome = Budget(model_calls=3, usd=0.5).run(forever(lambda: ask(client, temperature=2, **GPT5)))
    assert (outcome.stop.bound, provider.bill.calls) == ("model_calls", 3)


def test_a_server_that_always_blames_the_cap_gets_only_a_few_more_tries(provider):
    provider.script = lambda request: Reply(f"max_completion_tokens is too large: {request.cap}", status=400)
    client = openai.OpenAI(max_retries=0)
    outcome = Budget(model_calls=2, usd=0.5).run(forever(lambda: ask(client, **GPT5)))
    assert (outcome.stop.bound, provider.bill.usd) == ("model_calls", 0)
    assert provider.bill.calls == 10
