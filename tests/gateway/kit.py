import json
import ssl
import sys
import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer

import httpx

RUN = [sys.executable, "-m", "loopbound", "run"]
CHAT = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello."}]}
OPENAI = "https://api.openai.com/v1/chat/completions"


def python(code):
    return [sys.executable, "-c", code]


def curl(url, *options):
    """A command that sends the chat request."""
    return ["curl", "--silent", "--show-error", "--fail-with-body", url, "-d", json.dumps(CHAT), *options]


def client(env, **options):
    """An httpx client as a program with this environment would have it."""
    roots = ssl.create_default_context(cafile=env["SSL_CERT_FILE"])
    return httpx.Client(proxy=env["HTTPS_PROXY"], verify=roots, trust_env=False, timeout=30, **options)


@contextmanager
def serving(handler):
    """A plain HTTP server on loopback. Gives its port."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
