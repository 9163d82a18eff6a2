"""Responses over a WebSocket is bounded like any request. A live session is charged as it goes."""

import asyncio
import json
import threading
import time
from contextlib import contextmanager
from decimal import Decimal

import aiohttp
import openai
import pytest
from google import genai
from websockets.asyncio.client import connect as aconnect
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect
from websockets.sync.server import serve

from loopbound import Budget, Price
from loopbound.testing import Reply, hangs, rejects, repeats, verbose
from tests.wire.sdks import TLS

ENDS = ("response.completed", "response.incomplete", "response.done", "error")


def last_event(connection):
    return next(event for event in connection if event.type in ENDS)


def by_sync(gpt, times):
    with gpt.responses.connect() as connection:
        replies = []
        for n in range(times):
            connection.response.create(model="gpt-4o", input=f"Write part {n}.")
            replies.append(last_event(connection).response.output_text)
        return replies


def by_async(gpt, times):
    async def work():
        client, replies = openai.AsyncOpenAI(http_client=openai.DefaultAsyncHttpxClient(verify=TLS)), []
        async with client, client.responses.connect() as connection:
            for n in range(times):
                await connection.response.create(model="gpt-4o", input=f"Write part {n}.")
                while (event := await connection.recv()).type not in ENDS:
                    pass
                replies.append(event.response.output_text)
        return replies

    return asyncio.run(work())


def by_aiohttp(gpt, times):
    async def work():
        replies = []
        async with (
            aiohttp.ClientSession() as session,
            session.ws_connect(f"{gpt.base_url}responses") as socket,
        ):
            for n in range(times):
                await socket.send_json({"type": "response.create", "model": "gpt-4o", "input": f"Part {n}."})
                while (event := await socket.receive_json())["type"] not in ENDS:
                    pass
                replies.append(event["response"]["output"][-1]["content"][0]["text"])
        return replies

    return asyncio.run(work())


@pytest.fixture(params=[by_sync, by_async, by_aiohttp])
def agent(request, gpt):
    return lambda times: request.param(gpt, times)


def test_a_roomy_budget_changes_nothing(provider, agent):
    provider.script = lambda request: f"Part {request.number}."
    alone, bodies = agent(3), [each.body for each in provider.requests]
    provider.reset()

    outcome = Budget(usd=10).run(lambda: agent(3))

    assert (outcome.value, [each.body for each in provider.requests]) == (alone, bodies)
    assert (outcome.usage.model_calls, outcome.usage.usd, outcome.hard) == (3, provider.bill.usd, True)


def test_the_bill_stays_within_the_bound(provider, agent):
    provider.script = verbose(4000)

    outcome = Budget(usd=0.1).run(lambda: agent(30))

    assert Decimal("0.09") < provider.bill.usd == outcome.usage.usd <= Decimal("0.1")
    assert (outcome.stop.bound, outcome.hard) == ("usd", True)


def test_calls_are_counted(provider, agent):
    outcome = Budget(model_calls=4, repeats=None).run(lambda: agent(30))

    assert (provider.bill.calls, outcome.stop.bound) == (4, "model_calls")


def test_the_deadline_ends_a_wait_for_a_reply(provider, agent):
    provider.script, began = hangs(), time.monotonic()

    outcome = Budget(seconds=0.5, usd=1).run(lambda: agent(1))

    assert (outcome.stop.bound, outcome.usage.estimated) == ("seconds", True)
    assert time.monotonic() - began < 10


def test_a_cap_that_the_server_rejects_is_taken_out_again(provider, agent):
    provider.script = rejects("max_output_tokens", "Done.")

    outcome = Budget(usd=0.1).run(lambda: agent(1))

    assert (outcome.value, outcome.usage.model_calls) == (["Done."], 1)
    assert [each.cap is None for each in provider.requests] == [False, True]


