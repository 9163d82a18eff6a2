"""The program talks to the hosts that it would have talked to, and its model calls there are bounded."""

import hashlib
import io
import json
import os
import re
import socket
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import boto3
import httpx
import pytest
import websockets.sync.client
import websockets.sync.server
from botocore.config import Config
from botocore.exceptions import ClientError
from genai_prices.data_snapshot import get_snapshot
from google import genai

from loopbound import Budget, current_run, testing
from loopbound.gateway.hosts import PROVIDERS, Hosts
from loopbound.testing import Reply
from tests.gateway.kit import CHAT, OPENAI, client, curl, python, serving
from tests.stores.agents import until


def looping(command):
    return ["sh", "-c", 'while "$@"; do :; done', "loop", *command]


@pytest.fixture(autouse=True)
def _runaway(provider):
    provider.script = testing.never_finishes()


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_a_program_with_the_vendors_url_in_its_code_is_bounded(run, provider, internet, version):
    status, out, err = run("--model-calls", 3, *looping(curl(OPENAI, version, "-w", " HTTP/%{http_version}")))
    assert (status, provider.bill.calls, set(internet.asked)) == (3, 3, {"api.openai.com"})
    assert out.endswith(version.replace("--http", "HTTP/")) and "Tunnelled" not in err
    assert provider.requests[0].headers["host"] == "api.openai.com"


def test_no_base_url_is_set_and_a_providers_is_not_changed(internet, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "https://api.anthropic.com")
    with Budget().start() as run:
        changed = {name for name, value in run.environ().items() if os.environ.get(name) != value}
    assert changed and not [name for name in changed if re.search("_URL|_BASE|_ENDPOINT", name)]


def test_a_private_server_in_the_programs_own_settings_gets_the_calls_and_is_bounded(run, provider, internet):
    Path(".env").write_text(f"export URL={provider.base_url}")
    script = f""". ./.env; curl -sf "${{OPENAI_BASE_URL:-$URL}}/chat/completions" -d '{json.dumps(CHAT)}'"""
    status, _, _ = run("--model-calls", 3, *looping(["sh", "-c", script]))
    assert (status, provider.bill.calls, internet.asked) == (3, 3, [])


def test_another_host_is_tunnelled_and_named_until_the_flag_names_it(run, provider, internet):
    private = curl("https://llm.corp.example/v1/chat/completions")
    status, _, err = run("--usd", 1, *private, "--cacert", internet.trust["SSL_CERT_FILE"])
    assert (status, provider.bill.calls) == (4, 1)  # it trusted only the real root, so nothing was decrypted
    assert "Tunnelled without a look: llm.corp.example. If one serves models, name it with --host." in err
    assert run("--usd", 1, *private).status == 4  # and it still has the roots that it had
    for named in ("llm.corp.example", "*.corp.example"):
        provider.reset()
        assert run("--model-calls", 2, "--host", named, *looping(private)).status == 3
        assert provider.bill.calls == 2


@pytest.mark.parametrize("hosts, calls", [([], 0), (["llm.corp.example"], 1)])
def test_in_python_a_tunnelled_host_is_named_too(internet, hosts, calls):
    with Budget(usd=1).start() as run:
        command = curl("https://llm.corp.example/v1/chat/completions")
        subprocess.run(command, env=run.environ(hosts=hosts), check=True)
    assert (run.outcome.usage.model_calls, run.outcome.hard) == (calls, bool(hosts))
    assert ("llm.corp.example" in run.outcome.summary()) != bool(hosts)


def test_a_program_that_ignores_proxies_is_bounded_by_a_redirect(run, provider, internet, monkeypatch):
    monkeypatch.setenv("LLM_URL", "https://api.openai.com/v1")
    script = f"""curl -sf --noproxy '*' "$LLM_URL/chat/completions" -d '{json.dumps(CHAT)}'"""
    # It asks only the gateway, since no other host on the way is a real one.
    only_loopback = f'case "$LLM_URL" in http://127.0.0.1:*) {script};; *) false;; esac'
    status, _, _ = run("--model-calls", 2, "--redirect", "LLM_URL", *looping(["sh", "-c", only_loopback]))
    assert (status, provider.bill.calls, set(internet.asked)) == (3, 2, {"api.openai.com"})


