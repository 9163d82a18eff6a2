"""aiohttp, which also carries aiobotocore and the async clients of Azure and Gemini."""

import asyncio
import inspect
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import copy
from functools import partial
from types import SimpleNamespace
from typing import Any

from aiohttp import (
    BaseConnector,
    BytesPayload,
    ClientConnectionError,
    ClientConnectorError,
    ClientHttpProxyError,
    ClientRequest,
    ClientResponse,
    ClientSession,
    ConnectionTimeoutError,
    HttpVersion11,
    StreamReader,
)
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from loopbound.dialects.paths import Dialect, dialect_for
from loopbound.patching.registry import patch
from loopbound.state import events
from loopbound.state.effects import adrive, drive
from loopbound.state.scope import Scope, current
from loopbound.transports.exchange import SENDING, Attempt, Exchange
from loopbound.transports.fetches import Tap
from loopbound.transports.intercept import Caught, intercept, is_idle
from loopbound.transports.messages import Answer, Failure, Request, Watcher
from loopbound.transports.refusal import MadeUpReply
from loopbound.transports.stream import Stream
from loopbound.values.outcome import BudgetExceeded

Handler = Callable[[ClientRequest], Awaitable[ClientResponse]]
_LOOK_EVERY = 0.25
"""Seconds between two looks at whether a stream's session is still open."""


def install() -> None:
    patch(ClientSession, "_request", _request if hasattr(ClientRequest, "update_body") else _only_warn)


def _only_warn(
    original: Callable[..., Any], session: ClientSession, method: str, url: Any, **options: Any
) -> Any:
    """Before 3.12.1 a middleware cannot change a body. A run that makes no model call here loses nothing."""
    if (
        (scope := current())
        and not SENDING.get()
        and method.upper() == "POST"
        and dialect_for(URL(url).path, URL(url).host or "")
    ):
        text = "A model call through aiohttp was not counted. Upgrade aiohttp to 3.12.1 or later."
        events.warn(scope.run, "hook:aiohttp", text, hard=False)
    return original(session, method, url, **options)


def _request(original: Callable[..., Any], session: ClientSession, *args: Any, **options: Any) -> Any:
    """Add a middleware below the caller's own, so that it sees each retry and redirect."""
    if current() is not None or not is_idle():
        theirs, decodes = options.get("middlewares"), options.get("auto_decompress")
        ours = partial(_middleware, session.auto_decompress if decodes is None else decodes)
        options["middlewares"] = (*((session._middlewares or ()) if theirs is None else theirs), ours)
    return original(session, *args, **options)


async def _middleware(decodes: bool, request: ClientRequest, handler: Handler) -> ClientResponse:
    body = await request.body.as_bytes() if isinstance(request.body, BytesPayload) else b""
    caught = _Caught(request, body, handler, decodes)
    return await adrive(intercept(caught, current())) or await handler(request)


class _Caught(Caught):
    def __init__(self, request: ClientRequest, body: bytes, handler: Handler, decodes: bool) -> None:
        self.original, self.handler, self.decodes = request, handler, decodes
        self.method, url = request.method, request.url
        self.request = Request(url.host or "", url.path, request.headers, body, port=url.port)

    async def read(self) -> bytes:
        payload = self.original.body
        return b"" if isinstance(payload, bytes) else await payload.as_bytes()

    def exchange(self, scope: Scope, dialect: Dialect, request: Request) -> Exchange:
        return _Exchange(scope, dialect, request, self)

    def made_up(self, reply: MadeUpReply) -> ClientResponse:
        return _made_up(self.original, reply)

    async def send(self) -> Answer:
        if not self.decodes:
            self.original.headers["Accept-Encoding"] = "identity"
        response = await self.handler(self.original)
        return Answer(response.status, response.headers.copy(), None, response)

    def tapped(self, response: ClientResponse, tap: Tap) -> ClientResponse:
        response.content = _WatchedContent(response, tap)
        return response


