"""One model request and its reply, whichever client sends it. The I/O itself is in `send` and `stream`."""

import math
import socket
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from loopbound.dialects import stated_cost
from loopbound.dialects.base import ModelRequest
from loopbound.edges.http import replies
from loopbound.runtime.actions import broke
from loopbound.runtime.breach import out_of_time
from loopbound.runtime.effects import Steps
from loopbound.runtime.interrupt import Cancellable, listen, unlisten
from loopbound.runtime.refusal import Refused, insist, refused
from loopbound.runtime.scope import Scope
from loopbound.runtime.wire_call import WireCall
from loopbound.values.exchange import Reply

Dialect = Callable[[bytes, str, str, bool], ModelRequest | None]

SENDING: "ContextVar[Exchange | None]" = ContextVar("loopbound_sending", default=None)

_MAY_BE_BILLED = (504, 524)
"""A gateway gave up waiting, while the model behind it may have gone on."""
_SLACK = 0.05
_FRAMING = (b"content-length", b"transfer-encoding")


def with_body(lib: Any, request: Any, body: bytes) -> Any:
    headers = [pair for pair in request.headers.raw if pair[0].lower() not in _FRAMING]
    return lib.Request(
        request.method, request.url, headers=headers, content=body, extensions=dict(request.extensions)
    )


