"""The standard library's `urllib.request`."""

import math
import sys
from collections.abc import Callable
from copy import copy
from functools import partial
from http.client import HTTPResponse
from typing import Any
from urllib.parse import unquote, urlsplit

from loopbound.dialects.paths import Dialect
from loopbound.patching.registry import patch
from loopbound.state.effects import drive
from loopbound.state.scope import Scope, current
from loopbound.transports import replay
from loopbound.transports.exchange import Attempt, Exchange
from loopbound.transports.fetches import Tap
from loopbound.transports.intercept import Caught, intercept, is_idle
from loopbound.transports.messages import Answer, Failure, Request
from loopbound.transports.outgoing import read_all, with_changes
from loopbound.transports.refusal import MadeUpReply
from loopbound.transports.stream import Stream


def install() -> None:
    patch(sys.modules["urllib.request"].AbstractHTTPHandler, "do_open", _do_open)


def _do_open(
    original: Callable[..., Any], handler: Any, connection_class: Any, request: Any, **options: Any
) -> Any:
    if (scope := current()) is None and is_idle():
        return original(handler, connection_class, request, **options)
    caught = _Caught(partial(original, handler, **options), connection_class, request)
    if (response := drive(intercept(caught, scope))) is None:
        return caught.send().response
    response.url, response.msg = request.full_url, response.reason
    return response


class _Caught(Caught):
    def __init__(self, do_open: Callable[..., Any], connection_class: Any, request: Any) -> None:
        self.do_open, self.connection_class, self.original = do_open, connection_class, request
        url, body = urlsplit(request.full_url), request.data if isinstance(request.data, bytes) else b""
        headers = {name.lower(): value for name, value in request.header_items()}
        self.method = request.get_method()
        self.request = Request(url.hostname or "", unquote(url.path), headers, body, port=url.port)

    def read(self) -> bytes:
        self.original = copy(self.original)
        self.original._data = body = read_all(self.original.data)  # setting `data` would drop its length
        return body

    def exchange(self, scope: Scope, dialect: Dialect, request: Request) -> Exchange:
        return _Exchange(scope, dialect, request, self)

    def made_up(self, reply: MadeUpReply) -> HTTPResponse:
        return replay.whole(*reply)

    def send(self) -> Answer:
        response = self.do_open(self.connection_class, self.original)
        return Answer(response.status, response.headers, None, response)

    def tapped(self, response: Any, tap: Tap) -> Any:
        if "content-encoding" in response.headers:  # nothing here could decode it
            return response
        return replay.streamed(response, tap, iter(response.read1, b""))


class _Exchange(Exchange):
    def __init__(self, scope: Scope, dialect: Dialect, request: Request, caught: _Caught) -> None:
        super().__init__(scope, dialect, request, is_async=False)
        self._send, self._original = caught.do_open, caught.original
        self._connection_class = caught.connection_class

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
