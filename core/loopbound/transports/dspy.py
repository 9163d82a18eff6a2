"""The HTTP client that DSPy has of its own, from 3.5 on."""

from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from importlib import import_module
from typing import Any
from urllib.parse import unquote, urlsplit

from loopbound.dialects import Dialect
from loopbound.patching.registry import patch
from loopbound.state.effects import adrive, drive
from loopbound.state.scope import Scope, current
from loopbound.transports import strict
from loopbound.transports.exchange import SENDING, Attempt, Exchange
from loopbound.transports.messages import Answer, Failure, Request
from loopbound.transports.outgoing import dialect_of, is_counted, with_changes
from loopbound.transports.refusal import MadeUpReply
from loopbound.transports.stream import Stream

_PACKAGE = "dspy._vendor.lm15.transports"


def install() -> None:
    transport = import_module(f"{_PACKAGE}._sync").StdlibTransport
    patch(transport, "stream", _stream)
    patch(transport, "_read_head", _read_head)


def install_async() -> None:
    patch(import_module(f"{_PACKAGE}._async").StdlibAsyncTransport, "_do_stream", _astream)


def _stream(original: Callable[..., Any], transport: Any, request: Any) -> Any:
    if current() is None and not strict.on:
        return original(transport, request)
    caught = _catch(lambda outgoing: original(transport, outgoing), request, is_async=False)
    return (drive(caught.carry_out()) if isinstance(caught, Exchange) else caught) or original(
        transport, request
    )


async def _astream(original: Callable[..., Any], transport: Any, request: Any) -> Any:
    caught = _catch(lambda outgoing: original(transport, outgoing), request, is_async=True)
    response = await adrive(caught.carry_out()) if isinstance(caught, Exchange) else caught
    return response or await original(transport, request)


def _catch(send: Callable[[Any], Any], request: Any, *, is_async: bool) -> Any:
    """An exchange, or strict mode's refusal, or None to let the request by."""
    scope, url = current(), urlsplit(request.url)
    host, path = url.hostname or "", unquote(url.path)
    if not (dialect := dialect_of(request.method, host, path, request.body)) or is_counted(request.body):
        return None
    neutral = Request(
        host, path, {name.lower(): value for name, value in request.headers}, request.body, port=url.port
    )
    if refusal := strict.refusal_for(dialect, neutral, scope):
        return _made_up(refusal, is_async)
    return scope and _Exchange(scope, dialect, neutral, send, request, is_async)


def _read_head(original: Callable[..., Any], transport: Any, connection: Any, **options: Any) -> Any:
    if exchange := SENDING.get():
        exchange.reads_from(connection.sock)
    return original(transport, connection, **options)


class _Exchange(Exchange):
    def __init__(
        self,
        scope: Scope,
        dialect: Dialect,
        neutral: Request,
        send: Callable[[Any], Any],
        request: Any,
        is_async: bool,
    ) -> None:
        super().__init__(scope, dialect, neutral, is_async=is_async)
        self._send, self._original = send, request

    def _outgoing(self, attempt: Attempt) -> Any:
        request = self._original
        if attempt.path is not None:
            request = replace(request, read_timeout=attempt.timeout)
        headers = with_changes(request.headers, self.headers_for(attempt))
        return replace(
            request, url=attempt.url_for(request.url), headers=[*headers.items()], body=attempt.body
        )

    def send(self, attempt: Attempt) -> Answer:
        response = self._send(self._outgoing(attempt))
        return self._answer(response, None if self.is_stream(attempt, response.status) else response.read())

    async def asend(self, attempt: Attempt) -> Answer:
        response = await self._send(self._outgoing(attempt))
        return self._answer(
            response, None if self.is_stream(attempt, response.status) else await response.read()
        )

    def _answer(self, response: Any, content: bytes | None) -> Answer:
        headers = {name.lower(): value for name, value in response.headers}
        if content is not None:
            response = self.made_up(MadeUpReply(response.status, response.reason, headers, content))
        return Answer(response.status, headers, content, response)

    def watched(self, answer: Answer) -> Any:
        response, stream = answer.response, Stream(self, answer.headers)

        def release(body_consumed: bool) -> None:
            with response:
                drive(stream.close())

        async def arelease(body_consumed: bool) -> None:
            async with response:
                await adrive(stream.close())

        head = response.status, response.reason, response.headers
        if self.is_async:
            stream.disconnect_on_abort(response.aclose)
            return _response("AsyncTransportResponse", *head, stream.awatch(response), arelease)
        return _response("TransportResponse", *head, stream.watch(response), release)

    def made_up(self, reply: MadeUpReply) -> Any:
        return _made_up(reply, self.is_async)

    def failure(self, error: BaseException) -> Failure:
        return Failure(sent=not isinstance(error, import_module(f"{_PACKAGE}._exceptions").ConnectError))


def _made_up(reply: MadeUpReply, is_async: bool) -> Any:
    async def chunks() -> AsyncIterator[bytes]:
        yield reply.body

    async def arelease(body_consumed: bool) -> None:
        pass

    head = reply.status, reply.reason, [*reply.headers.items()]
    if is_async:
        return _response("AsyncTransportResponse", *head, chunks(), arelease)
    return _response("TransportResponse", *head, iter([reply.body]), bool)


def _response(kind: str, status: int, reason: str, headers: object, chunks: object, release: object) -> Any:
    make = getattr(import_module(f"{_PACKAGE}._types"), kind)
    return make(
        status=status, reason=reason, headers=headers, http_version="HTTP/1.1", chunks=chunks, release=release
    )
