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

from loopbound.dialects import Dialect
from loopbound.patching.registry import patch
from loopbound.state.effects import drive
from loopbound.state.scope import Scope, current
from loopbound.transports import replay, retries, strict
from loopbound.transports.exchange import SENDING, Attempt, Exchange
from loopbound.transports.messages import Answer, Failure, Request
from loopbound.transports.outgoing import dialect_of, is_counted, read_all, with_changes
from loopbound.transports.refusal import MadeUpReply
from loopbound.transports.stream import Stream

_CHUNK = 64 * 1024


def install() -> None:
    lib = sys.modules["urllib3"]
    patch(lib.HTTPConnectionPool, "_make_request", _make_request)
    patch(lib.connection.HTTPConnection, "getresponse", _getresponse)
    patch(lib.Retry, "get_backoff_time", retries.shorten_backoff)


def _make_request(original: Callable[..., Any], *args: Any, **options: Any) -> Any:
    if (scope := current()) is None and not strict.on:
        return original(*args, **options)
    pool, connection, method, target = args
    url, body = urlsplit(target), options.get("body")
    host, path = url.hostname or pool.host, unquote(url.path)  # the target is a whole URL for a proxy
    body = body.encode() if isinstance(body, str) else body
    if not (dialect := dialect_of(method, host, path, body)):
        return original(*args, **options)
    options["body"] = body = read_all(body)
    if is_counted(body):
        return original(*args, **options)
    headers = {_text(name).lower(): _text(value) for name, value in (options.get("headers") or {}).items()}
    request = Request(host, path, headers, body, port=url.port or pool.port)
    if refusal := strict.refusal_for(dialect, request, scope):
        response: Any = replay.whole(*refusal)
    else:
        sending = partial(original, pool, connection, method), pool, connection, target, options
        response = scope and drive(_Exchange(scope, dialect, request, *sending).carry_out())
    return original(*args, **options) if response is None else _for_caller(response, pool, target, options)


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _for_caller(response: HTTPResponse, pool: Any, target: str, options: dict[str, Any]) -> Any:
    if "response_conn" not in options:  # urllib3 1 does this itself
        return response
    return sys.modules["urllib3"].HTTPResponse(
        response,
        sys.modules["urllib3"].response.HTTPHeaderDict(response.getheaders()),
        response.status,
        version=response.version,
        reason=response.reason,
        preload_content=options["preload_content"],
        decode_content=options["decode_content"],
        original_response=response,
        pool=pool,
        connection=options["response_conn"],
        retries=options["retries"],
        request_method="POST",
        request_url=target,
    )


def _getresponse(original: Callable[..., Any], connection: Any, *args: Any, **options: Any) -> Any:
    if (exchange := SENDING.get()) and isinstance(connection.sock, socket.socket):
        exchange.reads_from(connection.sock)
    return original(connection, *args, **options)


class _Exchange(Exchange):
    def __init__(
        self,
        scope: Scope,
        dialect: Dialect,
        request: Request,
        send: Callable[..., Any],
        pool: Any,
        connection: Any,
        target: str,
        options: dict[str, Any],
    ) -> None:
        super().__init__(scope, dialect, request, is_async=False)
        self._send, self._pool, self._connection, self._target = send, pool, connection, target
        self._options, self._lib = options, sys.modules["urllib3"]
        self._is_tunnelled = bool(connection._tunnel_host)

    def send(self, attempt: Attempt) -> Answer:
        try:
            self._reopen_if_dropped()
            response = self._send(attempt.url_for(self._target), **self._options_for(attempt))
            if isinstance(response, HTTPResponse):  # urllib3 1
                response = self._lib.HTTPResponse.from_httplib(response, preload_content=False)
            if self.is_stream(attempt, response.status):
                return Answer(response.status, response.headers, None, response)
            content = response.read(decode_content=True)
        except BaseException:
            self._connection.close()
            raise
        whole = replay.whole(response.status, response.reason, response.headers, content)
        return Answer(response.status, response.headers, content, whole)

    def _reopen_if_dropped(self) -> None:
        """The server may have closed the connection during a wait for room, or after an earlier attempt."""
        connection = self._connection
        if self._lib.util.is_connection_dropped(connection):
            connection.close()
            if self._is_tunnelled:
                self._pool._prepare_proxy(connection)

    def _options_for(self, attempt: Attempt) -> dict[str, Any]:
        options: dict[str, Any] = dict(self._options, body=attempt.body)
        options["timeout"] = self._options["timeout"].clone()
        if attempt.timeout < math.inf:
            options["timeout"].total = min(options["timeout"].total or math.inf, attempt.timeout)
        if changes := self.headers_for(attempt):
            options["headers"] = with_changes(options["headers"].items(), changes)
            options["chunked"] = False
        if "response_conn" in options:  # the response that the caller gets gives the connection back
            options |= {"response_conn": None, "preload_content": False}
        return options

    def watched(self, answer: Answer) -> HTTPResponse:
        response = answer.response
        if response.chunked or not hasattr(response, "read1"):
            chunks = response.stream(_CHUNK, decode_content=True)
        else:  # `stream` would wait until it had a whole chunk
            chunks = iter(partial(response.read1, _CHUNK, decode_content=True), b"")
        return replay.streamed(response, Stream(self, answer.headers), chunks)

    def made_up(self, reply: MadeUpReply) -> HTTPResponse:
        return replay.whole(*reply)

    def failure(self, error: BaseException) -> Failure:
        errors = self._lib.exceptions
        unconnected = errors.ConnectTimeoutError, errors.ProxyError
        tls = errors.SSLError, ssl.SSLError
        return Failure(sent=self.has_connected or not isinstance(error, (*unconnected, *tls)))
