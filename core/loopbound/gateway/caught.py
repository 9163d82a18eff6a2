"""A program's request as a transport presents it: caught, and if it costs money, an exchange."""

from collections.abc import Callable

from aiohttp import (
    ClientConnectorError,
    ClientHttpProxyError,
)
from multidict import CIMultiDict
from yarl import URL

from loopbound.dialects.paths import Dialect
from loopbound.features import gateway_caps
from loopbound.gateway.messages import OF_RAW_BODY, Incoming, Relayed, decoded, passed_on, read_whole
from loopbound.gateway.upstream import Upstream
from loopbound.state import events
from loopbound.state.refusal import Refused
from loopbound.state.scope import Scope
from loopbound.transports import behind_gateway
from loopbound.transports.exchange import Attempt, Exchange
from loopbound.transports.fetches import Tap
from loopbound.transports.intercept import Caught
from loopbound.transports.messages import Answer, Failure, Request
from loopbound.transports.refusal import MadeUpReply, refusal
from loopbound.transports.stream import Stream


class GatewayCaught(Caught):
    is_paid = False

    def __init__(
        self,
        incoming: Incoming,
        upstream: Upstream,
        reword: Callable[[str], str],
        on_paid: Callable[[], None],
    ) -> None:
        self.incoming, self.upstream, self.reword, self._on_paid = incoming, upstream, reword, on_paid
        url, body = incoming.url, incoming.body if isinstance(incoming.body, bytes) else b""
        self.method = incoming.method
        self.request = Request(url.host or "", url.path, incoming.headers, body, port=url.port)

    def note_paid(self) -> None:
        self.is_paid = True
        self._on_paid()

    async def read(self) -> bytes:
        raw, headers = await read_whole(self.incoming), self.incoming.headers
        self.incoming = self.incoming._replace(body=raw)
        return decoded(raw, headers.get("content-encoding", "identity").lower())

    def exchange(self, scope: Scope, dialect: Dialect, request: Request) -> Exchange:
        return GatewayExchange(scope, dialect, request, self)

    def made_up(self, reply: MadeUpReply) -> Relayed:
        self.note_paid()
        return Relayed(reply.status, CIMultiDict(reply.headers), reply.body)

    async def send(self, *, to_read: bool = True) -> Answer:
        response, headers = await self.upstream.send(self.incoming, to_read=to_read)
        return Answer(response.status, headers, None, Relayed(response.status, headers, response))

    def tapped(self, response: Relayed, tap: Tap) -> Relayed:
        return response._replace(stream=tap)


class GatewayExchange(Exchange):
    def __init__(self, scope: Scope, dialect: Dialect, request: Request, caught: GatewayCaught) -> None:
        super().__init__(scope, dialect, request, is_async=True)
        self._caught = caught

    def read_request(self) -> bool:
        if (is_call := super().read_request()) and (charged := self._caught.incoming.charged):
            self.call.hooks.append(gateway_caps.NotChargedTwice(self.call, charged))
        return is_call

    async def asend(self, attempt: Attempt) -> Answer:
        self._caught.note_paid()
        request = self._caught.incoming
        if not self.request.signed:  # a signature covers the body as the program encoded it
            headers = passed_on(request.headers, *OF_RAW_BODY)
            headers.update(self.headers_for(attempt))
            if headers.get(gateway_caps.HEADER) == behind_gateway.all_of_it():  # this is that gateway
                del headers[gateway_caps.HEADER]
            request = request._replace(headers=headers, body=attempt.body)
        if attempt.path or attempt.model_path:
            request = request._replace(url=URL(attempt.url_for(str(request.url)), encoded=True))
        response, got = await self._caught.upstream.send(request, to_read=True)
        if self.is_stream(attempt, response.status):
            return Answer(response.status, got, None, response)
        content = await response.read()
        return Answer(response.status, got, content, Relayed(response.status, got, content))

    def watched(self, answer: Answer) -> Relayed:
        response, stream = answer.response, Stream(self, answer.headers)

        async def aclose() -> None:
            response.close()

        stream.disconnect_on_abort(aclose)
        return Relayed(answer.status, CIMultiDict(answer.headers), response, stream)

    def made_up(self, reply: MadeUpReply) -> Relayed:
        return self._caught.made_up(reply)

    def refusal(self, error: Refused) -> Relayed:
        """Refusals are not counted towards a `Halt`, which could not reach another process."""
        events.announce_stop(error.stopped.run)
        return self.made_up(refusal(error.stopped.stop.bound, self._caught.reword(error.stopped.stop.detail)))

    def failure(self, error: BaseException) -> Failure:
        return Failure(sent=not isinstance(error, ClientConnectorError | ClientHttpProxyError))
