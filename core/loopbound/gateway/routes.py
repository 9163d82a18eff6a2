"""The upstreams, fixed at the gateway's start, and the address at which it offers each."""

import secrets
from base64 import b64encode
from collections.abc import Mapping
from typing import NamedTuple
from urllib.request import getproxies, proxy_bypass

from yarl import URL

from loopbound.gateway.environment import LOOPBACK
from loopbound.transports.behind_gateway import PREFIX


class Upstream(NamedTuple):
    origin: URL
    proxy: str | None
    authorization: str | None
    """Made from a user and password in its URL."""


class Routes:
    """An upstream's URL is offered as /loopbound-SECRET/NUMBER-HOST, and then its own path and query."""

    def __init__(self, base_urls: Mapping[str, str]) -> None:
        self.secret = PREFIX.removeprefix("/") + secrets.token_hex(24)
        self._urls = {name: _checked(name, text) for name, text in base_urls.items()}
        distinct = dict.fromkeys(map(_upstream, self._urls.values()))
        self._upstreams = {
            f"{number}-{(upstream.origin.raw_host or '').replace(':', '-')}": upstream
            for number, upstream in enumerate(distinct)
        }
        self._names = {upstream: route for route, upstream in self._upstreams.items()}
        self._variables = {name: self._names[_upstream(url)] for name, url in self._urls.items()}

    def variables(self, port: int) -> dict[str, str]:
        return {
            name: self._offered(port, route, self._urls[name]).removesuffix("/")
            for name, route in self._variables.items()
        }

    def find(self, target: str) -> tuple[Upstream, URL] | None:
        """Where a request for this raw path and query goes. Nothing in it can change the host."""
        path, _, query = target.partition("?")
        _, secret, route, rest, *_ = [*path.split("/", 3), "", "", ""]
        if not (secret.isascii() and secrets.compare_digest(secret, self.secret)):
            return None
        if not (upstream := self._upstreams.get(route)):
            return None
        origin = upstream.origin
        return upstream, URL.build(
            scheme=origin.scheme,
            authority=origin.raw_authority,
            path=f"/{rest}",
            query_string=query,
            encoded=True,
        )

    def through_gateway(self, port: int, url: URL, came_from: Upstream) -> str | None:
        """The gateway's address for a redirect's target, if that is at the same upstream."""
        origin = came_from.origin
        is_same = (url.scheme, url.host, url.port) == (origin.scheme, origin.host, origin.port)
        return self._offered(port, self._names[came_from], url) if is_same else None

    def _offered(self, port: int, route: str, url: URL) -> str:
        return f"http://{LOOPBACK}:{port}/{self.secret}/{route}{url.raw_path_qs}"


def _checked(name: str, text: str) -> URL:
    try:
        if (url := URL(text.strip())).scheme in ("http", "https") and url.host:
            return url
    except ValueError:
        pass
    raise ValueError(f"${name} must be a URL that starts with http:// or https://.")  # it may hold a key


def _upstream(url: URL) -> Upstream:
    login = f"{url.user or ''}:{url.password or ''}"
    authorization = None if login == ":" else f"Basic {b64encode(login.encode()).decode()}"
    return Upstream(url.origin(), _proxy_for(url), authorization)


def _proxy_for(url: URL) -> str | None:
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
