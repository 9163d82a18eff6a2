"""urllib3, which carries requests, boto3 and Azure's SDKs. The hook sees each attempt, whoever retries."""

import math
import socket
import ssl
import sys
from collections.abc import Callable
from functools import partial
from http.client import HTTPResponse
from typing import Any
from urllib.parse import unquote, urlsplit

from loopbound.dialects.paths import Dialect
from loopbound.patching.registry import patch
from loopbound.state.effects import drive
from loopbound.state.scope import Scope, current
from loopbound.transports import replay, retries
from loopbound.transports.exchange import SENDING, Attempt, Exchange
from loopbound.transports.fetches import Tap
from loopbound.transports.intercept import Caught, intercept, is_idle
from loopbound.transports.messages import Answer, Failure, Request, Watcher
from loopbound.transports.outgoing import read_all, with_changes
from loopbound.transports.refusal import MadeUpReply
from loopbound.transports.stream import Stream

_CHUNK = 64 * 1024
_ITS_RESPONSE = "_HTTPConnection__response"


def install() -> None:
    lib = sys.modules["urllib3"]
    patch(lib.HTTPConnectionPool, "_make_request", _make_request)
    patch(lib.connection.HTTPConnection, "getresponse", _getresponse)
    patch(lib.Retry, "get_backoff_time", retries.shorten_backoff)


def _make_request(original: Callable[..., Any], *args: Any, **options: Any) -> Any:
    if (scope := current()) is None and is_idle():
        return original(*args, **options)
    pool, connection, method, target = args
    caught = _Caught(partial(original, pool, connection, method), pool, connection, method, target, options)
    if (response := drive(intercept(caught, scope))) is None:
        return original(*args, **options)
    return caught.for_caller(response)


class _Caught(Caught):
    def __init__(
        self,
        make_request: Callable[..., Any],
        pool: Any,
        connection: Any,
        method: str,
        target: str,
        options: dict[str, Any],
    ) -> None:
        self._make_request, self.pool, self.connection = make_request, pool, connection
        self.method, self.target, self.options = method, target, options
        url, body = urlsplit(target), options.get("body")  # the target is a whole URL for a proxy
        self.request = Request(
            url.hostname or pool.host,
            unquote(url.path),
            {_text(name).lower(): _text(value) for name, value in (options.get("headers") or {}).items()},
            read_all(body) if isinstance(body, str | bytes) else b"",
            port=url.port or pool.port,
        )

    def read(self) -> bytes:
        self.options["body"] = body = read_all(self.options.get("body"))
        return body

    def exchange(self, scope: Scope, dialect: Dialect, request: Request) -> Exchange:
        return _Exchange(scope, dialect, request, self)

    def made_up(self, reply: MadeUpReply) -> HTTPResponse:
        return replay.whole(*reply)

    def open(self, target: str, options: dict[str, Any]) -> Any:
        """Send, and give urllib3's response unread."""
        if "response_conn" in options:  # the response that the caller gets gives the connection back
            return self._make_request(target, **options | {"response_conn": None, "preload_content": False})
        response = self._make_request(target, **options)  # urllib3 1 gives that of `http.client`
        return sys.modules["urllib3"].HTTPResponse.from_httplib(response, preload_content=False)

    def send(self) -> Answer:
        response = self.open(self.target, self.options)
        if response.status == 200:
            return Answer(response.status, response.headers, None, response)
        return _read_whole(response)

    def tapped(self, response: Any, tap: Tap) -> HTTPResponse:
        return _watched(response, tap, self.connection)

    def for_caller(self, response: HTTPResponse) -> Any:
        lib, options = sys.modules["urllib3"], self.options
        if "response_conn" not in options:  # urllib3 1 does this itself
            return response
        return lib.HTTPResponse(
            response,
            lib.response.HTTPHeaderDict(response.getheaders()),
            response.status,
            version=response.version,
            reason=response.reason,
            preload_content=options["preload_content"],
            decode_content=options["decode_content"],
            original_response=response,
            pool=self.pool,
            connection=options["response_conn"],
            retries=options["retries"],
            request_method=self.method,
            request_url=self.target,
        )


def _read_whole(response: Any) -> Answer:
    content = response.read(decode_content=True)
    whole = replay.whole(response.status, response.reason, response.headers, content)
    return Answer(response.status, response.headers, content, whole)


def _watched(response: Any, watcher: Watcher, connection: Any) -> HTTPResponse:
    if response.chunked or not hasattr(response, "read1"):
        chunks = response.stream(_CHUNK, decode_content=True)
    else:  # `stream` would wait until it had a whole chunk
        chunks = iter(partial(response.read1, _CHUNK, decode_content=True), b"")
    return replay.streamed(response, watcher, chunks, partial(_leave_the_socket_to, response._fp, connection))


def _leave_the_socket_to(response: HTTPResponse, connection: Any) -> None:
    """A connection closes its response with itself, so part it from one that is being read on."""
    if getattr(connection, _ITS_RESPONSE, None) is response and not response.isclosed():
        setattr(connection, _ITS_RESPONSE, None)
        connection.close()  # the socket stays open for as long as the response reads from it


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _getresponse(original: Callable[..., Any], connection: Any, *args: Any, **options: Any) -> Any:
    if (exchange := SENDING.get()) and isinstance(connection.sock, socket.socket):
        exchange.reads_from(connection.sock)
    return original(connection, *args, **options)


class _Exchange(Exchange):
    def __init__(self, scope: Scope, dialect: Dialect, request: Request, caught: _Caught) -> None:
        super().__init__(scope, dialect, request, is_async=False)
        self._caught, self._connection, self._options = caught, caught.connection, caught.options
        self._lib, self._is_tunnelled = sys.modules["urllib3"], bool(caught.connection._tunnel_host)

    def send(self, attempt: Attempt) -> Answer:
        try:
            self._reopen_if_dropped()
            response = self._caught.open(attempt.url_for(self._caught.target), self._options_for(attempt))
            if self.is_stream(attempt, response.status):
                return Answer(response.status, response.headers, None, response)
            return _read_whole(response)
        except BaseException:
            self._connection.close()
            raise

    def _reopen_if_dropped(self) -> None:
        """The server may have closed the connection during a wait for room, or after an earlier attempt."""
        connection = self._connection
        if self._lib.util.is_connection_dropped(connection):
            connection.close()
            if self._is_tunnelled:
                self._caught.pool._prepare_proxy(connection)

    def _options_for(self, attempt: Attempt) -> dict[str, Any]:
        options: dict[str, Any] = dict(self._options, body=attempt.body)
        options["timeout"] = self._options["timeout"].clone()
        if attempt.timeout < math.inf:
            options["timeout"].total = min(options["timeout"].total or math.inf, attempt.timeout)
        if changes := self.headers_for(attempt):
            options["headers"] = with_changes(options["headers"].items(), changes)
            options["chunked"] = False
        return options

    def watched(self, answer: Answer) -> HTTPResponse:
        return _watched(answer.response, Stream(self, answer.headers), self._connection)

    def made_up(self, reply: MadeUpReply) -> HTTPResponse:
        return replay.whole(*reply)

    def failure(self, error: BaseException) -> Failure:
        errors = self._lib.exceptions
        unconnected = errors.ConnectTimeoutError, errors.ProxyError
        tls = errors.SSLError, ssl.SSLError
        return Failure(sent=self.has_connected or not isinstance(error, (*unconnected, *tls)))
