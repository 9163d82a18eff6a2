"""One model request and its reply, in bytes and headers. A transport does the I/O.

The transport makes an `Exchange`, sends the body that `admit` returns, and reports how that went with
`answered`, `failed` or a `Stream`. Any of these may raise `Refused`, for which `refusal` makes a reply.
"""

import math
import socket
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import suppress
from contextvars import ContextVar
from typing import NamedTuple

from loopbound.admission.actions import fail_closed
from loopbound.admission.breach import out_of_time
from loopbound.admission.effects import Routine
from loopbound.admission.interrupt import Cancellable
from loopbound.admission.refusal import Refused, count_refusal, refused
from loopbound.admission.wire_call import WireCall
from loopbound.dialects import Dialect, stated_cost
from loopbound.state.scope import Scope
from loopbound.transports import retries
from loopbound.transports.refusal import MadeUpReply, refusal
from loopbound.values.exchange import Reply

SENDING: "ContextVar[Exchange | None]" = ContextVar("loopbound_sending", default=None)
"""The exchange whose request is on its way down through the layers of one or more clients."""

_MAY_BE_BILLED = (504, 524)
"""A gateway gave up waiting, while the model behind it may have gone on."""


class Request(NamedTuple):
    host: str
    path: str
    headers: Mapping[str, str]
    """Looked up by lower-case names."""
    body: bytes
    signed: bool = False
    """A signature covers the body, so it cannot be changed."""


class Exchange:
    call: WireCall
    connection: socket.socket | None = None
    """Set by a sync transport: shutting this down ends a read that blocks."""
    block: Cancellable
    """An async transport awaits inside `with block`, so that an abort cancels it."""
    interrupted = False
    on_idle_abort: Callable[[], object] | None = None

    def __init__(self, scope: Scope, dialect: Dialect, request: Request, *, is_async: bool) -> None:
        self.scope, self.run, self.request, self.is_async = scope, scope.run, request, is_async
        self._dialect = dialect
        self.bodies: list[bytes] = []
        """What it has sent, by which a lower layer knows a request that is counted already."""
        if is_async:
            self.block = Cancellable(self.run)

    def admit(self) -> Routine[bytes | None]:
        """The body to send, for the first attempt or a later one. None if this is no model request."""
        request, run = self.request, self.run
        try:
            if (parsed := self._dialect(request.body, request.host, request.path, request.signed)) is None:
                return None
            call = self.call = WireCall(self.scope, parsed, request.body)
        except Exception as error:
            fail_closed(run, "a model request could not be read", error)
            raise refused(run) from error
        yield from call.begin(is_async=self.is_async)
        try:
            body = call.body() or request.body
        except Exception as error:
            yield from call.settle(None)
            fail_closed(run, "a model request could not be rewritten", error)
            raise refused(run) from error
        self.bodies.append(body)
        run.on_abort(self._interrupt)
        return body

    def timeout(self) -> float:
        """The longest that the client should wait for anything, which may be infinite."""
        # The clock stops while a person decides, so with an approver the deadline is not known yet.
        return math.inf if self.run.bounds.approver else max(0, self.run.least_seconds_left()) + retries.SLACK

    def _interrupt(self) -> None:
        self.interrupted = True
        if self.is_async:
            self.block.interrupt()
        elif connection := self.connection:
            with suppress(OSError):  # the plain socket's method: the reader still uses the TLS state
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
        if self.on_idle_abort and self.call.hold.idle_since is not None:
            self.on_idle_abort()

    def _let_go(self) -> None:
        self.connection = None  # it goes back to its pool
        self.run.on_abort(self._interrupt, wanted=False)

    def raise_if_aborted(self) -> None:
        for run in self.run.chain:
            if run.seconds_left() <= 0 and run.bounds.action("seconds") != "escalate":
                run.abort(out_of_time(run).stop)
            if run.stopping.aborted:
                raise refused(self.run)

    def refusal(self, error: Refused) -> MadeUpReply:
        count_refusal(error.stopped)
        return refusal(error.stopped.stop.bound, error.stopped.stop.detail)

    def answered(self, status: int, headers: MutableMapping[str, str], content: bytes) -> Routine[None]:
        """Settle on a reply that has been read whole and decoded. It may add to `headers`."""
        if 200 <= status < 300:
            yield from self.finished(headers, self.call.request.read(content))
        else:
            yield from self.attempt_failed(status)
            retries.after_status(self.run, self.request.headers, status, headers)

    def finished(self, headers: Mapping[str, str], reply: Reply) -> Routine[None]:
        self._let_go()
        if reply.tokens is None and self.run.is_aborted():  # a shut socket can look like the reply's end
            yield from self.call.lost("interrupted", reply)
            raise refused(self.run)
        if reply.usd is None:
            reply.usd = stated_cost(headers)
        yield from self.call.finish(reply)

    def failed(
        self, error: BaseException, *, sent: bool = True, retried: bool = False, reply: Reply | None = None
    ) -> Routine[None]:
        """Settle after an error. Raises `Refused` in its place if the run's end was the cause.

        `sent` is False if the request cannot have left. `retried` is True for an error that SDKs retry.
        """
        yield from self.attempt_failed(error, sent=sent, reply=reply)
        if isinstance(error, Exception):
            self.raise_if_aborted()
            if retried:
                retries.after_error(self.run, self.request.headers, error)

    def attempt_failed(
        self, failure: int | BaseException, *, sent: bool = True, reply: Reply | None = None
    ) -> Routine[None]:
        """Only settle, on a status or an error. A layer below the client may then `admit` a retry."""
        self._let_go()
        if isinstance(failure, BaseException):
            what = type(failure).__name__
        elif 300 <= failure < 400:  # a redirect: the request that follows it is the call
            return self.call.settle(None)
        else:
            what, sent = f"HTTP {failure}", failure in _MAY_BE_BILLED or failure < 300
        return self.call.lost(what, reply) if sent else self.call.rejected(what)

    def left_early(self, reply: Reply) -> Routine[None]:
        """The caller left a stream before its end."""
        self._let_go()
        # An SDK that parses the reply leaves at the chunk that says it was cut.
        return self.call.finish(reply) if reply.cut or reply.tokens else self.call.lost("closed early", reply)