@pytest.mark.parametrize(
    "given, kept",
    [
        ("*", ""),
        ("api.openai.com, localhost", "localhost"),
        (".azure.com,10.0.0.0/8,corp.example", "10.0.0.0/8,corp.example"),
        ("mine.openai.azure.com:443,::1", "::1"),
    ],
)
def test_no_proxy_cannot_lead_a_provider_round_the_gateway(monkeypatch, given, kept):
    monkeypatch.setenv("NO_PROXY", given)
    with Budget().start() as run:
        assert run.environ()["NO_PROXY"] == run.environ()["no_proxy"] == kept


def test_a_socks_proxy_is_refused_and_not_gone_round(run, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://me:hunter2@127.0.0.1:1")
    status, out, err = run("echo", "started")
    assert (status, out) == (2, "") and "HTTPS_PROXY" in err and "hunter2" not in err


def test_every_provider_in_the_price_list_has_a_host():
    hosts = [pattern.replace("*", "x") for pattern in PROVIDERS.split()]
    for provider in get_snapshot().providers:
        without_path = re.sub(r"(?<=[a-z)])/[a-z(].*", "", provider.api_pattern)
        assert any(re.match(without_path, f"https://{host}/") for host in hosts), provider.id
    others = ["storage.googleapis.com", "s3.us-east-1.amazonaws.com", "api.openai.com.example", "github.com"]
    assert not any(host in Hosts() for host in others)


def test_bedrocks_signed_calls_are_counted_and_held(provider, internet, outside):
    keys = provider.aws_env
    provider.script = lambda request: Reply(f"Reply {request.number}", output_tokens=2000)

    def ask(env):
        bedrock = boto3.Session(keys["AWS_ACCESS_KEY_ID"], keys["AWS_SECRET_ACCESS_KEY"]).client(
            "bedrock-runtime",
            "us-east-1",
            verify=env["AWS_CA_BUNDLE"],
            config=Config(proxies={"https": env["HTTPS_PROXY"]}),
        )
        with pytest.raises(ClientError, match="loopbound"):
            for n in range(50):
                bedrock.converse(
                    modelId="global.anthropic.claude-sonnet-4-5-20250929-v1:0",
                    messages=[{"role": "user", "content": [{"text": f"Question {n}"}]}],
                    inferenceConfig={"maxTokens": 2000},
                )

    def work():
        env = current_run().environ()
        outside(lambda: ask(env))

    outcome = Budget(usd="0.20").run(work)
    assert (outcome.stop.bound, outcome.hard, provider.bill.failed) == ("usd", True, 0)
    assert Decimal("0.15") < outcome.usage.usd == provider.bill.usd <= Decimal("0.20")
    assert set(internet.asked) == {"bedrock-runtime.us-east-1.amazonaws.com"}


def test_http2_carries_parallel_calls_large_bodies_and_a_stream_that_is_left(provider, internet, outside):
    def calls(env):
        with client(env, http1=False, http2=True) as http:
            provider.script = lambda request: Reply(f"Reply {request.number}. " + "long " * 3000, delay=0.2)
            with ThreadPoolExecutor(4) as pool:
                http.get("https://api.openai.com/v1/models")
                replies = list(pool.map(lambda _: http.post(OPENAI, json=CHAT), range(4)))
            assert {(each.http_version, each.json()["object"]) for each in replies} == {
                ("HTTP/2", "chat.completion")
            }
            http.put("https://api.openai.com/v1/files/7", content=iter([b"x" * 9_000_000])).raise_for_status()
            provider.script, provider.stop_on_close = testing.drips(every=0.02), True
            with http.stream("POST", OPENAI, json=CHAT | {"stream": True}) as stream:
                next(stream.iter_bytes())
                in_full = provider.bill.output_tokens
        until(lambda: provider.bill.output_tokens < in_full)

    with Budget(usd=5).start() as run:
        env = run.environ()
        outside(lambda: calls(env))
    assert provider.peak_concurrency > 1 and len(provider.other_requests[-1].raw) == 9_000_000
    assert run.outcome.usage.model_calls == provider.bill.calls == 5


def test_an_http2_stream_that_breaks_upstream_does_not_look_whole(provider, internet):
    provider.script = Reply("One two three four.", drop="mid")
    command = ["curl", "-s", "--http2", OPENAI, "-d", json.dumps(CHAT | {"stream": True})]
    with Budget().start() as run:
        assert subprocess.run(command, env=run.environ()).returncode == 92  # the stream was reset


def test_grpc_is_tunnelled_and_the_run_is_not_hard(internet):
    roots = ssl.create_default_context(cafile=internet.trust["SSL_CERT_FILE"])
    roots.set_alpn_protocols(["h2"])
    with Budget().start() as run:
        proxy = httpx.URL(run.environ()["HTTPS_PROXY"])
        login = httpx.BasicAuth(proxy.username, proxy.password)._auth_header
        with socket.create_connection((proxy.host, proxy.port), 30) as tunnel:
            tunnel.sendall(f"CONNECT api.x.ai:443 HTTP/1.1\r\nProxy-Authorization: {login}\r\n\r\n".encode())
            assert b" 200 " in tunnel.recv(100)
            roots.wrap_socket(tunnel, server_hostname="api.x.ai").close()
    assert not run.outcome.hard and "gRPC calls to api.x.ai" in run.outcome.warnings[0]


class Files(BaseHTTPRequestHandler):
    """Gemini's resumable upload, which names a file after the hash of its bytes."""

    def do_POST(self):
        digest, left = hashlib.md5(), int(self.headers["content-length"])
        while left:
            digest.update(chunk := self.rfile.read(min(left, 2**20)))
            left -= len(chunk)
        is_start = "upload_id" not in self.path
        self.send_response(200)
        self.send_header("x-goog-upload-url", f"{self.url()}/upload/v1beta/files?upload_id=7")
        self.send_header("x-goog-upload-status", "active" if is_start else "final")
        self.end_headers()
        self.wfile.write(json.dumps({"file": {"name": f"files/{digest.hexdigest()}"}}).encode())

    def url(self):
        return f"http://{self.headers['host']}"

    def log_message(self, *_):
        pass


def test_a_gemini_upload_works_at_an_exported_base_url(monkeypatch, outside):
    def upload(base_url):
        options = {"base_url": base_url}
        with genai.Client(http_options=options) as gemini:
            config = {"mime_type": "text/plain", "http_options": options}
            return gemini.files.upload(file=io.BytesIO(b"notes"), config=config).name

    with serving(Files) as port, Budget().start() as run:
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", f"http://127.0.0.1:{port}")
        base_url = run.environ()["GOOGLE_GEMINI_BASE_URL"]
        assert outside(lambda: upload(base_url)) == f"files/{hashlib.md5(b'notes').hexdigest()}"


def test_an_upload_may_be_larger_than_a_model_call(outside):
    content = bytes(101_000_000)

    def upload():
        with client(env) as http:
            return http.post(f"http://127.0.0.1:{port}/v1/files", content=content).json()["file"]["name"]

    with serving(Files) as port, Budget().start() as run:
        env = run.environ()
        assert outside(upload) == f"files/{hashlib.md5(content).hexdigest()}"


def test_a_local_server_that_is_down_does_not_seem_to_answer(run):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert run("curl", "-s", f"http://127.0.0.1:{closed.getsockname()[1]}/health").status == 52


@pytest.mark.parametrize("host", ["mine.cognitiveservices.azure.com", "chat.example"])
def test_a_websocket_works_as_it_does_alone(internet, outside, host):
    def echo(connection):
        connection.send(connection.request.path + " " + connection.request.headers["authorization"])
        for _ in range(2):
            connection.send(connection.recv())
        connection.close(4001, "Bye.")

    def talk(env):
        with websockets.sync.client.connect(
            f"wss://{host}/v1/events?a=%2F",
            proxy=env["https_proxy"],
            ssl=ssl.create_default_context(cafile=env["SSL_CERT_FILE"]),
            subprotocols=["two"],
            additional_headers={"authorization": "Its own"},
        ) as connection:
            assert connection.ping().wait(30)
            connection.send("text")
            connection.send(b"\xff" * 500_000)
            heard = [connection.recv() for _ in range(3)]
            with pytest.raises(websockets.ConnectionClosed):
                connection.recv()
            return heard, connection.subprotocol, connection.close_code, connection.close_reason

    with websockets.sync.server.serve(echo, "127.0.0.1", 0, subprotocols=["one", "two"]) as server:
        threading.Thread(target=server.serve_forever).start()
        internet.ports[host] = server.socket.getsockname()[1]
        with Budget().start() as run:
            env = run.environ()
            assert outside(lambda: talk(env)) == outside(lambda: talk(os.environ))


def test_an_applications_own_socket_does_not_pass_for_a_model_call(internet, outside):
    def talk(env):
        for host in ("app.corp.example", "llm.corp.example"):
            with websockets.sync.client.connect(
                f"wss://{host}/realtime",
                proxy=env["https_proxy"],
                ssl=ssl.create_default_context(cafile=env["SSL_CERT_FILE"]),
            ) as connection:
                connection.send("Hello")
                assert connection.recv() == "Hello"

    with websockets.sync.server.serve(lambda each: each.send(each.recv()), "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever).start()
        internet.ports["app.corp.example"] = internet.ports["llm.corp.example"] = server.socket.getsockname()[
            1
        ]
        with Budget(usd=1).start() as run:
            env = run.environ(hosts=["app.corp.example"])
            outside(lambda: talk(env))

    assert not run.outcome.hard  # no call was seen, so the tunnelled host may have had them


def over_a_websocket(env, times):
    """The last event of each response, until one is an error."""
    roots, ends = ssl.create_default_context(cafile=env["SSL_CERT_FILE"]), []
    url, event = "wss://api.openai.com/v1/responses", {"type": "response.create", "model": "gpt-4o"}
    with websockets.sync.client.connect(url, proxy=env["https_proxy"], ssl=roots) as connection:
        while len(ends) < times and not (ends and ends[-1]["type"] == "error"):
            connection.send(json.dumps(event | {"input": f"Question {len(ends)}"}))
            last = ("response.completed", "response.incomplete", "error")
            ends.append(next(each for each in map(json.loads, connection) if each["type"] in last))
    return ends


@pytest.mark.parametrize(
    "limits, script",
    [
        ({"model_calls": 3}, testing.never_finishes()),
        ({"usd": "0.10"}, testing.verbose(3000)),
        ({"seconds": 2}, testing.hangs()),
    ],
)
def test_responses_over_a_websocket_meet_each_bound(provider, internet, outside, limits, script):
    provider.script, ends = script, []

    def work():
        env = current_run().environ()
        ends.extend(outside(lambda: over_a_websocket(env, 20)))

    outcome = Budget(**limits).run(work)
    assert [outcome.stop.bound] == list(limits) and outcome.usage.model_calls == provider.bill.calls
    assert 0 < provider.bill.calls <= limits.get("model_calls", 5)
    assert provider.bill.usd <= min(outcome.usage.usd, Decimal("0.10"))
    assert ends[-1]["status"] == 400 and outcome.stop.detail in ends[-1]["error"]["message"]


def test_responses_over_a_websocket_are_unchanged_under_a_roomy_budget(provider, internet, outside):
    over_a_websocket(os.environ, 2)
    alone = [each.body for each in provider.requests]
    provider.reset()
    with Budget(usd=50).start() as run:
        env = run.environ()
        ends = outside(lambda: over_a_websocket(env, 2))
    assert [end["type"] for end in ends] == ["response.completed"] * 2
    assert [each.body for each in provider.requests] == alone
    assert (run.outcome.usage.usd, run.outcome.hard) == (provider.bill.usd, True)


def test_a_paid_request_that_is_no_model_call_meets_the_bound_too(run, provider, internet):
    speech = json.dumps({"model": "tts-1", "input": "word " * 400, "voice": "alloy"})
    speak = ["curl", "-sf", "https://api.openai.com/v1/audio/speech", "--json", speech]
    assert run("--usd", "0.10", *looping(speak)).status == 3
    assert 0 < provider.bill.usd <= Decimal("0.10")


def test_a_call_is_not_redirected_to_where_it_would_not_be_seen(provider, internet, outside):
    hosts = ("eu.api.openai.com", "llm.corp.example")
    moved = [Reply(status=307, headers={"location": f"https://{host}/v1/chat/completions"}) for host in hosts]
    provider.script = [moved[0], "Here.", moved[1]]

    def ask():
        with client(env, follow_redirects=True) as http:
            return [http.post(OPENAI, json=CHAT).status_code for _ in range(2)]

    with Budget().start() as run:
        env = run.environ()
        assert outside(ask) == [200, 502]
    assert run.outcome.usage.model_calls == 1 and hosts[1] not in internet.asked


def test_the_python_clients_find_the_gateway_by_themselves(run, provider, internet):
    code = f"""
import json, urllib.request, httpx, requests
httpx.post({OPENAI!r}, json={CHAT}).raise_for_status()
requests.post({OPENAI!r}, json={CHAT}).raise_for_status()
urllib.request.urlopen({OPENAI!r}, json.dumps({CHAT}).encode()).read()
"""
    status, _, err = run("--usd", 5, *python(code))
    assert (status, provider.bill.calls) == (0, 3) and "complete (3 model calls" in err
