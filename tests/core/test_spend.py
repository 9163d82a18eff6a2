"""A token or money cap is never passed, and it is used."""

import asyncio
import contextlib
import gc
import re
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import openai
import pydantic
import pytest

from loopbound import Budget, ToolRule, bounded_tool
from loopbound.state import open_hold
from loopbound.testing import Reply, never_finishes, no_usage, verbose
from tests.core.agents import HI, aask, aforever, ask, forever, run_async, tool_loop

CAPS = [("tokens", 20_000), ("output_tokens", 20_000), ("usd", Decimal("0.20"))]
each_cap = pytest.mark.parametrize(("bound", "limit"), CAPS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


def capped(bound, limit, **fields):
    return Budget(**{"model_calls": None, "repeats": None, bound: limit, **fields})


def assert_held_and_used(outcome, provider, bound, limit):
    assert Decimal("0.8") * limit <= getattr(provider.bill, bound) <= limit
    assert getattr(outcome.usage, bound) == getattr(provider.bill, bound)
    assert (outcome.stop.bound, outcome.hard, outcome.usage.estimated) == (bound, True, False)


@each_cap
@streamed_or_not
def test_with_replies_as_long_as_the_model_can_write(provider, client, bound, limit, stream):
    provider.script = verbose()
    whole = []
    outcome = capped(bound, limit).run(forever(lambda: whole.append(ask(client, stream=stream))))
    assert_held_and_used(outcome, provider, bound, limit)
    assert (provider.bill.calls, len(whole)) == (2, 1)
    assert outcome.partial[-1]["cut"]


@each_cap
@streamed_or_not
def test_with_thirty_two_threads(provider, client, bound, limit, stream):
    provider.script = verbose(tokens=400)
    with ThreadPoolExecutor(32) as pool:
        loop = forever(lambda: ask(client, stream=stream))
        outcome = capped(bound, limit).run(lambda: list(pool.map(lambda _: loop(), range(32))))
    assert_held_and_used(outcome, provider, bound, limit)


@each_cap
@streamed_or_not
def test_with_two_hundred_tasks(provider, aclient, bound, limit, stream):
    provider.script = verbose(tokens=400)
    loop = aforever(lambda: aask(aclient, stream=stream, max_tokens=1000))
    outcome = run_async(capped(bound, limit), lambda: asyncio.gather(*(loop() for _ in range(200))))
    assert_held_and_used(outcome, provider, bound, limit)


@pytest.mark.parametrize(("bound", "limit"), [("tokens", 30_000), ("input_tokens", 30_000), CAPS[2]])
def test_with_a_history_that_grows(provider, bound, limit):
    provider.script = never_finishes()
    assert_held_and_used(capped(bound, limit).run(tool_loop()), provider, bound, limit)


def test_a_provider_that_reports_no_usage_is_charged_the_hold(provider, client):
    provider.script = no_usage()
    outcome = capped("tokens", 5000).run(forever(lambda: ask(client, max_tokens=500)))
    assert provider.bill.tokens < outcome.usage.tokens <= 5000
    assert outcome.usage.estimated


def test_estimates_do_not_trip_the_default_backstops(provider, client):
    provider.script = no_usage()
    outcome = Budget().run(lambda: [ask(client, model="gpt-5") for _ in range(20)])
    assert (outcome.status, provider.bill.calls) == ("complete", 20)


def test_a_default_is_checked_before_each_call_and_caps_nothing(provider, client):
    provider.script = lambda request: Reply(f"{request.number}", input_tokens=200_000)
    outcome = Budget().run(forever(lambda: ask(client)))
    assert ([request.cap for request in provider.requests], outcome.stop.bound) == ([None] * 3, "tokens")
    assert "default" in outcome.stop.detail


@pytest.mark.parametrize("budget", [Budget(), Budget(usd=100, tokens=1_000_000)], ids=["default", "roomy"])
def test_twenty_parallel_calls_stay_parallel_and_uncapped(provider, aclient, budget):
    provider.script = [Reply("Same.", delay=1.5)]
    outcome = run_async(budget, lambda: asyncio.gather(*(aask(aclient) for _ in range(20))))
    assert (outcome.status, outcome.warnings, provider.peak_concurrency) == ("complete", (), 20)
    assert {request.cap for request in provider.requests} == {None}


def test_a_tight_budget_takes_turns_and_names_the_reply_tokens_that_would_not(provider, aclient):
    def fan_out():
        client = openai.AsyncOpenAI()
        return asyncio.gather(*(aask(client) for _ in range(4)))

    provider.script = [Reply("Short.", delay=0.4)]
    outcome = run_async(Budget(tokens=10_000), fan_out)
    assert (outcome.status, provider.peak_concurrency) == ("complete", 1)
    advised = int(re.search(r"reply_tokens=(\d+)", outcome.warnings[0])[1])
    assert run_async(Budget(tokens=10_000, reply_tokens=advised), fan_out).warnings == ()
    assert provider.peak_concurrency == 4


def test_a_reply_that_reply_tokens_cut_stops_the_run(provider, client):
    provider.script = verbose(tokens=500)
    outcome = Budget(reply_tokens=100).run(lambda: ask(client))
    assert (provider.bill.output_tokens, outcome.stop.bound, outcome.value) == (100, "reply_tokens", None)


def test_a_reply_that_the_requests_own_cap_cut_is_the_callers_business(provider, client):
    provider.script = verbose(tokens=500)
    assert Budget(tokens=5000).run(lambda: ask(client, max_tokens=100)).status == "complete"


def test_a_stop_on_a_loose_bound_names_the_token_counter_that_lifts_it(provider, client):
    def long_question():
        return ask(client, messages=[{"role": "user", "content": "word " * 800}])

    provider.counting = False
    assert "token_counter" in Budget(tokens=2000).run(long_question).stop.detail
    exact = Budget(tokens=2000, token_counter=lambda body: len(body["messages"][0]["content"]) // 4 + 3)
    assert (exact.run(long_question).status, provider.bill.calls) == ("complete", 1)


@pytest.mark.parametrize(
    ("counter", "status"),
    [
        (lambda body: len(str(body)) // 4, "complete"),
        (None, "incomplete"),
        (lambda body: len(body["messages"]), "incomplete"),
        (lambda body: len(str(body.get("messages"))), "incomplete"),
    ],
    ids=["it counts", "there is none", "it raises", "it misses the text"],
)
def test_a_token_counter_lets_an_embedding_through_whose_bytes_do_not_fit(provider, client, counter, status):
    def embed(words):
        return client.embeddings.create(model="text-embedding-3-small", input=["word " * words] * 4)

    budget = Budget(tokens=2000, token_counter=counter)
    outcome = budget.run(lambda: embed(200))
    assert (outcome.status, outcome.usage.tokens) == (status, provider.bill.tokens)
    assert status == "complete" or (outcome.stop.bound, provider.bill.tokens) == ("tokens", 0)
    assert budget.run(lambda: embed(5)).status == "complete"
    assert budget.run(lambda: embed(2000)).stop.bound == "tokens"


def test_a_token_counter_that_fails_stops_the_run(provider, client):
    outcome = Budget(token_counter=lambda body: 1 / 0).run(lambda: ask(client))
    assert (provider.bill.calls, outcome.stop.bound) == (0, "fault")
    assert "ZeroDivisionError" in outcome.stop.detail


def test_a_sync_client_on_an_event_loop_waits_for_a_call_on_another_thread(provider, client):
    async def agent():
        elsewhere = asyncio.create_task(asyncio.to_thread(ask, client))
        while not provider.requests:
            await asyncio.sleep(0.01)
        return ask(client), await elsewhere

    provider.script = [Reply("Slow.", delay=0.5), "Done."]
    assert run_async(Budget(tokens=5000, seconds=20), agent).value == ("Done.", "Slow.")
    assert provider.peak_concurrency == 1


class TestNothingWaitsForItself:
    """Each of these would wait until the deadline, and so stop on `seconds`."""

    budget = Budget(tokens=5000, seconds=20)

    def test_not_for_its_own_unread_stream(self, provider, client):
        def agent():
            with client.chat.completions.create(model="gpt-4o", messages=HI, stream=True) as stream:
                return ask(client), "".join(chunk.choices[0].delta.content or "" for chunk in stream)

        assert self.budget.run(agent).value == ("Done.", "Done.")

    def test_not_for_streams_that_are_all_opened_before_any_is_read(self, provider, aclient):
        create = aclient.chat.completions.create
        opened = lambda: asyncio.gather(*(create(model="gpt-4o", messages=HI, stream=True) for _ in "ab"))  # noqa: E731
        assert run_async(self.budget, opened).status == "complete"
        assert provider.bill.calls == 2

    def test_not_on_an_event_loop(self, provider, client, aclient):
        async def agent():
            task = asyncio.create_task(aask(aclient))
            while not provider.bill.calls:
                await asyncio.sleep(0.01)
            with contextlib.suppress(openai.BadRequestError):
                ask(client)
            await task

        provider.script = [Reply("Slow.", delay=0.5)]
        assert run_async(self.budget, agent).stop.bound == "tokens"

    @pytest.mark.parametrize("blocks", [True, False], ids=["blocked", "free"])
    def test_not_for_an_event_loop_that_is_waiting_for_its_thread(
        self, provider, client, aclient, monkeypatch, blocks
    ):
        async def agent():
            task = asyncio.create_task(aask(aclient))
            while not provider.bill.calls:
                await asyncio.sleep(0.01)
            with ThreadPoolExecutor(1) as pool, contextlib.suppress(openai.BadRequestError):
                future = pool.submit(ask, client)
                future.result() if blocks else await asyncio.wrap_future(future)
            await task

        monkeypatch.setattr(open_hold, "BLOCKED_SECONDS", 1)
        provider.script = [Reply("Slow.", delay=2), "Done."]
        stop = run_async(self.budget, agent).stop
        assert (stop and stop.bound, provider.bill.calls) == (("tokens", 1) if blocks else (None, 2))

    def test_not_for_the_metered_tool_that_it_is_inside(self, provider, client):
        budget = Budget(usd="0.10", seconds=20, tools={"*": ToolRule(usd="0.02")})
        tool = bounded_tool(lambda n: ask(client), "research")
        with ThreadPoolExecutor(3) as pool:
            assert budget.run(lambda: list(pool.map(tool, range(3)))).value == ["Done."] * 3


def test_a_stream_that_is_thrown_away_gives_up_its_hold(provider, client):
    with Budget().start() as run:
        client.chat.completions.create(model="gpt-4o", messages=HI, stream=True)
        gc.collect()
        for _ in range(500):
            if run.usage.estimated:
                break
            time.sleep(0.01)
        assert run.usage.tokens > 0


def test_a_parsed_stream_that_our_cap_cut_is_a_stop(provider, client):
    class Report(pydantic.BaseModel):
        text: str

    def parse():
        with client.chat.completions.stream(model="gpt-4o", messages=HI, response_format=Report) as stream:
            return stream.get_final_completion()

    provider.script = ['{"text": "' + "word " * 500 + '"}']
    outcome = Budget(output_tokens=50).run(parse)
    assert (outcome.stop.bound, provider.bill.output_tokens) == ("output_tokens", 50)
