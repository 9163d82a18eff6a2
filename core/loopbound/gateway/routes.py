"""Base URLs that the program reaches at an address of the gateway's, with no proxy.

Many clients never use a proxy for this machine, and some use none at all. So an exported base URL that leads
to a server of the user's own is replaced. One that leads to a provider is left, since programs read its host.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from secrets import compare_digest

from yarl import URL

from loopbound.gateway.hosts import Hosts

_VARIABLES = (
    *("OPENAI_BASE_URL", "OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT"),
    *("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"),
    *("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE", "GOOGLE_VERTEX_BASE_URL"),
)


def base_urls(env: Mapping[str, str], named: Iterable[str]) -> dict[str, URL]:
    """The variables to replace: those that were named, and the SDKs' that lead to no provider."""
    providers, exported = Hosts(), {name: _checked(name, env) for name in _VARIABLES if env.get(name)}
    private = {name: url for name, url in exported.items() if (url.host or "") not in providers}
    return private | {name: _checked(name, env) for name in named}


class Routes:
    """A server is offered at ROOT/NUMBER-HOST, and then its own path and query. ROOT ends in a secret."""

    def __init__(self, urls: Mapping[str, URL], root: URL) -> None:
        self._root = root
        servers = dict.fromkeys(url.with_path("") for url in urls.values())  # with any user and password
        self._servers = {
            f"{number}-{(server.raw_host or '').replace(':', '-')}": server
            for number, server in enumerate(servers)
        }
        self._names = {server: name for name, server in self._servers.items()}
        self.variables = {
            name: self._offered(url.with_path(""), url).removesuffix("/") for name, url in urls.items()
        }

    def find(self, target: str) -> tuple[URL, str] | None:
        """For a request's raw path and query: the server that it is for, and its path and query there."""
        path, mark, query = target.partition("?")
        _, secret, name, rest, *_ = [*path.split("/", 3), "", "", ""]
        if secret.isascii() and compare_digest(secret, self._root.name) and name in self._servers:
            return self._servers[name], f"/{rest}{mark}{query}"
        return None

    def through_gateway(self, url: URL, server: URL) -> str | None:
        """The gateway's address for a URL in a server's reply, if that URL is at the same server."""
        is_same = (url.scheme, url.host, url.port) == (server.scheme, server.host, server.port)
        return self._offered(server, url) if is_same else None

    def _offered(self, server: URL, url: URL) -> str:
        return f"{self._root}/{self._names[server]}{url.raw_path_qs}"


def _checked(name: str, env: Mapping[str, str]) -> URL:
    with suppress(ValueError):
        if (url := URL(env.get(name, "").strip())).scheme in ("http", "https") and url.host:
            return url
    raise ValueError(f"${name} must be a URL that starts with http:// or https://.")  # it may hold a key
