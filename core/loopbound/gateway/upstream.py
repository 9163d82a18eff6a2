"""Send a program's request on to its upstream: as an exchange if it is a model call, or else as it is."""

from collections.abc import Mapping
from typing import NamedTuple

from aiohttp import (
    ClientConnectorError,
    ClientHttpProxyError,
    ClientResponse,
    ClientSession,
    ClientTimeout,
    DummyCookieJar,
    TCPConnector,
)
from multidict import CIMultiDict
from yarl import URL

from loopbound.dialects import Dialect
from loopbound.features import gateway_caps
from loopbound.gateway.routes import Upstream
from loopbound.state import events
from loopbound.state.refusal import Refused
from loopbound.state.scope import Scope
from loopbound.transports.exchange import Attempt, Exchange
from loopbound.transports.fetches import Tap
from loopbound.transports.intercept import Caught
from loopbound.transports.messages import Answer, Failure, Request, Watcher
from loopbound.transports.refusal import MadeUpReply, refusal
from loopbound.transports.stream import Stream

_IDLE_SECONDS = 4  # shorter than servers keep a connection, so that no call is sent on one that is closing
_OF_ONE_HOP = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te"}
    | {"trailer", "transfer-encoding", "upgrade", "host", "expect", "alt-svc", gateway_caps.HEADER}
    # aiohttp decodes bodies, in both directions.
    | {"accept-encoding", "content-encoding", "content-length"}
)


def new_session() -> ClientSession:
    """A client with no timeouts, cookies or headers of its own: those are the program's to choose."""
    return ClientSession(
        connector=TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
        timeout=ClientTimeout(),
        cookie_jar=DummyCookieJar(),
        skip_auto_headers=("Accept", "Content-Type", "User-Agent"),
        max_field_size=2**16,
    )


def passed_on(headers: Mapping[str, str]) -> CIMultiDict[str]:
    dropped = _OF_ONE_HOP.union(headers.get("connection", "").lower().replace(",", " ").split())
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in dropped)


class Outgoing(NamedTuple):
    session: ClientSession
    upstream: Upstream
    method: str
    url: URL
    headers: CIMultiDict[str]
    body: bytes

    def neutral(self) -> Request:
        return Request(self.url.host or "", self.url.path, self.headers, self.body, port=self.url.port)

    async def send(self) -> ClientResponse:
        return await self.session.request(
            self.method,
            self.url,
            headers=self.headers,
            data=self.body or None,
            proxy=self.upstream.proxy,
            allow_redirects=False,
        )


class Relayed(NamedTuple):
    """What goes back to the program."""

    status: int
    headers: CIMultiDict[str]
    body: bytes | ClientResponse
    """All of it, or the upstream's response, still unread."""
    stream: Watcher | None = None
    """What the chunks of an unread response must pass through."""

    @classmethod
    def made_up(cls, reply: MadeUpReply) -> "Relayed":
        return cls(reply.status, CIMultiDict(reply.headers), reply.body)


class GatewayCaught(Caught):
    is_paid = False
    """Whether it was taken for a request that costs money."""

    def __init__(self, outgoing: Outgoing, charged: str | None) -> None:
        self._outgoing, self._charged = outgoing, charged
        self.method, self.request = outgoing.method, outgoing.neutral()

    async def read(self) -> bytes:
        return self._outgoing.body

    def exchange(self, scope: Scope, dialect: Dialect, request: Request) -> Exchange:
        self.is_paid = True
        return GatewayExchange(scope, dialect, self._outgoing, self._charged)

    def made_up(self, reply: MadeUpReply) -> Relayed:
        self.is_paid = True
        return Relayed.made_up(reply)

    async def send(self) -> Answer:
        self.is_paid = False
        response = await self._outgoing.send()
        headers = passed_on(response.headers)
        return Answer(response.status, headers, None, Relayed(response.status, headers, response))

    def tapped(self, response: Relayed, tap: Tap) -> Relayed:
        return response._replace(stream=tap)


class GatewayExchange(Exchange):
    def __init__(self, scope: Scope, dialect: Dialect, outgoing: Outgoing, charged: str | None) -> None:
        """`charged` is what a run in the program says that it is charging for this call."""
        super().__init__(scope, dialect, outgoing.neutral(), is_async=True)
        self._outgoing, self._charged = outgoing, charged

    def read_request(self) -> bool:
        if (is_call := super().read_request()) and self._charged:
            self.call.hooks.append(gateway_caps.NotChargedTwice(self.call, self._charged))
        return is_call

    async def asend(self, attempt: Attempt) -> Answer:
        url, headers = self._outgoing.url, self._outgoing.headers.copy()
        headers.update(self.headers_for(attempt))
        if attempt.path or attempt.model_path:
            url = URL(attempt.url_for(str(url)), encoded=True)
        response = await self._outgoing._replace(url=url, headers=headers, body=attempt.body).send()
        status, got = response.status, passed_on(response.headers)
        if self.is_stream(attempt, status):
            return Answer(status, got, None, response)
        content = await response.read()
        return Answer(status, got, content, Relayed(status, got, content))

    def watched(self, answer: Answer) -> Relayed:
        response, stream = answer.response, Stream(self, answer.headers)

        async def aclose() -> None:
            response.close()

        stream.disconnect_on_abort(aclose)
        return Relayed(answer.status, CIMultiDict(answer.headers), response, stream)

    def made_up(self, reply: MadeUpReply) -> Relayed:
        return Relayed.made_up(reply)

    def refusal(self, error: Refused) -> Relayed:
        """Refusals are not counted towards a `Halt`, which could not reach another process."""
        events.announce_stop(error.stopped.run)
        return self.made_up(refusal(error.stopped.stop.bound, error.stopped.stop.detail))

    def failure(self, error: BaseException) -> Failure:
        return Failure(sent=not isinstance(error, ClientConnectorError | ClientHttpProxyError))
