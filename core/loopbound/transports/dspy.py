"""The HTTP client that DSPy has of its own, from 3.5 on."""

from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any
from urllib.parse import unquote, urlsplit

from loopbound.dialects.paths import Dialect
from loopbound.patching.registry import patch
from loopbound.state.effects import adrive, drive
from loopbound.state.scope import Scope, current
from loopbound.transports.exchange import SENDING, Attempt, Exchange
from loopbound.transports.fetches import Tap
from loopbound.transports.intercept import Caught, intercept, is_idle
from loopbound.transports.messages import Answer, Failure, Request, Watcher
from loopbound.transports.outgoing import with_changes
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
    if (scope := current()) is None and is_idle():
        return original(transport, request)
    caught = _Caught(partial(original, transport), request)
    return drive(intercept(caught, scope)) or original(transport, request)


async def _astream(original: Callable[..., Any], transport: Any, request: Any) -> Any:
    caught = _AsyncCaught(partial(original, transport), request)
    return await adrive(intercept(caught, current())) or await original(transport, request)


class _Caught(Caught):
    is_async = False

    def __init__(self, stream: Callable[[Any], Any], request: Any) -> None:
        self.stream, self.original, self.method = stream, request, request.method
        url, body = urlsplit(request.url), request.body or b""
        self.request = Request(url.hostname or "", unquote(url.path), _headers(request), body, port=url.port)

    def read(self) -> Any:
        return self.request.body

    def exchange(self, scope: Scope, dialect: Dialect, request: Request) -> Exchange:
        return _Exchange(scope, dialect, request, self)

    def made_up(self, reply: MadeUpReply) -> Any:
        return _made_up(reply, self.is_async)

    def send(self) -> Any:
        return _unread(self.stream(self.original))

    def tapped(self, response: Any, tap: Tap) -> Any:
        return _watched(response, tap, self.is_async)


class _AsyncCaught(_Caught):
    is_async = True

    async def read(self) -> Any:
        return super().read()

    async def send(self) -> Answer:
        return _unread(await self.stream(self.original))


def _headers(message: Any) -> dict[str, str]:
    return {name.lower(): value for name, value in message.headers}


def _unread(response: Any) -> Answer:
    return Answer(response.status, _headers(response), None, response)


def _read_head(original: Callable[..., Any], transport: Any, connection: Any, **options: Any) -> Any:
    if exchange := SENDING.get():
        exchange.reads_from(connection.sock)
    return original(transport, connection, **options)


class _Exchange(Exchange):
    def __init__(self, scope: Scope, dialect: Dialect, request: Request, caught: _Caught) -> None:
        super().__init__(scope, dialect, request, is_async=caught.is_async)
        self._send, self._original = caught.stream, caught.original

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
        headers = _headers(response)
        if content is not None:
            response = self.made_up(MadeUpReply(response.status, response.reason, headers, content))
        return Answer(response.status, headers, content, response)

    def watched(self, answer: Answer) -> Any:
        stream = Stream(self, answer.headers)
        if self.is_async:
            stream.disconnect_on_abort(answer.response.aclose)
        return _watched(answer.response, stream, self.is_async)

    def made_up(self, reply: MadeUpReply) -> Any:
        return _made_up(reply, self.is_async)

    def failure(self, error: BaseException) -> Failure:
        return Failure(sent=not isinstance(error, import_module(f"{_PACKAGE}._exceptions").ConnectError))


def _watched(response: Any, watcher: Watcher, is_async: bool) -> Any:
    def release(body_consumed: bool) -> None:
        drive(watcher.close(response.close))

    async def arelease(body_consumed: bool) -> None:
        await adrive(watcher.close(response.aclose))

    head = response.status, response.reason, response.headers
    if is_async:
        return _response("AsyncTransportResponse", *head, watcher.awatch(response), arelease)
    return _response("TransportResponse", *head, watcher.watch(response), release)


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