class _Exchange(Exchange):
    def __init__(self, scope: Scope, dialect: Dialect, request: Request, caught: _Caught) -> None:
        super().__init__(scope, dialect, request, is_async=True)
        self._original, self._handler, self._decodes = caught.original, caught.handler, caught.decodes

    async def asend(self, attempt: Attempt) -> Answer:
        request = copy(self._original)  # a middleware or a redirect may send the caller's own again
        request.headers = request.headers.copy()
        request.url = URL(attempt.url_for(str(request.url)), encoded=True)
        if changes := self.headers_for(attempt):
            await request.update_body(attempt.body)
            request.headers.update(
                {name: value for name, value in changes.items() if name != "content-length"}
            )
        if not self._decodes:
            request.headers["Accept-Encoding"] = "identity"
        response = await self._handler(request)
        headers = response.headers.copy()
        if self.is_stream(attempt, response.status):
            return Answer(response.status, headers, None, response)
        try:
            content = await response.content.read()
        except BaseException:
            response.close()
            raise
        response.content = _Content.of(content)
        return Answer(response.status, headers, content, response)

    def watched(self, answer: Answer) -> Any:
        response, stream = answer.response, Stream(self, answer.headers)

        async def aclose() -> None:
            response.close()

        stream.disconnect_on_abort(aclose)
        response.content = _WatchedContent(response, stream)
        _end_when_closed(self._original.session.connector, weakref.ref(response.content))
        return response

    def made_up(self, reply: MadeUpReply) -> ClientResponse:
        return _made_up(self._original, reply)

    def failure(self, error: BaseException) -> Failure:
        return Failure(
            sent=not isinstance(error, ClientConnectorError | ConnectionTimeoutError | ClientHttpProxyError)
        )


def _end_when_closed(connector: BaseConnector | None, content: "weakref.ref[_WatchedContent]") -> None:
    """A session that closes does not wake a reply's reader. Ours would keep the call's room for ever."""
    watched = content()
    if not (connector and watched) or (source := watched.source).is_eof() or source.exception():
        return
    if connector.closed:
        source.set_exception(ClientConnectionError("Connection closed"))
    else:
        asyncio.get_running_loop().call_later(_LOOK_EVERY, _end_when_closed, connector, content)


class _NoFlowControl:
    _reading_paused = False

    def pause_reading(self, **options: object) -> None:
        pass

    resume_reading = pause_reading


class _Content(StreamReader):
    """A body with no connection of its own."""

    def __init__(self, limit: int = 2**16) -> None:
        super().__init__(_NoFlowControl(), limit, loop=asyncio.get_running_loop())  # type: ignore[arg-type]

    @classmethod
    def of(cls, body: bytes) -> StreamReader:
        content = _Content(max(len(body), 1))
        content.feed_data(body)
        content.feed_eof()
        return content


class _WatchedContent(_Content):
    def __init__(self, response: ClientResponse, stream: Watcher) -> None:
        source, self._response = response.content, weakref.ref(response)
        super().__init__(source.get_read_buffer_limits()[0])
        self.source, self._stream = source, stream
        self._chunks = stream.awatch(source.iter_any())

    async def _wait(self, func_name: str) -> None:
        """Every way of reading calls this when it needs more."""
        if (chunk := await anext(self._chunks, None)) is None:
            self.feed_eof()
        else:
            self.feed_data(chunk)

    def set_exception(self, *args: Any, **options: Any) -> None:
        """The response calls this when it is closed or released."""
        super().set_exception(*args, **options)
        response = self._response()
        if connection := response and response.connection:
            response._connection = None  # the stream closes it, perhaps later

        def release() -> None:
            self.source.set_exception(*args, **options)
            if connection:
                connection.release()  # one whose reply is unfinished is closed

        with suppress(BudgetExceeded):  # the run is stopped, and closing must not fail
            drive(self._stream.close(release))


def _made_up(request: ClientRequest, reply: MadeUpReply) -> ClientResponse:
    options: dict[str, Any] = dict.fromkeys(("writer", "continue100", "timer"))
    options |= {
        "request_info": request.request_info,
        "traces": [],
        "loop": request.loop,
        "session": request.session,
    }
    if "stream_writer" in inspect.signature(ClientResponse).parameters:  # since 3.14
        options["stream_writer"] = SimpleNamespace(output_size=0)
    response = request.response_class(request.method, request.original_url, **options)
    response.version, response.status, response.reason = HttpVersion11, reply.status, reply.reason
    response._headers = CIMultiDictProxy(CIMultiDict(reply.headers))
    response._raw_headers = tuple((name.encode(), value.encode()) for name, value in reply.headers.items())
    response.content = _Content.of(reply.body)
    return response
