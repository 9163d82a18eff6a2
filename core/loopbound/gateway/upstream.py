"""The client that sends a program's requests on to their hosts."""

from typing import Any

from aiohttp import (
    ClientResponse,
    ClientSession,
    ClientTimeout,
    DummyCookieJar,
    TCPConnector,
)
from multidict import CIMultiDict
from yarl import URL

from loopbound.gateway.messages import OF_RAW_BODY, Incoming, passed_on
from loopbound.gateway.proxies import Proxies
from loopbound.gateway.trust import Trust
from loopbound.transports import signing

LONGEST_HEADER = 2**16
_IDLE_SECONDS = 4  # shorter than servers keep a connection, so that no call is sent on one that is closing


class Upstream:
    """A client with no timeouts, cookies or headers of its own: those are the program's to choose."""

    def __init__(self, proxies: Proxies, trust: Trust) -> None:
        self._proxies, self._trust = proxies, trust
        self.session = ClientSession(
            connector=TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            timeout=ClientTimeout(),
            cookie_jar=DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            max_line_size=LONGEST_HEADER,
            max_field_size=LONGEST_HEADER,
        )

    def way_to(self, url: URL) -> dict[str, Any]:
        """The proxy and the roots for a request, as aiohttp's options."""
        proxy = self._proxies.for_url(url)
        uses_tls = url.scheme == "https" or (proxy and proxy.scheme == "https")
        return {"proxy": proxy, "ssl": self._trust.context if uses_tls else True}

    async def send(self, request: Incoming, *, to_read: bool) -> tuple[ClientResponse, CIMultiDict[str]]:
        """The response, and its headers for the program. It is decoded only if it is `to_read`."""
        headers = request.headers
        if to_read and "accept-encoding" in headers and not signing.is_signed(headers):
            headers = headers.copy()
            headers["accept-encoding"] = "gzip, deflate"  # the program may know more than aiohttp does
        response = await self.session.request(
            request.method,
            request.url,
            headers=headers,
            data=request.body or None,
            allow_redirects=False,
            auto_decompress=to_read,
            **self.way_to(request.url),
        )
        return response, passed_on(response.headers, *(OF_RAW_BODY if to_read else ()))
