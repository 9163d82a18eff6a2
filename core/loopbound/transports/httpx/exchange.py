"""An exchange whose I/O is done by an httpx client."""

import math
from collections.abc import Callable
from typing import Any

from loopbound.dialects.paths import Dialect
from loopbound.state.effects import Routine
from loopbound.state.scope import Scope
from loopbound.transports.exchange import Attempt, Exchange
from loopbound.transports.httpx.stream import watched
from loopbound.transports.messages import Answer, Failure, Request, is_redirect
from loopbound.transports.refusal import MadeUpReply
from loopbound.transports.stream import Stream


def response_for(lib: Any, request: Any, reply: MadeUpReply) -> Any:
    reason = {"reason_phrase": reply.reason.encode()}
    return lib.Response(
        reply.status, headers=reply.headers, content=reply.body, request=request, extensions=reason
    )


class HttpxExchange(Exchange):
    outgoing: Any = None
    last_try: int | BaseException | None = None
    """How the last try of the client's transport ended: a status or an error."""

    def __init__(
        self,
        lib: Any,
        sending: tuple[Callable[..., Any], Any, Any, dict[str, Any]],
        scope: Scope,
        dialect: Dialect,
        request: Request,
        *,
        is_async: bool,
    ) -> None:
        """`sending` is the call of `send` that was caught: the method, client, request and options."""
        self.lib, (self._send, self._client, self._original, self._options) = lib, sending
        super().__init__(scope, dialect, request, is_async=is_async)

    def send(self, attempt: Attempt) -> Answer:
        request = self._outgoing(attempt, self._original)
        response, content = self._send(self._client, request, **{**self._options, "stream": True}), None
        try:
            if response.is_closed or not self._options.get("stream"):
                content = response.read()
            elif not self.is_stream(attempt, response.status_code):
                content = self._put_back(response, b"".join(self._second_view(response).iter_raw()))
        except BaseException:
            response.close()
            raise
        return Answer(response.status_code, response.headers, content, response)

    async def asend(self, attempt: Attempt) -> Answer:
        request = self._outgoing(attempt, self._original)
        response, content = await self._send(self._client, request, **{**self._options, "stream": True}), None
        try:
            if response.is_closed or not self._options.get("stream"):
                content = await response.aread()
            elif not self.is_stream(attempt, response.status_code):
                parts = [part async for part in self._second_view(response).aiter_raw()]
                content = self._put_back(response, b"".join(parts))
        except GeneratorExit:
            raise
        except BaseException:
            await response.aclose()
            raise
        return Answer(response.status_code, response.headers, content, response)

    def _outgoing(self, attempt: Attempt, request: Any) -> Any:
        """A copy: the caller's own request is never changed, since it may be sent again."""
        changes = self.headers_for(attempt)
        if not changes and request is self._original:
            outgoing = object.__new__(type(request))  # a tenth of the cost of building one
            vars(outgoing).update(vars(request), extensions=dict(request.extensions))
        else:
            outgoing = self._with_body(attempt, request)
            if self._signer or self._to_gateway:
                outgoing.headers.update(changes)
        if (most := attempt.timeout) < math.inf:
            timeout = request.extensions.get("timeout") or self._client.timeout.as_dict()
            if None in timeout.values() or max(timeout.values()) > most:
                outgoing.extensions["timeout"] = {
                    phase: most if seconds is None else min(most, seconds)
                    for phase, seconds in timeout.items()
                }
        if attempt.path is None:
            self.outgoing, self.last_try = outgoing, None
        return outgoing

    def _with_body(self, attempt: Attempt, request: Any) -> Any:
        """Given a stream and no headers, httpx does not parse the headers again, which is slow."""
        url = attempt.url_for(str(request.url)) if attempt.path or attempt.model_path else request.url
        body = self.lib.ByteStream(attempt.body)
        outgoing = self.lib.Request(request.method, url, stream=body, extensions=dict(request.extensions))
        outgoing.read()  # so that it has `content`
        outgoing.headers = headers = request.headers.copy()
        headers["Content-Length"] = str(len(attempt.body))
        if "transfer-encoding" in headers:
            del headers["transfer-encoding"]
        return outgoing

    def _second_view(self, response: Any) -> Any:
        """Reading this leaves the response itself unread."""
        return self.lib.Response(200, stream=response.stream, request=response.request)

    def _put_back(self, response: Any, raw: bytes) -> bytes:
        """Let the caller read `raw`, and return it decoded."""
        if elapsed := getattr(response.stream, "elapsed", None):
            response.elapsed = elapsed
        response.stream = self.lib.ByteStream(raw)
        if "content-encoding" not in response.headers:
            return raw
        return bytes(
            self.lib.Response(200, headers=response.headers, content=raw, request=response.request).content
        )

    def watched(self, answer: Answer) -> Any:
        stream = Stream(self, answer.headers)
        if self.is_async:
            stream.disconnect_on_abort(answer.response.stream.aclose)
        return watched(self.lib, answer.response, stream, is_async=self.is_async)

    def made_up(self, reply: MadeUpReply) -> Any:
        return response_for(self.lib, self._original, reply)

    def failure(self, error: BaseException) -> Failure:
        lib = self.lib
        if isinstance(error, lib.HTTPStatusError):  # raised by a hook of the client's
            return Failure(status=error.response.status_code)
        unconnected = lib.ConnectError, lib.ConnectTimeout, lib.PoolTimeout, lib.ProxyError
        never_left = isinstance(error, (*unconnected, lib.UnsupportedProtocol, lib.LocalProtocolError))
        return Failure(sent=not never_left, retried=isinstance(error, lib.TransportError))

    def is_own(self, request: Any) -> bool:
        return request is self.outgoing or (
            isinstance(request.stream, self.lib.ByteStream) and b"".join(request.stream) in self.bodies
        )

    def retry(self, request: Any) -> Routine[Any]:
        """The client's transport sends `request` again, perhaps to a new URL with new credentials."""
        assert self.last_try is not None
        if isinstance(self.last_try, int) and is_redirect(self.last_try):
            return request
        yield from self.attempt_failed(self.last_try)
        attempt = yield from self.admit_retry()
        return self._outgoing(attempt, request)
