"""`model_calls` is exact on every path to the provider."""

import asyncio
import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import httpx2
import openai
import pydantic_ai
import pytest

from loopbound import Budget, BudgetExceeded, bounded_model, current_run
from loopbound.testing import Reply, answers, fails, never_finishes, never_parses, rate_limited
from tests.core.agents import HI, aask, aforever, ask, forever, run_async, tool_loop

TEN = Budget(model_calls=10, repeats=None)


def flaky(request):
    return fails(500)(request) if request.number % 3 else never_finishes()(request)


@pytest.mark.parametrize("script", [never_parses(), flaky, rate_limited()], ids=["parse", "flaky", "429"])
@pytest.mark.parametrize("stream", [False, True])
class TestALoopThatSwallowsErrors:
    def test_with_openai(self, provider, client, script, stream):
        provider.script = script
        outcome = TEN.run(forever(lambda: ask(client, stream=stream)))
        assert (provider.bill.calls, outcome.status, outcome.stop.bound) == (10, "incomplete", "model_calls")
        assert outcome.usage.usd == provider.bill.usd

    def test_with_async_openai(self, provider, aclient, script, stream):
        provider.script = script
        outcome = run_async(TEN, aforever(lambda: aask(aclient, stream=stream)))
        assert (provider.bill.calls, outcome.usage.usd) == (10, provider.bill.usd)

    def test_with_anthropic(self, provider, script, stream):
        provider.script = script
        create = anthropic.Anthropic().messages.create
        outcome = TEN.run(
            forever(lambda: list(create(model="claude-haiku-4-5", max_tokens=99, messages=HI, stream=stream)))
        )
        assert (provider.bill.calls, outcome.usage.usd) == (10, provider.bill.usd)


@pytest.mark.parametrize("script", [never_finishes(), flaky])
def test_a_pydantic_ai_agent_makes_exactly_ten_requests(provider, script):
    provider.script = script
    agent = pydantic_ai.Agent("openai:gpt-4o")

    @agent.tool_plain
    def search(query: str) -> str:
        return query

    assert run_async(TEN, lambda: agent.run("Go.")).stop.bound == "model_calls"
    assert provider.bill.calls == 10


def test_a_loop_ends_that_makes_a_new_task_or_thread_or_run_for_each_attempt(provider, client, aclient):
    def in_a_new_pool():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(ask, client).result()

    provider.script = never_parses()
    run_async(TEN, aforever(lambda: asyncio.create_task(aask(aclient))))
    TEN.run(forever(in_a_new_pool))
    TEN.run(forever(lambda: Budget(model_calls=3).run(lambda: ask(client))))
    assert provider.bill.calls == 30


def test_a_wrappers_retries_on_top_of_the_sdks_count(provider, client):
    def twelve_times():
        for _ in range(12):
            with contextlib.suppress(openai.APIError):
                return ask(client)
        return "gave up"

    provider.script = rate_limited()
    assert Budget(model_calls=5).run(twelve_times).status == "incomplete"
    assert provider.bill.calls == 5


