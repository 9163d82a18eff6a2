"""An exchange, with httpx's requests, responses and errors at its edges."""

import math
from functools import cache
from typing import Any

from loopbound.admission.effects import Routine
from loopbound.dialects import Dialect
from loopbound.state.scope import Scope
from loopbound.transports.exchange import Exchange, Request
from loopbound.transports.refusal import MadeUpReply

_FRAMING = (b"content-length", b"transfer-encoding")


def neutral(request: Any) -> Request:
    url, headers = request.url, request.headers
    is_signed = "x-amz-date" in headers and headers.get("authorization", "").startswith("AWS4-")
    return Request(url.host, url.path, headers, request.content, is_signed)


def response_for(lib: Any, request: Any, reply: MadeUpReply) -> Any:
    reason = {"reason_phrase": reply.reason.encode()}
    return lib.Response(
        reply.status, headers=reply.headers, content=reply.body, request=request, extensions=reason
    )


def with_body(lib: Any, request: Any, body: bytes) -> Any:
    headers = [pair for pair in request.headers.raw if pair[0].lower() not in _FRAMING]
    return lib.Request(
        request.method, request.url, headers=headers, content=body, extensions=dict(request.extensions)
    )


@cache
def _never_left(lib: Any) -> tuple[type[Exception], ...]:
    connecting = lib.ConnectError, lib.ConnectTimeout, lib.PoolTimeout, lib.ProxyError
    return *connecting, lib.UnsupportedProtocol, lib.LocalProtocolError


def has_body_of(exchange: Exchange, lib: Any, request: Any) -> bool:
    return isinstance(request.stream, lib.ByteStream) and b"".join(request.stream) in exchange.bodies


class HttpxExchange(Exchange):
    outgoing: Any
    last_attempt: int | BaseException | None = None
    """How the transport's last attempt ended: a status or an error."""

    def __init__(
        self, lib: Any, client: Any, scope: Scope, dialect: Dialect, request: Any, *, is_async: bool
    ) -> None:
        super().__init__(scope, dialect, neutral(request), is_async=is_async)
        self.lib, self._client, self.original = lib, client, request

    def prepare(self, body: bytes) -> Any:
        """The request to send. The caller's own is never changed, since it may be sent again."""
        request = self.original
        if body is self.request.body:
            outgoing = object.__new__(type(request))  # a tenth of the cost of building one
            vars(outgoing).update(vars(request), extensions=dict(request.extensions))
        else:
            outgoing = with_body(self.lib, request, body)
        if (most := self.timeout()) < math.inf:
            timeout = request.extensions.get("timeout") or self._client.timeout.as_dict()
            if None in timeout.values() or max(timeout.values()) > most:
                outgoing.extensions["timeout"] = {
                    phase: most if seconds is None else min(most, seconds)
                    for phase, seconds in timeout.items()
                }
        self.outgoing, self.last_attempt = outgoing, None
        return outgoing

    def is_own(self, request: Any) -> bool:
        return request is self.outgoing or has_body_of(self, self.lib, request)

    def raised(self, error: BaseException) -> Routine[None]:
        lib = self.lib
        if isinstance(error, lib.HTTPStatusError):  # from a hook of the client's
            yield from self.attempt_failed(error.response.status_code)
        sent = not isinstance(error, _never_left(lib))
        yield from self.failed(error, sent=sent, retried=isinstance(error, lib.TransportError))

    def retry(self, request: Any) -> Routine[Any]:
        """A transport below the client sends `request` again, perhaps to a new URL with new credentials."""
        failure = self.last_attempt
        assert failure is not None
        if isinstance(failure, int) and 300 <= failure < 400:  # a redirect is the same call
            return request
        yield from self.attempt_failed(failure, sent=not isinstance(failure, _never_left(self.lib)))
        outgoing = self.prepare((yield from self.admit()) or self.request.body)
        retry = with_body(self.lib, request, outgoing.content)
        retry.extensions.update(outgoing.extensions)
        return retry
