"""`run.environ()`, and what the gateway does with each kind of request to an exported base URL."""

import asyncio
import gzip
import json
import logging
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import anthropic
import httpx
import openai
import pytest
from google import genai

from loopbound import Budget, BudgetExceeded, set_strict, testing
from loopbound.gateway.messages import zstd
from loopbound.state.threads import spawn
from loopbound.testing import Provider, Reply
from tests.gateway.kit import CHAT
from tests.stores.agents import until


@pytest.fixture
def chat(outside):
    def chat(env, path="/chat/completions", **options):
        options = options or {"json": CHAT}
        return outside(
            lambda: httpx.post(env["OPENAI_BASE_URL"] + path, trust_env=False, timeout=30, **options)
        )

    return chat


def raw(env, head, body=b""):
    """A connection that has sent a chat request."""
    url = urlsplit(env["OPENAI_BASE_URL"])
    connection = socket.create_connection((url.hostname, url.port), 30)
    connection.sendall(
        f"POST {url.path}/chat/completions HTTP/1.1\r\nHost: x\r\n{head}\r\n\r\n".encode() + body
    )
    return connection


def test_the_python_sdks_spend_from_the_run_beside_its_own_calls(provider, outside):
    def calls():
        openai.OpenAI(base_url=env["OPENAI_BASE_URL"]).responses.create(model="gpt-5", input="Hello.")
        claude = anthropic.Anthropic(base_url=env["ANTHROPIC_BASE_URL"])
        with claude.messages.stream(
            model="claude-sonnet-5", max_tokens=99, messages=CHAT["messages"]
        ) as stream:
            stream.get_final_text()
        with genai.Client(http_options={"base_url": env["GOOGLE_GEMINI_BASE_URL"]}) as gemini:
            return gemini.models.generate_content(model="gemini-3.1-pro-preview", contents="Hello.").text

    with Budget(usd=2).start() as run:
        env = run.environ()
        assert outside(calls) == "Done."
        openai.OpenAI().chat.completions.create(**CHAT)
    assert (run.outcome.usage.model_calls, run.outcome.usage.usd) == (4, provider.bill.usd)


def test_the_gateway_ends_with_the_run_and_settles_a_call_in_flight(provider):
    provider.script, body = testing.hangs(), json.dumps(CHAT).encode()

    async def work():
        async with Budget().start() as run:
            env = run.environ()
            assert run.environ() == env
            connection = raw(env, f"Content-Length: {len(body)}", body)
            until(lambda: provider.bill.calls)
        return run, connection

    run, connection = asyncio.run(work())
    with connection:
        assert connection.recv(1) == b""
    assert run.outcome.usage.model_calls == 1 and run.outcome.usage.usd >= provider.bill.usd
    assert "loopbound-gateway" not in [thread.name for thread in threading.enumerate()]
    with pytest.raises(RuntimeError, match="has ended"):
        run.environ()


def test_a_program_that_keeps_asking_is_refused_every_time(provider, outside):
    def pester():
        with httpx.Client(base_url=env["OPENAI_BASE_URL"]) as client:
            return [client.post("/chat/completions", json=CHAT).status_code for _ in range(150)]

    with pytest.raises(BudgetExceeded), Budget(model_calls=1).start() as run:
        env = run.environ()
        statuses = outside(pester)
    assert (statuses, provider.bill.calls) == ([200] + [400] * 149, 1)


def test_other_requests_pass_through_and_cost_nothing(provider, outside):
    def others():
        client = openai.OpenAI(base_url=env["OPENAI_BASE_URL"], api_key="its-own")
        client.get("/models", cast_to=object)
        client.files.create(file=("notes.txt", b"x" * 3_000_000), purpose="user_data")
        claude = anthropic.Anthropic(base_url=env["ANTHROPIC_BASE_URL"])
        return claude.messages.count_tokens(model="claude-sonnet-5", messages=CHAT["messages"]).input_tokens

    with Budget(model_calls=0).start() as run:
        env = run.environ()
        counted = outside(others)
    listing, upload, count = provider.other_requests
    assert (listing.method, listing.path, upload.path) == ("GET", "/v1/models", "/v1/files")
    assert b"x" * 3_000_000 in upload.raw and counted == count.input_tokens > 0


