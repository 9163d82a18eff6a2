"""What decrypting a program's traffic must not cost it."""

import os
import socket
import ssl
import stat
import subprocess
import tempfile
from base64 import b64encode
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
import trustme

from loopbound import Budget
from loopbound.gateway.authority import Authority
from loopbound.gateway.hosts import Hosts
from tests.gateway.kit import CHAT, OPENAI, curl

HOST = "api.openai.com"
WRONG = {
    "from an unknown authority": lambda ca: trustme.CA().issue_cert(HOST),
    "for another host": lambda ca: ca.issue_cert("other.example"),
    "expired": lambda ca: ca.issue_cert(HOST, not_after=datetime(2020, 1, 1, tzinfo=UTC)),
}


@pytest.mark.parametrize("wrong", WRONG)
def test_a_host_with_a_wrong_certificate_is_sent_nothing(provider, internet, wrong):
    internet.certificates[HOST] = WRONG[wrong](internet.ca)
    with Budget().start() as run:
        refused = subprocess.run(
            curl(OPENAI, "--insecure"), env=run.environ(), capture_output=True, text=True
        )
        assert "502" in refused.stderr and "Certificate" in refused.stdout
        assert (provider.requests, run.usage.usd) == ([], 0)
        del internet.certificates[HOST]
        subprocess.run(curl(OPENAI), env=run.environ(), check=True)
    assert provider.bill.calls == 1


def test_another_local_process_cannot_use_the_proxy(provider, internet):
    with Budget().start() as run:
        proxy = urlsplit(run.environ()["HTTPS_PROXY"])
        for login in ("", "loopbound:guess@", f"loopbound:{proxy.password[:-1]}@"):
            env = run.environ() | dict.fromkeys(
                ("https_proxy", "http_proxy"), f"http://{login}127.0.0.1:{proxy.port}"
            )
            for url in (OPENAI, "https://other.example/", f"{provider.base_url}/chat/completions"):
                stranger = subprocess.run(curl(url), env=env, capture_output=True, text=True)
                assert "407" in stranger.stderr
        as_a_server = httpx.post(
            f"http://127.0.0.1:{proxy.port}/v1/models", json=CHAT, headers={"host": HOST}, trust_env=False
        )
        assert (as_a_server.status_code, internet.asked, provider.requests) == (404, [], [])
        subprocess.run(curl(OPENAI), env=run.environ(), check=True)
    assert (proxy.hostname, provider.bill.calls) == ("127.0.0.1", 1) and len(proxy.password) >= 32


@pytest.mark.parametrize("target", ["a\x1b[2J:443", "host", "host:99999", "x" * 70_000 + ":443"], ids=len)
def test_a_malformed_tunnel_leads_nowhere_and_the_gateway_goes_on(provider, internet, target):
    with Budget().start() as run:
        proxy = urlsplit(run.environ()["HTTPS_PROXY"])
        login = b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
        with socket.create_connection((proxy.hostname, proxy.port), 30) as connection:
            connection.sendall(
                f"CONNECT {target} HTTP/1.1\r\nProxy-Authorization: Basic {login}\r\n\r\n".encode()
            )
            assert b" 400 " in connection.recv(100)
        subprocess.run(curl(OPENAI), env=run.environ(), check=True)
    assert internet.asked == [HOST]


def test_no_key_is_on_disk_during_the_run_and_no_file_after_it(internet, tmp_path, monkeypatch):
    with open(os.environ["SSL_CERT_FILE"], "ab") as roots:  # a user's bundle may hold a key too
        roots.write(internet.ca.private_key_pem.bytes())
    (scratch := tmp_path / "scratch").mkdir()
    loaded, load, before = [], ssl.SSLContext.load_cert_chain, dict(os.environ)

    def note(context, path, **options):
        if Path(path).is_relative_to(scratch) and options.get("password"):
            loaded.append((Path(path).read_bytes(), stat.S_IMODE(Path(path).parent.stat().st_mode)))
        load(context, path, **options)

    monkeypatch.setattr(ssl.SSLContext, "load_cert_chain", note)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with Budget().start() as run:
        subprocess.run(curl(OPENAI), env=(env := run.environ()), check=True)
        files = [path for path in scratch.rglob("*") if path.is_file()]
        assert Path(env["SSL_CERT_FILE"]) in files
        assert not any(b"PRIVATE KEY" in path.read_bytes() for path in files)
    [(for_a_moment, mode)] = loaded
    assert (
        for_a_moment.count(b"PRIVATE KEY") == for_a_moment.count(b"ENCRYPTED PRIVATE KEY") and mode == 0o700
    )
    assert not list(scratch.iterdir()) and dict(os.environ) == before


def is_accepted(authority, host):
    roots = ssl.create_default_context(cadata=authority.certificate.decode())
    roots.verify_flags |= ssl.VERIFY_X509_STRICT
    to_client, to_server = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = roots.wrap_bio(to_client, to_server, server_hostname=host)
    server = authority.context_for(host).wrap_bio(to_server, to_client, server_side=True)
    for side in (client, server):
        with pytest.raises(ssl.SSLWantReadError):
            side.do_handshake()
    try:
        client.do_handshake()
    except ssl.SSLCertVerificationError:
        return False
    return True


@pytest.mark.parametrize("named", [[], ["llm.corp.example", "10.1.2.3"]])
def test_the_authority_cannot_vouch_for_other_hosts(named):
    authority = Authority(Hosts(named).domains)
    ours = [HOST, "mine.openai.azure.com", "europe-west4-aiplatform.googleapis.com", *named]
    others = ["github.com", "openai.com", "portal.azure.com", "mail.corp.example", "10.1.2.4", "::1"]
    assert [host for host in ours + others if is_accepted(authority, host)] == ours