@pytest.mark.parametrize("lib", [httpx, httpx2])
def test_a_transport_that_retries_below_the_client_counts_each_attempt(provider, lib):
    class Retrying(lib.HTTPTransport):
        def handle_request(self, request):
            while (response := super().handle_request(request)).status_code == 500:
                response.close()
            return response

    class AsyncRetrying(lib.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            while (response := await super().handle_async_request(request)).status_code == 500:
                await response.aclose()
            return response

    provider.script = fails(500)
    post = {"url": f"{provider.base_url}/chat/completions", "json": {"model": "gpt-4o", "messages": HI}}
    outcomes = [
        TEN.run(lambda: lib.Client(transport=Retrying()).post(**post)),
        run_async(TEN, lambda: lib.AsyncClient(transport=AsyncRetrying()).post(**post)),
    ]
    assert (provider.bill.calls, [outcome.usage.model_calls for outcome in outcomes]) == (20, [10, 10])


def test_a_used_up_budget_sends_nothing_in_any_of_the_four_ways(provider, client, aclient):
    async def try_all():
        for stream in (False, True):
            with pytest.raises(openai.BadRequestError, match="0 of 0 model calls"):
                await asyncio.to_thread(ask, client, stream=stream)
            with pytest.raises(openai.BadRequestError):
                await aask(aclient, stream=stream)

    assert run_async(Budget(model_calls=0), try_all).status == "incomplete"
    assert provider.bill.calls == 0


def test_a_swallowed_stop_never_looks_like_success(provider, client):
    def agent():
        with contextlib.suppress(Exception):
            ask(client)
            ask(client)
        return "All done!"

    outcome = Budget(model_calls=1).run(agent)
    assert (outcome.status, outcome.value) == ("incomplete", None)
    assert outcome.partial == [{"model": "gpt-4o", "text": "Done."}, {"returned": "All done!"}]
    with pytest.raises(BudgetExceeded), Budget(model_calls=1).start():
        agent()


def test_using_exactly_the_budget_is_complete(provider, client):
    outcome = Budget(model_calls=1).run(lambda: ask(client))
    assert (outcome.status, outcome.value, outcome.stop) == ("complete", "Done.", None)


def test_the_users_own_exception_passes_through(provider, client):
    mine = KeyError("mine")
    with pytest.raises(KeyError) as caught, Budget().start() as run:
        ask(client)
        raise mine
    assert (caught.value, run.outcome.status, run.outcome.usage.model_calls) == (mine, "failed", 1)


def test_a_stop_keeps_every_finished_tool_result(provider):
    provider.script = never_finishes()
    outcome = Budget(model_calls=5).run(tool_loop())
    results = [step["result"] for step in outcome.partial]
    assert (len(results), results[:4]) == (5, provider.requests[-1].tool_results)


def test_a_child_that_never_finishes_spends_from_its_parent(provider, client):
    provider.script = never_parses()
    children = []
    child = Budget(model_calls=4)
    outcome = TEN.run(forever(lambda: children.append(child.run(forever(lambda: ask(client))))))
    assert (provider.bill.calls, outcome.stop.limit) == (10, 10)
    assert [each.usage.model_calls for each in children[:2]] == [4, 4]


def test_defaults_apply_to_the_outermost_run_only(provider, client):
    provider.script = never_parses()
    Budget(model_calls=30).run(lambda: Budget(name="child").run(forever(lambda: ask(client))))
    assert provider.bill.calls == 30


def test_a_childs_unhandled_stop_is_the_parents(provider, client):
    def parent():
        with Budget(model_calls=0).start():
            ask(client)

    assert Budget().run(parent).stop.limit == 0


def test_the_run_follows_work_into_pools_and_bound_threads(provider, client):
    provider.script = never_parses()
    with ThreadPoolExecutor(4) as pool:
        with Budget(model_calls=30).start() as run:
            list(pool.map(lambda _: ask(client), range(8)))
            thread = threading.Thread(target=run.bind(lambda: ask(client)))
            thread.start()
            thread.join()
            assert (run.usage.model_calls, run.remaining.model_calls) == (9, 21)
        assert pool.submit(current_run).result() is None


def test_work_that_outlives_its_run_stays_under_its_bounds(provider, client):
    provider.script = never_parses()
    later = TEN.run(lambda: current_run().bind(lambda: ask(client))).value
    for _ in range(10):
        later()
    with pytest.raises(openai.BadRequestError):
        later()
    assert provider.bill.calls == 10


def test_a_stream_that_is_read_after_the_run_is_charged(provider, client):
    with Budget().start() as run:
        stream = client.chat.completions.create(model="gpt-4o", messages=HI, stream=True)
    assert run.outcome.usage.estimated
    list(stream)
    assert (run.usage.usd, run.usage.estimated) == (provider.bill.usd, False)


def test_paid_calls_in_a_fan_out_finish_before_the_stop_cancels_them(provider, aclient):
    async def fan_out():
        async with asyncio.TaskGroup() as group:
            for _ in range(50):
                group.create_task(aask(aclient))

    provider.script = [Reply("Paid for.", delay=0.3)]
    outcome = run_async(TEN, fan_out)
    assert (provider.bill.calls, len(outcome.partial), outcome.usage.usd) == (10, 10, provider.bill.usd)


def test_cancelling_the_parent_stops_the_child(provider, client):
    provider.script = [Reply("One."), Reply("Two.", delay=30)]
    runs = []

    async def parent():
        runs.append(current_run())
        await asyncio.to_thread(Budget().run, forever(lambda: ask(client)))

    async def cancel():
        task = asyncio.create_task(Budget().arun(parent))
        while provider.bill.calls < 2:
            await asyncio.sleep(0.01)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel())
    time.sleep(0.2)
    assert (provider.bill.calls, runs[0].outcome.status) == (2, "cancelled")


def test_a_call_seen_by_both_layers_counts_once(provider, client):
    provider.script = never_parses()

    @bounded_model
    def streaming():
        yield ask(client, stream=True)

    for model in (bounded_model(bounded_model(lambda: ask(client))), lambda: list(streaming())):
        provider.reset()
        outcome = TEN.run(forever(model))
        assert (provider.bill.calls, outcome.usage.model_calls, outcome.hard) == (10, 10, True)
        assert outcome.usage.tokens == provider.bill.tokens


def test_parallel_calls_admitted_above_the_wire_all_go_out(provider, client):
    provider.script = answers()
    model = bounded_model(lambda: (time.sleep(0.2), ask(client)))
    with ThreadPoolExecutor(30) as pool:
        TEN.run(lambda: [future.exception() for future in [pool.submit(model) for _ in range(30)]])
    assert provider.bill.calls == 10


@pytest.mark.parametrize("lib", [httpx, httpx2])
class TestABareClientThatRaisesForStatus:
    BODY = {"model": "gpt-4o", "messages": HI}

    def test_sync(self, provider, lib):
        def agent():
            with lib.Client(base_url=provider.base_url) as http:
                while True:
                    http.post("/chat/completions", json=self.BODY).raise_for_status()

        provider.script = never_finishes()
        assert (TEN.run(agent).stop.bound, provider.bill.calls) == ("model_calls", 10)

    def test_async(self, provider, lib):
        async def agent():
            async with lib.AsyncClient(base_url=provider.base_url) as http:
                while True:
                    (await http.post("/chat/completions", json=self.BODY)).raise_for_status()

        provider.script = never_finishes()
        assert (run_async(TEN, agent).stop.bound, provider.bill.calls) == ("model_calls", 10)