def test_each_variable_leads_where_it_did_and_nowhere_else(provider, chat, monkeypatch):
    with Provider() as other, Budget().start() as run:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{other.url}/team%20a/v1/")
        env = run.environ()
        monkeypatch.setenv("OPENAI_BASE_URL", provider.base_url)
        assert run.environ()["OPENAI_BASE_URL"] == env["OPENAI_BASE_URL"]
        assert chat(env, json=CHAT, headers={"host": urlsplit(provider.url).netloc}).status_code == 200
        url = urlsplit(env["OPENAI_BASE_URL"])
        secret = url.path.split("/")[1]
        for path in ("", "/v1", f"/{secret}", f"/{secret}/99/v1", url.path.replace(secret, secret[:-1])):
            assert chat({"OPENAI_BASE_URL": f"http://{url.netloc}{path}"}).status_code == 404
    assert (url.hostname, provider.bill.calls) == ("127.0.0.1", 0) and len(secret) >= 32
    assert [request.path for request in other.requests] == ["/team a/v1/chat/completions"]


@pytest.mark.parametrize("direct", [False, True])
def test_a_proxy_is_used_upstream_and_not_for_the_gateway(provider, monkeypatch, direct):
    script = f"""curl -sf "$OPENAI_BASE_URL/chat/completions" -d '{json.dumps(CHAT)}'"""
    with Provider() as proxy, Budget().start() as run:  # a provider also answers a request for a whole URL
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1" if direct else "intranet")
        subprocess.run(["sh", "-c", script], env=run.environ(), check=True)
    asked, spared = (provider, proxy) if direct else (proxy, provider)
    assert [request.path for request in asked.requests] == ["/v1/chat/completions"]
    assert (spared.bill.calls, run.outcome.usage.model_calls) == (0, 1)


def test_a_client_that_leaves_ends_the_upstream_request(provider):
    provider.script, provider.stop_on_close = testing.drips(every=0.02), True
    body = json.dumps({**CHAT, "stream": True}).encode()
    with Budget().start() as run:
        with raw(run.environ(), f"Content-Length: {len(body)}", body) as connection:
            assert b"200 OK" in connection.recv(100)
            in_full = provider.bill.output_tokens
        until(lambda: provider.bill.output_tokens < in_full / 2)
        until(lambda: run.usage.usd >= provider.bill.usd)


def test_a_body_past_the_limit_is_refused_before_it_is_sent(provider):
    with Budget().start() as run, raw(run.environ(), "Content-Length: 100000001") as connection:
        assert b" 413 " in connection.recv(100)
    assert not provider.requests


def test_a_body_that_grows_past_the_limit_is_refused(provider, chat):
    with Budget().start() as run:
        response = chat(run.environ(), content=(b" " * 1_000_000 for _ in range(101)))
    assert response.status_code == 413 and "100,000,000 bytes" in response.text and not provider.requests


def test_compressed_requests_and_replies_are_read(provider, chat):
    provider.script = Reply("Small.", gzip=True)
    with Budget().start() as run:
        packed, env = gzip.compress(json.dumps(CHAT).encode()), run.environ()
        assert "Small." in chat(env, content=packed, headers={"content-encoding": "gzip"}).text
        assert chat(env, content=b"not packed", headers={"content-encoding": "gzip"}).status_code == 400
        assert chat(env, content=packed, headers={"content-encoding": "lzma"}).status_code == 415
        small = zstd.compress(json.dumps(CHAT).encode())
        assert "Small." in chat(env, content=small, headers={"content-encoding": "zstd"}).text
        bomb = zstd.compress(b" " * 100_000_001)
        assert chat(env, content=bomb, headers={"content-encoding": "zstd"}).status_code == 413
    assert (provider.bill.calls, run.outcome.usage.usd) == (2, provider.bill.usd)


def test_errors_pass_through_and_no_key_is_logged(provider, chat, caplog):
    caplog.set_level(logging.DEBUG)
    provider.script = [Reply(status=429, headers={"retry-after": "1"}), Reply("Lost.", drop="before")]
    with Budget().start() as run:
        env = run.environ()
        options = {"json": CHAT, "params": {"key": "hunter2"}, "headers": {"authorization": "Bearer hunter2"}}
        limited, lost = chat(env, **options), chat(env, **options)
        with raw(env, "Authorization : Bearer hunter2") as faulty:
            assert b" 400 " in faulty.recv(100)
    assert (limited.status_code, limited.headers["retry-after"], lost.status_code) == (429, "1", 502)
    ours = [logging.Formatter().format(each) for each in caplog.records if not each.name.startswith("http")]
    assert "hunter2" not in f"{ours} {lost.text} {run.outcome.model_dump_json()}"
    assert provider.bill.calls == 2


