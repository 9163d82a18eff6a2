"""`Rate`, judged by when the provider got each request and what it billed."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import partial

import httpx
import openai
import pytest

from loopbound import Budget, Rate, ToolRule, bounded_model, bounded_tool
from loopbound.testing import Reply
from tests.stores.agents import MODEL, asker, budget, forever, until, worker
from tests.stores.kit import durable, in_processes, only_memory, only_sqlite

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*multi-threaded.*:DeprecationWarning", "ignore:On the memory store"
)


@pytest.fixture
def arrivals(model):
    """When each request came, its text, and the tokens of its reply: 30, or as many as its text says."""
    seen = []

    def script(request):
        tokens = int(request.text) if request.text.isdigit() else 30
        seen.append((time.monotonic(), request.text, min(tokens, request.cap or tokens)))
        return Reply("Done.", input_tokens=1, output_tokens=tokens)

    model.script = script
    return seen


def fullest(arrivals, seconds):
    """The most calls, and the most tokens, in any span."""
    spans = [[n for at, _, n in arrivals if start <= at < start + seconds] for start, _, _ in arrivals]
    return max(map(len, spans)), max(map(sum, spans))


def chat(client, text="Go on.", **more):
    return client.chat.completions.create(model=MODEL, messages=[{"role": "user", "content": text}], **more)


@pytest.fixture
def client(model):
    with openai.OpenAI(base_url=model.base_url, api_key="dummy", max_retries=0) as client:
        yield client


@durable
def test_racing_processes_all_finish_and_no_span_holds_more(url, model, arrivals):
    rate = Rate("openai", model_calls=8, seconds=0.6)

    def work(_):
        ask = asker(model)
        with ThreadPoolExecutor(3) as threads:
            runs = threads.map(lambda _: budget(url).run(lambda: (ask(), ask()), caps=[rate]), range(3))
            return {(outcome.status, outcome.hard, outcome.warnings) for outcome in runs}

    assert in_processes(4, work) == [{("complete", True, ())}] * 4
    assert model.bill.calls == 24 and fullest(arrivals, 0.6)[0] <= 8


@pytest.mark.parametrize("limit", [{"tokens": 1000}, {"usd": 1}], ids=str)
def test_long_replies_at_once_stay_within_tokens_and_money(url, model, arrivals, limit):
    ask, limited = (
        asker(model),
        budget(url, rates=[Rate("openai", seconds=0.4, **limit)], token_counter=lambda _: 1),
    )
    with ThreadPoolExecutor(8) as threads:
        outcomes = list(threads.map(lambda _: limited.run(lambda: ask(30, "300")), range(8)))
    assert {outcome.status for outcome in outcomes} == {"complete"}
    assert model.bill.usd == Decimal("2.4") and fullest(arrivals, 0.4)[1] <= 1000


def test_a_call_counts_for_what_it_took_once_it_is_answered(url, client, model, arrivals):
    """Twenty worst cases would take hours."""
    outcome = budget(url, seconds=15).run(
        lambda: [chat(client) for _ in range(20)], caps=Rate("openai", tokens=2000, seconds=3600)
    )
    assert (outcome.status, model.bill.calls) == ("complete", 20)


@only_memory
def test_a_generous_rate_changes_no_request(url, client, model, arrivals):
    chat(client)
    rate = Rate("openai", model_calls=500, tokens=20_000_000, usd=100_000)
    assert budget(url).run(lambda: chat(client), caps=[rate]).hard
    assert model.requests[0].raw == model.requests[1].raw


@only_memory
@pytest.mark.parametrize(("tokens", "status"), [(700, "complete"), (5000, "incomplete")])
def test_a_reply_with_no_cap_gets_more_room_if_it_is_cut_but_never_more_than_the_rate(
    url, client, arrivals, tokens, status
):
    outcome = budget(url).run(
        lambda: chat(client, str(tokens)), caps=[Rate("openai", tokens=1000, seconds=0.3)]
    )
    assert (outcome.status, len(arrivals)) == (status, 2) and fullest(arrivals, 0.3)[1] <= 1000
    assert outcome.value.usage.completion_tokens == tokens if outcome.value else outcome.stop.bound == "rate"


@only_memory
def test_a_call_that_can_never_fit_stops_at_once(url, model):
    stop = budget(url).run(lambda: asker(model)(1, "word " * 2000), caps=[Rate("openai", tokens=1000)]).stop
    assert (stop.bound, stop.limit, model.bill.calls) == ("rate", 1000, 0) and '"openai"' in stop.detail


@only_memory
def test_a_rate_in_dollars_stops_a_model_with_no_price(url, model):
    outcome = Budget().run(asker(model), caps=[Rate("openai", usd=1)])
    assert (outcome.stop.bound, model.bill.calls) == ("unpriced", 0)


@only_sqlite
def test_a_runaway_is_slowed_and_waits_no_longer_than_its_deadline_holding_nothing(
    url, store, model, arrivals
):
    began, limited = time.monotonic(), budget(url, seconds=1, tenant_usd=5)
    with ThreadPoolExecutor(1) as threads:
        run = threads.submit(
            limited.run, forever(asker(model)), tenant="acme", caps=[Rate("openai", model_calls=3)]
        )
        until(lambda: run.done() or len(arrivals) == 3)
    outcome = run.result()
    assert (outcome.stop.bound, model.bill.calls, store.tenants("acme")[0].held.usd) == ("seconds", 3, 0)
    assert time.monotonic() - began < 10 and 'its turn under "openai"' in outcome.summary()


@only_memory
def test_tasks_go_in_the_order_in_which_they_came(url, model, arrivals):
    async def agent():
        async with openai.AsyncOpenAI(base_url=model.base_url, api_key="dummy") as client:
            await chat(client, "first")
            tasks = []
            for letter in "abcdef":
                tasks.append(asyncio.create_task(chat(client, letter)))
                await asyncio.sleep(0.01)
            tasks[2].cancel()
            await asyncio.wait(tasks)

    outcome = asyncio.run(budget(url).arun(agent, caps=[Rate("openai", model_calls=1, seconds=0.25)]))
    assert (outcome.status, [text for _, text, _ in arrivals]) == ("complete", ["first", *"abdef"])


@durable
def test_small_calls_in_one_process_do_not_starve_a_large_one_in_another(url, model, arrivals):
    limited = budget(
        url,
        rates=[Rate("openai", tokens=300, seconds=0.4)],
        token_counter=lambda _: 1,
        seconds=30,
        model_calls=None,
    )
    with worker(lambda: limited.run(forever(asker(model), 3))):
        until(lambda: len(arrivals) > 3)
        assert limited.run(lambda: asker(model)(28, "280")).status == "complete"
    assert fullest(arrivals, 0.4)[1] <= 300


@durable
def test_a_killed_process_keeps_neither_its_place_nor_its_share_for_long(url, clock, store, model):
    model.script = Reply("Late.", delay=60)
    limited = budget(url, rates=[Rate("openai", model_calls=1, seconds=3600)], seconds=30)
    with worker(lambda: limited.run(asker(model))):
        until(lambda: model.requests)
        with worker(lambda: limited.run(asker(model))):
            until(lambda: '"since"' in (store._backend.get("rate:3600:openai")[0] or ""))
    model.script = "Done."
    clock.advance(3000)  # the provider did get the dead process's request
    assert limited.model_copy(update={"seconds": 0.3}).run(asker(model)).stop.bound == "seconds"
    clock.advance(700)
    assert (limited.run(asker(model)).status, len(model.requests)) == ("complete", 2)


@only_memory
def test_a_request_inside_a_bounded_model_and_a_rate_named_twice_count_once(url, model):
    rate, ask = Rate("openai", model_calls=2), bounded_model(lambda _: asker(model)(), model=MODEL)
    outer = budget(url, seconds=1.5, rates=[rate.model_copy(update={"model_calls": 50})])
    outer.run(lambda: budget(url).run(forever(ask, "Hi"), caps=[rate]))
    assert model.bill.calls == 2


@only_memory
def test_a_call_waits_for_the_tighter_of_two_rates_and_sync_code_may_wait_on_a_loop(url, model, arrivals):
    ask, rates = (
        asker(model),
        [Rate("openai", model_calls=3, seconds=0.6), Rate("openai", model_calls=1, seconds=0.1)],
    )

    async def agent():
        return [ask() for _ in range(5)]

    assert asyncio.run(budget(url).arun(agent, caps=rates)).status == "complete"
    assert fullest(arrivals, 0.6)[0] <= 3 and fullest(arrivals, 0.1)[0] == 1


@only_memory
def test_priced_tools_count_against_dollars_and_free_ones_never_wait(url):
    ran = []
    paid, free = (bounded_tool(ran.append, name) for name in ("paid", "free"))
    limited = budget(url, seconds=0.5, tools={"paid": ToolRule(usd="0.4")})
    limited.run(lambda: [paid(1), paid(2), free(3), paid(4)], caps=[Rate("burn", usd=1)])
    assert ran == [1, 2, 3]


@only_memory
def test_speech_counts_against_dollars(url, provider):
    speak = partial(openai.OpenAI().audio.speech.create, model="tts-1-hd", voice="alloy", input="a" * 1000)
    outcome = Budget(seconds=1.5).run(forever(speak), caps=[Rate("burn", usd="0.10")])
    assert (outcome.stop.bound, provider.bill.usd) == ("seconds", Decimal("0.09"))


@only_memory
def test_shadow_mode_says_that_calls_would_have_waited(url, model):
    ask = asker(model)
    outcome = budget(url, on_limit="warn").run(lambda: (ask(), ask()), caps=[Rate("openai", model_calls=1)])
    assert (outcome.status, model.bill.calls) == ("complete", 2) and "would have waited" in outcome.summary()


@only_memory
@pytest.mark.parametrize(("host", "calls"), [("api.openai.com", 2), ("localhost", 6)])
def test_openai_counts_a_requests_cap_however_short_its_reply(url, host, calls):
    sent = []

    def answer(request):
        sent.append(request)
        return httpx.Response(
            200, json={"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 9}}
        )

    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 4000}
    with httpx.Client(transport=httpx.MockTransport(answer)) as client:
        budget(url, seconds=1).run(
            lambda: [client.post(f"https://{host}/v1/chat/completions", json=body) for _ in range(6)],
            caps=[Rate("openai", tokens=10_000)],
        )
    assert len(sent) == calls


@pytest.mark.parametrize("fields", [{}, {"model_calls": 0}, {"usd": 0}, {"tokens": 5, "seconds": 0}])
def test_a_rate_that_allows_nothing_or_limits_nothing_is_refused(fields):
    with pytest.raises(ValueError, match="|".join([*fields][-1:] or ["needs model_calls"])):
        Rate("openai", **fields)


@only_sqlite
def test_processes_that_a_run_starts_share_its_rate_and_its_reserve(url, store, model, arrivals):
    limited = budget(url, tenant_usd=1, reserve_usd="0.9", rates=[Rate("openai", model_calls=2, seconds=0.4)])
    outcome = limited.run(
        lambda: in_processes(2, lambda _: [asker(model)().id for _ in range(2)]), tenant="acme"
    )
    assert (outcome.status, outcome.usage.model_calls) == ("complete", 4) and fullest(arrivals, 0.4)[0] <= 2


@only_memory
def test_a_cap_of_its_own_that_is_larger_than_the_rate_does_not_take_a_span_for_each_call(
    url, client, model, arrivals
):
    outcome = budget(url, seconds=20).run(
        lambda: [chat(client, f"Item {n}", max_completion_tokens=16_000) for n in range(4)],
        caps=[Rate("api", tokens=10_000, seconds=60)],
    )
    assert (outcome.status, len(arrivals)) == ("complete", 4)
