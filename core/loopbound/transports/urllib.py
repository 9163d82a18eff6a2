"""The standard library's `urllib.request`."""

import math
import sys
from collections.abc import Callable
from copy import copy
from functools import partial
from http.client import HTTPResponse
from typing import Any
from urllib.parse import unquote, urlsplit

from loopbound.dialects import Dialect
from loopbound.patching.registry import patch
from loopbound.state.effects import drive
from loopbound.state.scope import Scope, current
from loopbound.transports import replay, strict
from loopbound.transports.exchange import Attempt, Exchange
from loopbound.transports.messages import Answer, Failure, Request
from loopbound.transports.outgoing import dialect_of, is_counted, read_all, with_changes
from loopbound.transports.refusal import MadeUpReply
from loopbound.transports.stream import Stream


def install() -> None:
    patch(sys.modules["urllib.request"].AbstractHTTPHandler, "do_open", _do_open)


def _do_open(
    original: Callable[..., Any], handler: Any, connection_class: Any, request: Any, **options: Any
) -> Any:
    if (scope := current()) is None and not strict.on:
        return original(handler, connection_class, request, **options)
    send, url = partial(original, handler, **options), urlsplit(request.full_url)
    host, path = url.hostname or "", unquote(url.path)
    if not (dialect := dialect_of(request.get_method(), host, path, request.data)):
        return send(connection_class, request)
    request = copy(request)
    request._data = body = read_all(request.data)  # setting `data` would drop its length
    if is_counted(body):
        return send(connection_class, request)
    neutral = Request(
        host, path, {name.lower(): value for name, value in request.header_items()}, body, port=url.port
    )
    if refusal := strict.refusal_for(dialect, neutral, scope):
        response: Any = replay.whole(*refusal)
    else:
        response = scope and drive(
            _Exchange(scope, dialect, neutral, send, connection_class, request).carry_out()
        )
    if response is None:
        return send(connection_class, request)
    response.url, response.msg = request.full_url, response.reason
    return response


class _Exchange(Exchange):
    def __init__(
        self,
        scope: Scope,
        dialect: Dialect,
        neutral: Request,
        send: Callable[..., Any],
        connection_class: Any,
        request: Any,
    ) -> None:
        super().__init__(scope, dialect, neutral, is_async=False)
        self._send, self._connection_class, self._original = send, connection_class, request

    def send(self, attempt: Attempt) -> Answer:
        request = copy(self._original)
        request._data, request.selector = attempt.body, attempt.url_for(request.selector)
        changes = self.headers_for(attempt) | {
            "accept-encoding": "identity"
        }  # nothing here could decode a reply
        request.headers, request.unredirected_hdrs = with_changes(request.header_items(), changes), {}
        if attempt.timeout < (request.timeout if isinstance(request.timeout, int | float) else math.inf):
            request.timeout = attempt.timeout
        response = self._send(self._connect, request)
        if self.is_stream(attempt, response.status):
            return Answer(response.status, response.headers, None, response)
        with response:
            content = response.read()
        return Answer(
            response.status,
            response.headers,
            content,
            replay.whole(response.status, response.reason, response.headers, content),
        )

    def _connect(self, *args: Any, **options: Any) -> Any:
        connection = self._connection_class(*args, **options)

        def getresponse() -> Any:
            del connection.getresponse
            self.reads_from(connection.sock)
            return connection.getresponse()

        connection.getresponse = getresponse
        return connection

    def watched(self, answer: Answer) -> HTTPResponse:
        return replay.streamed(
            answer.response, Stream(self, answer.headers), iter(answer.response.read1, b"")
        )

    def made_up(self, reply: MadeUpReply) -> HTTPResponse:
        return replay.whole(*reply)

    def failure(self, error: BaseException) -> Failure:
        return Failure(sent=self.has_connected)