def test_a_stream_that_breaks_upstream_does_not_look_whole(provider):
    provider.script = Reply("One two three four.", drop="mid")
    script = f"""curl -s "$OPENAI_BASE_URL/chat/completions" -d '{json.dumps({**CHAT, "stream": True})}'"""
    with Budget().start() as run:
        assert subprocess.run(["sh", "-c", script], env=run.environ()).returncode == 18  # a partial reply
    assert run.outcome.usage.estimated


def test_a_redirect_does_not_lead_a_call_out_of_the_run(provider, chat):
    with Provider() as other, Budget().start() as run:
        moved = [
            Reply(status=307, headers={"location": f"{each.url}/v2/chat/completions"})
            for each in (provider, other)
        ]
        provider.script = [moved[0], "Here.", moved[1]]
        first, second = (chat(run.environ(), json=CHAT, follow_redirects=True) for _ in range(2))
    assert "Here." in first.text and run.outcome.usage.model_calls == 1
    assert (second.status_code, other.bill.calls) == (502, 0)


def test_strict_mode_lets_the_gateway_work(provider):
    script = f"""curl -sf "$OPENAI_BASE_URL/chat/completions" -d '{json.dumps(CHAT)}'"""
    set_strict()
    try:
        with Budget().start() as run:
            subprocess.run(["sh", "-c", script], env=run.environ(), check=True)
    finally:
        set_strict(False)
    assert provider.bill.calls == run.outcome.usage.model_calls == 1


def test_an_upstream_that_is_down_costs_nothing(chat, monkeypatch):
    with socket.socket() as closed, Budget().start() as run:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/v1")
        env = run.environ()
        response = chat(env)
    assert (response.status_code, run.outcome.usage.usd) == (502, 0)
    assert "hunter2" not in response.text + env["OPENAI_BASE_URL"]


def test_the_programs_own_key_reaches_the_upstream(chat, monkeypatch):
    class Echo(BaseHTTPRequestHandler):  # the scripted provider keeps no keys
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(401)
            self.end_headers()
            self.wfile.write(f"{self.path} {self.headers['authorization']}".encode())

    with HTTPServer(("127.0.0.1", 0), Echo) as server, Budget().start() as run:
        spawn(server.handle_request, "echo")
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        response = chat(
            run.environ(), "/chat/completions?key=a%2Fb", json=CHAT, headers={"authorization": "Its own"}
        )
    assert (response.status_code, response.text) == (401, "/v1/chat/completions?key=a%2Fb Its own")


def test_a_client_that_gives_up_waiting_ends_the_upstream_request(monkeypatch):
    body = json.dumps(CHAT).encode()
    with socket.create_server(("127.0.0.1", 0)) as server, Budget().start() as run:
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.getsockname()[1]}/v1")
        with raw(run.environ(), f"Content-Length: {len(body)}", body):
            upstream, _ = server.accept()
            assert upstream.recv(4) == b"POST"
        with upstream, upstream.makefile("rb") as rest:
            upstream.settimeout(10)
            assert b"Hello." in rest.read()  # which returns only at a hang-up


def test_a_background_reply_is_charged_its_usage_once_it_is_fetched(chat, outside, monkeypatch):
    class Background(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.answer(status="queued")

        def do_GET(self):
            self.answer(status="completed", usage={"input_tokens": 10, "output_tokens": 20})

        def answer(self, **fields):
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"id": "resp_1", "output": [], **fields}).encode())

    with HTTPServer(("127.0.0.1", 0), Background) as server, Budget().start() as run:
        spawn(lambda: [server.handle_request() for _ in range(2)], "background")
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        env = run.environ()
        chat(env, "/responses", json={"model": "gpt-5", "input": "Hello.", "background": True})
        assert run.usage.tokens > 1000
        assert "completed" in outside(lambda: httpx.get(env["OPENAI_BASE_URL"] + "/responses/resp_1")).text
    assert run.outcome.usage.tokens == 30