def test_a_loop_is_stopped(provider, gpt):
    provider.script, tools = repeats(), [{"type": "function", "name": "look", "parameters": {}}]

    def work():
        given = {"input": "Find it."}
        with gpt.responses.connect() as connection:
            while not provider.cut_off:
                connection.response.create(model="gpt-4o", tools=tools, **given)
                response = last_event(connection).response
                result = {
                    "type": "function_call_output",
                    "call_id": response.output[-1].call_id,
                    "output": "No.",
                }
                given = {"input": [result], "previous_response_id": response.id}

    outcome = Budget(model_calls=20).run(work)

    assert (outcome.stop.bound, provider.bill.calls < 10) == ("repeats", True)


def test_each_lane_is_charged_its_own_replies_and_an_error_costs_no_money(provider, gpt):
    provider.script = [Reply(status=429), Reply("Long.", output_tokens=3000), "Short."]

    def work():
        with gpt.responses.connect() as connection:
            for lane, model in ("a", "gpt-4o"), ("b", "gpt-5"), ("a", "gpt-4o-mini"):
                connection.send(
                    {"type": "response.create", "model": model, "input": "Go.", "stream_id": lane}
                )
            return [last_event(connection).type for _ in range(3)]

    outcome = Budget(usd=10).run(work)

    assert outcome.value == ["error", "response.completed", "response.completed"]
    assert (outcome.usage.model_calls, outcome.usage.usd) == (3, provider.bill.usd)


def test_a_realtime_session_is_charged_each_turn_and_closed_at_the_bound(provider, gpt):
    provider.script, connections = Reply("Hi.", input_tokens=4000, output_tokens=1000), []

    def talk():
        connections.append(connection := gpt.realtime.connect(model="gpt-4o").enter())
        while not provider.cut_off:
            connection.response.create()
            last_event(connection)

    outcome = Budget(usd=0.11).run(talk)

    assert provider.bill.usd == outcome.usage.usd == Decimal("0.10")
    assert (outcome.stop.bound, outcome.hard) == ("usd", False)
    with pytest.raises(ConnectionClosed):
        connections[0].recv()


@contextmanager
def serving(events):
    """A server that answers a client's first message with these events. It gives its URL."""

    def answer(connection):
        connection.recv()
        try:
            for event in events:
                connection.send(json.dumps(event))
            for _ in connection:
                pass
        except ConnectionClosed:
            pass

    with serve(answer, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.socket.getsockname()[1]}"


def test_a_steered_response_is_followed_by_one_that_is_held_and_charged(gpt):
    def response(name, kind, tokens=0):
        usage = {"input_tokens": 400, "output_tokens": tokens}
        return {"type": f"response.{kind}", "response": {"id": name, "model": "gpt-4o", "usage": usage}}

    events = [response(name, *each) for name in "ab" for each in [("created",), ("completed", 900)]]

    def work():
        with gpt.with_options(base_url=f"{url}/v1").responses.connect() as connection:
            connection.response.create(model="gpt-4o", input="Go.")
            connection.response.steer(input="Faster.", previous_response_id=connection.recv().response.id)
            return [last_event(connection).response.id for _ in "ab"]

    with serving(events) as url:
        outcome, refused = Budget(usd=2).run(work), Budget(model_calls=1).run(work)

    assert (outcome.value, outcome.usage.model_calls, outcome.usage.usd) == (["a", "b"], 2, Decimal("0.02"))
    assert refused.stop.bound == "model_calls"