class Exchange:
    call: WireCall

    def __init__(self, lib: Any, scope: Scope, dialect: Dialect, request: Any, timeout: Any) -> None:
        self.lib, self.scope, self.run, self.request = lib, scope, scope.run, request
        self._dialect, self._timeout = dialect, timeout
        self.outgoing: Any = request
        self.socket: socket.socket | None = None
        self.block: Cancellable | None = None
        self.attempt: int | BaseException | None = None
        """How the transport's last attempt ended: a status or an error."""
        self.on_idle_abort: Callable[[], object] | None = None
        self.interrupted = False
        self._bodies: list[bytes] = []

    def admit(self, *, is_async: bool) -> Steps[bool]:
        """Make `outgoing` ready, or raise `Refused`. False if this is no model request after all."""
        request, run = self.request, self.run
        try:
            signed = request.headers.get("authorization", "").startswith("AWS4-")
            parsed = self._dialect(request.content, request.url.host, request.url.path, signed)
            if parsed is None:
                return False
            call = self.call = WireCall(self.scope, parsed, request.content)
        except Exception as error:
            broke(run, "a model request could not be read", error)
            raise refused(run) from error
        yield from call.admit_or_drain() if is_async else call.admit()
        try:
            self.outgoing = self._outgoing(call.body())
        except Exception as error:
            yield from call.settle(None)
            broke(run, "a model request could not be rewritten", error)
            raise refused(run) from error
        self.block = self.block or (Cancellable(run) if is_async else None)
        listen(run, self._interrupt)
        return True

    def _outgoing(self, body: bytes | None) -> Any:
        """The caller's own request is never changed, since it may be sent again."""
        request = self.request
        self._bodies.append(request.content if body is None else body)
        if body is None:
            outgoing = object.__new__(type(request))  # a tenth of the cost of building one
            vars(outgoing).update(vars(request), extensions=dict(request.extensions))
        else:
            outgoing = with_body(self.lib, request, body)
        # A person's time stops the clock, so with an approver the deadline is not known yet.
        if (left := self._left()) < math.inf and not self.run.bounds.approver:
            timeout = request.extensions.get("timeout") or self._timeout.as_dict()
            if None in timeout.values() or max(timeout.values()) > left:
                outgoing.extensions["timeout"] = {
                    phase: min(left + _SLACK, math.inf if seconds is None else seconds)
                    for phase, seconds in timeout.items()
                }
        return outgoing

    def is_sending(self, request: Any) -> bool:
        """Whether a lower layer's request is this exchange's own."""
        return isinstance(request.stream, self.lib.ByteStream) and b"".join(request.stream) in self._bodies

    def _left(self) -> float:
        return max(0, self.run.least_seconds_left())

    def _interrupt(self) -> None:
        self.interrupted = True
        if self.block:
            self.block.interrupt()
        elif sock := self.socket:
            with suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)  # below TLS, whose state the reader still uses
        if self.on_idle_abort and self.call.idle_since is not None:
            self.on_idle_abort()

    def _done(self) -> None:
        self.socket = None  # the connection goes back to its pool
        unlisten(self.run, self._interrupt)

    def check_aborted(self) -> None:
        for run in self.run.chain:
            if run.seconds_left() <= 0 and run.bounds.action("seconds") != "escalate":
                run.abort(out_of_time(run).stop)
        if self.run.is_aborted():
            raise refused(self.run)

    def refusal(self, error: Refused) -> Any:
        insist(error.latch)
        return replies.refusal(self.lib, self.request, error.latch.stop.bound, error.latch.stop.detail)

    def failed(self, error: BaseException, reply: Reply | None = None) -> Steps[None]:
        """Settle after an error. Raises `Refused` in its place if the run's end was the cause."""
        self._done()
        yield from self._settle_failure(error, reply)
        if isinstance(error, Exception):
            self.check_aborted()
            if isinstance(error, self.lib.TransportError) and reply is None:
                self._stop_if_wait_is_too_long(replies.sdk_backoff(self.request) - 0.25, type(error).__name__)

    def _settle_failure(self, failure: int | BaseException, reply: Reply | None = None) -> Steps[None]:
        lib = self.lib
        if isinstance(failure, lib.HTTPStatusError):  # raised by a hook of the client's
            failure = failure.response.status_code
        if isinstance(failure, int):
            what, billed = f"HTTP {failure}", failure in _MAY_BE_BILLED or failure < 300
        else:
            unsent = (lib.ConnectError, lib.ConnectTimeout, lib.PoolTimeout, lib.UnsupportedProtocol)
            what, billed = type(failure).__name__, not isinstance(failure, unsent)
        return self.call.lost(what, reply) if billed else self.call.rejected(what)

    def again(self, *, is_async: bool) -> Steps[None]:
        """A transport below the client is retrying, and each attempt is a call."""
        assert self.attempt is not None
        yield from self._settle_failure(self.attempt)
        self.socket = None
        yield from self.admit(is_async=is_async)

    def answered(self, response: Any, content: bytes) -> Steps[None]:
        """Settle on a reply that has been read whole."""
        if response.is_success:
            yield from self.finished(response, self.call.request.read(content))
            return
        self._done()
        yield from self._settle_failure(response.status_code)
        if replies.is_retryable(response.status_code) and response.headers.get("x-should-retry") != "false":
            self._keep_backoff_inside_deadline(response)

    def finished(self, response: Any, reply: Reply) -> Steps[None]:
        self._done()
        if reply.tokens is None and self.run.is_aborted():  # a shut socket can look like the reply's end
            yield from self.call.lost("interrupted", reply)
            raise refused(self.run)
        if reply.usd is None:
            reply.usd = stated_cost(response.headers)
        yield from self.call.finish(reply)

    def dropped(self, reply: Reply) -> Steps[None]:
        """The caller left a stream before its end."""
        self._done()
        # An SDK that parses the reply leaves at the chunk that says it was cut.
        return self.call.finish(reply) if reply.cut else self.call.lost("closed early", reply)

    def _keep_backoff_inside_deadline(self, response: Any) -> None:
        if (wait := replies.retry_after(response.headers)) is not None and wait > 0:
            self._stop_if_wait_is_too_long(wait, f"HTTP {response.status_code}")
        elif self.run.has_set_deadline() and (backoff := replies.sdk_backoff(self.request)) > self._left():
            seconds = min(backoff * 0.75, self._left() + _SLACK)
            response.headers["retry-after-ms"] = str(math.ceil(seconds * 1000))

    def _stop_if_wait_is_too_long(self, wait: float, what: str) -> None:
        for run in self.run.chain:
            is_firm = not run.bounds.is_default("seconds") and run.bounds.action("seconds") != "escalate"
            if is_firm and wait > run.seconds_left():
                run.latch(out_of_time(run, f": a retry after {what} would come too late").stop)
                raise refused(self.run)
