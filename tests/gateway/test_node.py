"""Node's own clients ignore HTTPS_PROXY, and are bounded all the same."""

import socket
from pathlib import Path

import pytest

from loopbound import testing
from tests.gateway.kit import OPENAI

CLIENTS = str(Path(__file__).parent / "node" / "clients.js")
pytestmark = pytest.mark.usefixtures("node_agent", "internet")


@pytest.fixture(autouse=True)
def _only_loopback(provider, monkeypatch, tmp_path):
    """If a client went round the gateway, it must not find the real host."""
    guard = tmp_path / "no-names.cjs"
    guard.write_text('require("dns").lookup = (host) => { throw new Error(`Looked up ${host}`) };')
    monkeypatch.setenv("NODE_OPTIONS", f"--require {guard}")
    provider.script = testing.never_finishes()


@pytest.mark.parametrize(
    "client, is_secure",
    [("fetch", True), ("fetch", False), ("agent", True), ("agent", False), ("http2", True)],
)
def test_each_client_is_bounded(run, provider, client, is_secure):
    url = OPENAI if is_secure else f"{provider.base_url}/chat/completions"
    status, out, err = run("--model-calls", 3, "--grace", "20s", "node", CLIENTS, client, url)
    assert (status, out, provider.bill.calls) == (3, "400\n", 3), err


@pytest.mark.parametrize("vendor, path", [("openai", "/v1/chat/completions"), ("anthropic", "/v1/messages")])
def test_the_sdks_reach_their_own_hosts_and_paths(run, provider, node_agent, vendor, path):
    assert run("--model-calls", 3, *node_agent, vendor, "ask").status == 3
    assert [(each.headers["host"], each.path) for each in provider.requests] == [
        (f"api.{vendor}.com", path)
    ] * 3


def test_another_host_is_tunnelled(run, provider):
    status, out, err = run("node", CLIENTS, "fetch", "https://other.example/search")
    assert (status, out, len(provider.other_requests)) == (0, "200\n", 5)
    assert "Tunnelled without a look: other.example." in err


def test_other_sockets_and_the_programs_own_options_are_left_alone(run):
    with socket.create_server(("127.0.0.1", 0)) as database:
        port = database.getsockname()[1]
        code = f"""
const socket = require("net").connect({{ host: "127.0.0.1", port: {port} }}, () => {{
  console.log(socket.remotePort, process.env.NODE_OPTIONS.includes("no-names"));
  socket.destroy();
}});"""
        assert run("node", "-e", code).out == f"{port} true\n"
