"""Servers on loopback that play the rest of the world: a company's proxy, and behind it every HTTPS host."""

import asyncio
import ssl
import threading
from base64 import b64encode
from contextlib import suppress
from urllib.parse import urlsplit

import trustme

ROOTS = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
LOGIN = "employee:proxy-password"


class Internet:
    """Whatever host is asked for, the plain HTTP server at `ports[host]` answers, or else the provider.

    With `https_port`, hosts are also served there by name, for clients that use no proxy.
    """

    def __init__(self, provider, folder, https_port=None):
        self.ca, self.default_port, self._https_port = trustme.CA(), urlsplit(provider.url).port, https_port
        self.ca.cert_pem.write_to_path(folder / "internet.pem")
        self.trust = dict.fromkeys(ROOTS, str(folder / "internet.pem"))
        self.asked, self.ports, self.certificates = [], {}, {}

    def __enter__(self):
        ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(ready)))
        self._thread.start()
        assert ready.wait(30)
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    async def _serve(self, ready):
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        self._loop.set_exception_handler(lambda *_: None)  # clients hang up as they please
        servers = [await asyncio.start_server(self._as_proxy, "127.0.0.1")]
        self.proxy = f"http://{LOGIN}@127.0.0.1:{servers[0].sockets[0].getsockname()[1]}"
        if self._https_port:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.sni_callback = self._on_name
            servers.append(await asyncio.start_server(self._as_host, "127.0.0.1", self._https_port, ssl=tls))
        ready.set()
        await self._closing.wait()
        for server in servers:
            server.close()

    def _on_name(self, client, host, _):
        client.context, client.asked_for = self._context(host), host

    async def _as_host(self, reader, writer):
        await self._answer(reader, writer, writer.get_extra_info("ssl_object").asked_for)

    def _context(self, host):
        self.asked.append(host)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        (self.certificates.get(host) or self.ca.issue_cert(host)).configure_cert(context)
        return context

    async def _as_proxy(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        if b64encode(LOGIN.encode()) not in head:
            writer.write(b"HTTP/1.1 407 Log in\r\n\r\n")
            return writer.close()
        host = head.split()[1].decode().rpartition(":")[0]
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await writer.start_tls(self._context(host))
        return await self._answer(reader, writer, host)

    async def _answer(self, reader, writer, host):
        port = self.ports.get(host, self.default_port)
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(pipe(reader, to_server), pipe(from_server, writer))


async def pipe(reader, writer):
    try:
        with suppress(OSError):
            while chunk := await reader.read(2**16):
                writer.write(chunk)
                await writer.drain()
    finally:
        writer.close()
