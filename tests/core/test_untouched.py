"""What is not a model call inside a run is left alone."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock
from uuid import UUID

import httpx
import httpx2
import openai
import pytest

import loopbound
from loopbound import Budget
from loopbound.adapter import HookMissing, patch
from loopbound.testing import Reply, never_parses
from tests.core.agents import HI, aask, ask, forever, run_async

each_lib = pytest.mark.parametrize("lib", [httpx, httpx2])


def seen(request):
    return request.method, request.path, request.headers, request.raw


@each_lib
def test_other_traffic_is_byte_for_byte_the_same(provider, lib):
    def traffic():
        lib.get(f"{provider.url}/v1/models")
        lib.post(f"{provider.url}/log", json={"model": "gpt-4o", "messages": HI, "response": "Hello."})
        lib.post(f"{provider.url}/upload", content=iter([b"a", b"b"]))

    traffic()
    assert Budget(model_calls=0).run(traffic).status == "complete"
    requests = list(map(seen, provider.other_requests))
    assert requests[:3] == requests[3:]


def test_model_calls_are_the_same_unpatched_outside_a_run_and_under_the_default_budget(provider, client):
    loopbound.unpatch()
    ask(client)
    ask(client, stream=True)
    Budget().run(lambda: ask(client))
    ask(client)
    ask(client, stream=True)
    unpatched, unpatched_stream, inside, outside, outside_stream = map(seen, provider.requests)
    assert (inside, outside, outside_stream) == (unpatched, unpatched, unpatched_stream)


@each_lib
@pytest.mark.parametrize("gzip", [False, True])
def test_a_reply_can_still_be_read_raw(provider, lib, gzip):
    def relay():
        with lib.stream(
            "POST", f"{provider.base_url}/chat/completions", json={"model": "o3", "messages": HI}
        ) as r:
            raw = b"".join(r.iter_raw())
        return raw.startswith(b"\x1f\x8b"), r.elapsed.total_seconds() > 0

    provider.script = [Reply("Raw.", gzip=gzip)]
    outcome = Budget().run(relay)
    assert (outcome.value, outcome.usage.usd) == ((gzip, True), provider.bill.usd)


def test_a_client_whose_hook_reads_the_stream_first_is_still_charged_exactly(provider):
    client = openai.OpenAI(http_client=httpx2.Client(event_hooks={"response": [httpx2.Response.read]}))
    outcome = Budget().run(lambda: ask(client, stream=True))
    assert (outcome.value, outcome.usage.usd) == ("Done.", provider.bill.usd)


def test_a_client_that_hands_its_request_to_another_counts_once(provider):
    class Relay(httpx2.BaseTransport):
        def handle_request(self, request):
            return httpx2.Client().send(request, stream=True)

    provider.script = never_parses()
    client = openai.OpenAI(http_client=httpx2.Client(transport=Relay()))
    Budget(model_calls=4, tokens=1000).run(forever(lambda: ask(client)))
    assert provider.bill.calls == 4


def test_a_model_request_that_cannot_be_read_is_not_sent(provider):
    outcome = Budget().run(lambda: httpx.post(f"{provider.base_url}/chat/completions", content=b"\x1f\x8b"))
    assert (outcome.stop.bound, provider.requests, provider.other_requests) == ("fault", [], [])


def test_every_patch_can_be_undone():
    def patched():
        return [
            hasattr(method, "__wrapped__")
            for lib in (httpx, httpx2)
            for method in (lib.Client.send, lib.AsyncClient.send, lib.HTTPTransport.handle_request)
        ] + [hasattr(ThreadPoolExecutor.submit, "__wrapped__")]

    Budget().run(int)
    assert all(patched())
    loopbound.unpatch()
    assert not any(patched())


def test_importing_patches_nothing_and_loads_nothing_heavy():
    code = (
        "import sys, concurrent.futures as f, loopbound;"
        "assert not hasattr(f.ThreadPoolExecutor.submit, '__wrapped__');"
        "heavy = {'httpx', 'httpx2', 'genai_prices', 'sqlite3', 'psycopg', 'typer', 'opentelemetry'};"
        "assert not heavy & set(sys.modules), heavy & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_method_that_has_moved_is_a_clear_error():
    with pytest.raises(HookMissing, match=r"Client\.transmit"):
        patch(httpx.Client, "transmit", print)


def test_strict_mode_refuses_a_model_call_outside_any_run(provider, client, aclient):
    loopbound.set_strict()
    try:
        with pytest.raises(openai.BadRequestError, match="Strict mode"):
            ask(client)
        with pytest.raises(RuntimeError, match="Strict mode"):
            loopbound.bounded_model(str)()
        assert httpx.get(f"{provider.url}/health").is_success
        assert run_async(Budget(), lambda: aask(aclient)).value == "Done."
    finally:
        loopbound.set_strict(False)
    assert provider.bill.calls == 1


def test_a_program_that_fixes_its_uuids_keeps_them_all_and_its_runs_stay_apart(monkeypatch):
    monkeypatch.setattr("uuid.uuid4", fixed := Mock(return_value=UUID(int=1)))
    first, second = (Budget().run(str) for _ in range(2))
    assert (first.run_id != second.run_id, fixed.call_count) == (True, 0)
