"""The proxies that the program had, through which the gateway goes in its place."""

import asyncio
from base64 import b64encode
from contextlib import suppress
from ipaddress import ip_network
from urllib.request import getproxies

from yarl import URL

from loopbound.gateway.hosts import Hosts, as_address, is_under
from loopbound.gateway.trust import Trust

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Proxies:
    def __init__(self, trust: Trust) -> None:
        found, self._trust = getproxies(), trust
        self._by_scheme = {
            scheme: _checked(text)
            for scheme in ("http", "https")
            if (text := found.get(scheme) or found.get("all"))
        }
        self._direct = found.get("no", "").lower().replace(",", " ").split()

    def for_url(self, url: URL) -> URL | None:
        proxy = self._by_scheme.get(url.scheme)
        return None if not proxy or any(_covers(entry, url) for entry in self._direct) else proxy

    def direct_besides(self, hosts: Hosts) -> list[str]:
        """The entries of NO_PROXY, without those that would let a model call go round the gateway."""
        return [
            entry
            for entry in self._direct
            if not any(
                _covers(entry, URL.build(scheme="https", host=domain)) or is_under(_name_in(entry), domain)
                for domain in hosts.domains
            )
        ]

    async def connect(self, origin: URL) -> Streams:
        """A connection that carries bytes to this host and port."""
        if not (proxy := self.for_url(origin)):
            return await asyncio.open_connection(origin.raw_host, origin.port)
        tls = self._trust.context if proxy.scheme == "https" else None
        reader, writer = await asyncio.open_connection(proxy.raw_host, proxy.port, ssl=tls)
        try:
            target = f"{origin.host_subcomponent}:{origin.port}"
            login = f"Proxy-Authorization: {header}\r\n" if (header := basic_login(proxy)) else ""
            writer.write(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n".encode())
            if not (await reader.readuntil(b"\r\n\r\n")).partition(b" ")[2].startswith(b"2"):
                raise ConnectionRefusedError("The proxy refused the tunnel.")
        except BaseException:
            writer.close()
            raise
        return reader, writer


def basic_login(url: URL) -> str | None:
    """The value of a header for the user and password in a URL."""
    login = f"{url.user or ''}:{url.password or ''}"
    return None if login == ":" else f"Basic {b64encode(login.encode()).decode()}"


def _checked(text: str) -> URL:
    with suppress(ValueError):
        if (url := URL(text if "://" in text else f"http://{text}")).scheme in ("http", "https") and url.host:
            return url
    raise ValueError(
        "The gateway can chain only to an http:// or https:// proxy. Set HTTPS_PROXY and HTTP_PROXY to one."
    )


def _name_in(entry: str) -> str:
    return entry.lstrip("*.").partition(":")[0]


def _covers(entry: str, url: URL) -> bool:
    """Whether an entry of NO_PROXY names this URL: by its domain, its port too, or a range of addresses."""
    host, name = url.raw_host or "", entry.lstrip("*.")
    if address := as_address(host):
        with suppress(ValueError):
            return address in ip_network(entry.strip("[]"), strict=False)
    return entry == "*" or is_under(host, name) or is_under(f"{host}:{url.port}", name)
