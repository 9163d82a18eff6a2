"""A world of loopback only, in which every name is 127.0.0.1 and the scripted provider plays the vendors."""

import os
import socket
import socketserver
import threading
from http.server import BaseHTTPRequestHandler

import pytest

from loopbound.testing import Provider
from tests.gateway.internet import Internet
from tests.gateway.kit import serving

# Dollars for a million tokens, as genai-prices has them, of models that the scripted provider lacks.
PRICES = {
    "gpt-5.4": {"input": "2.5", "output": 15},
    "claude-haiku-5-5": {"input": "0.1", "output": "0.5"},
    "deepseek-chat": {"input": "0.14", "output": "0.28"},
}


class Names(socketserver.BaseRequestHandler):
    """A DNS server that gives 127.0.0.1 for every name, and no IPv6 address."""

    def handle(self):
        query, server = self.request
        question = query[12 : query.index(0, 12) + 5]
        answers = [b"\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4\x7f\0\0\1"] * question.endswith(b"\0\1\0\1")
        header = query[:2] + b"\x81\x80\0\1\0%c\0\0\0\0" % len(answers)
        server.sendto(b"".join([header, question, *answers]), self.client_address)


@pytest.fixture(scope="session", autouse=True)
def _only_loopback():
    if "LOOPBOUND_TEST_PROGRAMS" not in os.environ:
        pytest.skip("run these with `nox -s programs`")
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "These programs must have no network."
    with socketserver.UDPServer(("127.0.0.1", 53), Names) as server:
        threading.Thread(target=server.serve_forever).start()
        yield
        server.shutdown()


@pytest.fixture
def provider():
    with Provider(prices=PRICES) as provider:
        yield provider


@pytest.fixture
def elsewhere():
    """The requests to hosts that are no vendor's, which all get a 404."""
    return []


@pytest.fixture
def internet(provider, program, elsewhere, tmp_path):
    class NotFound(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            elsewhere.append((self.headers["host"], self.command, self.path.partition("?")[0]))
            self.send_error(404)

        do_HEAD = do_POST = do_GET

        def log_message(self, *_):
            pass

    with serving(NotFound) as port, Internet(provider, tmp_path, https_port=443) as internet:
        internet.ports[program.host], internet.default_port = internet.default_port, port
        yield internet