def test_audio_and_its_transcription_have_their_own_prices(gpt):
    taken = {"audio_tokens": 1000, "cached_tokens": 0}
    usage = {"input_tokens": 1000, "output_tokens": 1000, "input_token_details": taken}
    events = [
        {
            "type": "session.updated",
            "session": {"audio": {"input": {"transcription": {"model": "whisper-1"}}}},
        },
        {"type": "conversation.item.input_audio_transcription.completed", "usage": {"seconds": 10}},
        {"type": "response.created"},
        {
            "type": "response.done",
            "response": {"usage": usage | {"output_token_details": {"audio_tokens": 1000}}},
        },
    ]

    def talk():
        with gpt.with_options(base_url=f"{url}/v1").realtime.connect(model="gpt-realtime") as connection:
            connection.input_audio_buffer.append(audio="AAAA")
            last_event(connection)

    with serving(events) as url:
        outcome = Budget(usd=1).run(talk)

    assert (outcome.usage.model_calls, outcome.usage.usd) == (
        1,
        Decimal("0.032") + Decimal("0.064") + Decimal("0.001"),
    )


def test_a_session_that_is_billed_by_time_is_closed_before_its_next_minute(gpt):
    minutes = [{"type": "session.usage.updated", "usage": {"seconds": 60 * n}} for n in range(1, 30)]

    def talk():
        with gpt.with_options(base_url=f"{url}/v1").live.connect() as connection:
            connection.send({"type": "session.start", "session": {"model": "gpt-live-1"}})
            for _ in connection:
                pass

    with serving([{"type": "session.started", "session": {"model": "gpt-live-1"}}, *minutes]) as url:
        outcome = Budget(usd=0.22).run(talk)

    assert (outcome.stop.bound, outcome.usage.model_calls, round(outcome.usage.usd, 6)) == (
        "usd",
        1,
        Decimal("0.2"),
    )


def test_gemini_live_is_charged_each_turn(monkeypatch):
    def without_tls(url, additional_headers, **options):
        return aconnect(url.replace("wss:", "ws:"), additional_headers=additional_headers)

    monkeypatch.setattr(genai.live, "ws_connect", without_tls)
    usage = {"promptTokenCount": 1000, "responseTokenCount": 2000, "totalTokenCount": 3000}
    turn = [{"serverContent": {"modelTurn": {"parts": [{"text": "Hi."}]}}}, {"usageMetadata": usage}]

    async def talk():
        client = genai.Client(api_key="unused", http_options={"base_url": url})
        async with client.aio.live.connect(model="gemini-3.8-live") as session:
            async for _ in session.receive():
                pass

    with serving([{"setupComplete": {}}, *turn * 10]) as url:
        budget = Budget(model_calls=3, prices={"gemini-3.8-live": Price(input=1, output=2)})
        outcome = budget.run(lambda: asyncio.run(talk()))

    assert (outcome.stop.bound, outcome.usage.tokens, outcome.usage.usd) == (
        "model_calls",
        9000,
        Decimal("0.015"),
    )


@pytest.mark.parametrize("path", ["/chat", "/surveys/responses", "/realtime"])
def test_an_applications_own_socket_is_left_alone(path):
    def work():
        with connect(url.replace("http", "ws") + path) as connection:
            connection.send('{"type": "hello", "model": "gpt-4o"}')
            return connection.recv()

    with serving([{"type": "error"}]) as url:
        outcome = Budget(model_calls=0).run(work)

    assert (outcome.value, outcome.hard) == ('{"type": "error"}', True)


def test_an_applications_own_session_is_not_billed_by_time():
    def work():
        with connect(url.replace("http", "ws") + "/realtime") as connection:
            connection.send('{"type": "hello"}')
            return json.loads(connection.recv())

    with serving([started := {"type": "session.started", "session": {"user": "Ann"}}]) as url:
        outcome = Budget(usd=1).run(work)

    assert (outcome.value, outcome.usage.model_calls, outcome.hard) == (started, 0, True)


def test_a_live_turn_that_is_left_before_its_usage_clears_hard(gpt):
    def talk():
        with gpt.with_options(base_url=f"{url}/v1").realtime.connect(model="gpt-realtime") as connection:
            connection.response.create()
            connection.recv()

    with serving([{"type": "response.created"}]) as url:
        outcome = Budget(usd=1).run(talk)

    assert (outcome.usage.model_calls, outcome.hard) == (1, False)
