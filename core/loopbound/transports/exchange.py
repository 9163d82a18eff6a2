"""One model request and its reply, in bytes and headers, whichever HTTP client carries it.

A transport subclasses `Exchange` with its client's I/O, and drives `carry_out`.
"""

import asyncio
import math
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from loopbound.calls import lost_usage, settling
from loopbound.calls.actions import fail_closed
from loopbound.calls.call import Call
from loopbound.calls.carry_out import admit_model, carry_out
from loopbound.calls.late_usage import Estimated
from loopbound.calls.model_call import ModelCall
from loopbound.calls.request_hold import body_to_send, hold_request
from loopbound.dialects.envelope import read_envelope, stated_cost, stated_tokens
from loopbound.dialects.orders.request import OrderRequest
from loopbound.dialects.paths import Dialect
from loopbound.features import gateway_caps
from loopbound.orders.call import OrderCall
from loopbound.orders.session_call import call_for
from loopbound.state.breach import out_of_time
from loopbound.state.effects import Routine
from loopbound.state.interrupt import Cancellable
from loopbound.state.open_hold import OpenHold
from loopbound.state.refusal import Refused, count_refusal, refused
from loopbound.state.scope import Scope
from loopbound.transports import behind_gateway, retries, signing
from loopbound.transports.messages import Answer, Failure, Request
from loopbound.transports.refusal import MadeUpReply, refusal
from loopbound.values.prompt import Reply

SENDING: "ContextVar[Exchange | None]" = ContextVar("loopbound_sending", default=None)
"""The exchange whose request is on its way down through the layers of one or more clients."""

_COUNT_SECONDS = 10
_GEMINI_STREAM = "alt=sse"
_OF_RAW_BODY = ("content-length", "content-encoding")


class Attempt(NamedTuple):
    """An effect: send the caller's request once, with this body."""

    exchange: "Exchange"
    body: bytes
    timeout: float
    """The longest that the client should wait for anything. It may be infinite."""
    path: str | None = None
    """Send it to this path on the same host, to count its input. It is then no model call."""
    model_path: str | None = None
    """Send it to this path on the same host, which names another model."""

    def url_for(self, url: str) -> str:
        """Where it goes, given the URL of the caller's request."""
        if self.model_path:
            return urlsplit(url)._replace(path=quote(self.model_path, safe="/:@")).geturl()
        if self.path is None:
            return url
        parts = urlsplit(url)
        query = "&".join(pair for pair in parts.query.split("&") if pair != _GEMINI_STREAM)
        return parts._replace(path=quote(self.path, safe="/:@"), query=query).geturl()

    def do(self) -> Answer:
        token = SENDING.set(self.exchange)
        try:
            return self.exchange.send(self)
        finally:
            SENDING.reset(token)

    async def ado(self) -> Answer:
        token = SENDING.set(self.exchange)
        try:
            with self.exchange.block:
                if self.path is None:  # an abort cancels it at the deadline
                    return await self.exchange.asend(self)
                return await asyncio.wait_for(self.exchange.asend(self), self.timeout)
        finally:
            SENDING.reset(token)


class Exchange(ABC):
    call: ModelCall
    take_hold: Callable[[Any], Routine[None]]
    connection: socket.socket | None = None
    """Shutting this down ends a sync read that blocks."""
    block: Cancellable
    interrupted = has_connected = False
    _signer: signing.Signer | None = None
    on_idle_abort: Callable[[], object] | None = None
    _estimated: Estimated | None = None  # what an unread stream has been charged for now
    _unread: OpenHold | None = None  # stands in for its hold, so that its deadline is still watched
    _shown: bytes | None = None  # of a stream that was read whole

    def __init__(self, scope: Scope, dialect: Dialect, request: Request, *, is_async: bool) -> None:
        self.scope, self.run, self.request, self.is_async = scope, scope.run, request, is_async
        self._dialect = dialect
        if signing.is_signed(request.headers):
            self._signer = signing.signer_of(self.run, request.headers)
            self.request = request._replace(signed=self._signer is None)
        self._to_gateway = behind_gateway.may_be_on_the_way(request.path)
        if self._to_gateway and (host := behind_gateway.upstream_host(request.path)):
            self.request = self.request._replace(host=host)
        self.bodies: list[bytes] = []
        """What it has sent, by which a lower layer knows a request that is counted already."""
        if is_async:
            self.block = Cancellable(self.run)

    def send(self, attempt: Attempt) -> Answer:
        raise NotImplementedError(f"{type(self).__name__} is async.")

    async def asend(self, attempt: Attempt) -> Answer:
        raise NotImplementedError(f"{type(self).__name__} is sync.")

    @abstractmethod
    def watched(self, answer: Answer) -> Any:
        """The response to a stream, with its body passing through a `Stream`."""

    @abstractmethod
    def made_up(self, reply: MadeUpReply) -> Any:
        """A response of the client's own kind."""

    @abstractmethod
    def failure(self, error: BaseException) -> Failure: ...

    def headers_for(self, attempt: Attempt) -> dict[str, str]:
        """The headers to set on the caller's, by lower-case names. None are needed for its own body."""
        signer = self._signer
        charged = self._to_gateway and behind_gateway.what_is_charged(self.call, self.request.path)
        changes = {gateway_caps.HEADER: charged} if charged else {}
        if attempt.body is self.request.body and not (changes or (signer and signer.is_stale())):
            return {}
        changes["content-length"] = str(len(attempt.body))
        return changes | signer.headers_for(attempt.body, attempt.url_for(signer.url)) if signer else changes

    def reads_from(self, connection: socket.socket) -> None:
        """A sync transport calls this before it waits for the reply."""
        self.connection, self.has_connected = connection, True
        if self.interrupted:
            self.raise_if_aborted()

    def is_stream(self, attempt: Attempt, status: int) -> bool:
        return attempt.path is None and self.call.request.streamed and 200 <= status < 300

    def carry_out(self) -> Routine[Any]:
        """The caller's response, which may be a refusal. None if this is no model request after all."""
        try:
            if not self.read_request():
                return None
            answer, is_success = yield from carry_out(self.call, self)
            if not is_success:
                retries.after_status(self.run, self.request.headers, answer.status, answer.headers)
        except Refused as error:
            return self.refusal(error)
        if answer.content is None:
            return self.watched(answer)
        if self._shown is None or self._shown == answer.content:
            return answer.response
        headers = {name: value for name, value in answer.headers.items() if name.lower() not in _OF_RAW_BODY}
        return self.made_up(MadeUpReply(answer.status, "OK", headers, self._shown))

    def read_request(self) -> bool:
        """Make `call`. Returns False if this is no model request, or if an adapter has counted it."""
        request = self.request
        try:
            if (parsed := self._dialect(request.body, request.host, request.path, request.signed)) is None:
                return False
            parsed.shows_usage = getattr(self.scope.model_call, "reads_usage", False)
            if not isinstance(parsed, OrderRequest):
                self.call, self.take_hold = ModelCall(self.scope, parsed.prompt, parsed), hold_request
            elif parsed.order.is_model_call and self._is_counted_above():
                return False
            else:
                self.call, self.take_hold = call_for(self.scope, parsed), OrderCall.take_hold
            self.call.put_on_wire(request.body, f"{request.host}:{request.port}", self._ask, request.headers)
        except Exception as error:
            fail_closed(self.run, "a model request could not be read", error)
            raise refused(self.run) from error
        return True

    def send_once(self) -> Routine[Answer]:
        attempt = yield from self._attempt()
        try:
            answer: Answer = yield attempt
        except GeneratorExit:
            raise
        except BaseException as error:
            yield from self.failed(error)
            raise
        if answer.content is not None:
            self._let_go()
        return answer

    def read(self, answer: Answer) -> Routine[Reply]:
        request, content = self.call.request, answer.content or b""
        if request.streamed:  # a mock or a hook of the client's has read the stream
            reader = request.reader()
            self._shown = reader.feed(content) + reader.flush()
            return self._completed(reader.reply(), answer.headers)
        request.status = answer.status
        reply = request.read(content)
        reply.size = len(content)
        return self._completed(reply, answer.headers)

    def admit_retry(self) -> Routine[Attempt]:
        """A layer below the client is sending the request again, which is a call of its own."""
        self.call.last_of, self.call.taken_over = None, False
        yield from admit_model(self.call, self.take_hold, is_async=self.is_async)
        return (yield from self._attempt())

    def _is_counted_above(self) -> bool:
        """For a model call with no dialect: whether an adapter has counted it, and will read the reply."""
        return isinstance(outer := self.scope.model_call, Call) and outer.hold.is_open

    def _attempt(self) -> Routine[Attempt]:
        call, run = self.call, self.run
        try:
            body = body_to_send(call)
        except Exception as error:
            yield from call.settle(None)
            fail_closed(run, "a model request could not be rewritten", error)
            raise refused(run) from error
        self.bodies.append(body)
        run.on_abort(self._interrupt)
        has_moved = call.given and call.prompt.path != call.given.prompt.path
        return Attempt(self, body, self._timeout(), None, call.prompt.path if has_moved else None)

    def _timeout(self) -> float:
        # The clock stops while a person decides, so with an approver the deadline is not known yet.
        return math.inf if self.run.bounds.approver else max(0, self.run.least_seconds_left()) + retries.SLACK

    def _ask(self, path: str, body: bytes) -> Routine[tuple[int, bytes] | None]:
        """Ask the provider for a count. If that fails, the call goes on with the bound that it had."""
        self.run.on_abort(self._interrupt)
        try:
            answer: Answer = yield Attempt(self, body, min(self._timeout(), _COUNT_SECONDS), path)
        except Exception:
            self.raise_if_aborted()
            return None
        finally:
            self._let_go()
        return answer.status, answer.content or b""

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
        if self._unread:
            with self.run.tree.lock:
                self.run.tally.holds.discard(self._unread)

    def raise_if_aborted(self) -> None:
        for run in self.run.chain:
            if run.seconds_left() <= 0 and run.bounds.action("seconds") != "escalate":
                run.abort(out_of_time(run).stop)
            if run.stopping.aborted:
                raise refused(self.run)

    def refusal(self, error: Refused) -> Any:
        count_refusal(error.stopped)
        return self.made_up(refusal(error.stopped.stop.bound, error.stopped.stop.detail))

    def finished(self, headers: Mapping[str, str], reply: Reply) -> Routine[object]:
        """Settle on a stream that came to its end."""
        self._let_go()
        return (
            yield from settling.finish(
                self.call, (yield from self._completed(reply, headers)), self._estimated
            )
        )

    def _completed(self, reply: Reply, headers: Mapping[str, str]) -> Routine[Reply]:
        """The reply, with what the headers say of its usage."""
        if self.call.output.written:
            self.call.output.note_headers(headers)
        read_envelope(self.call.prompt, reply, headers)
        if not (reply.tokens and reply.tokens.input):
            reply.tokens = stated_tokens(headers) or reply.tokens
        if reply.tokens is None and self.run.is_aborted():  # a shut socket can look like the reply's end
            yield from lost_usage.settle_lost(self.call, "interrupted", reply)
            raise refused(self.run)
        if reply.usd is None:
            reply.usd = stated_cost(headers)
        return reply

    def failed(self, error: BaseException, reply: Reply | None = None) -> Routine[None]:
        """Settle after an error. Raises `Refused` in its place if the run's end was the cause."""
        yield from self.attempt_failed(error, reply)
        if isinstance(error, Exception):
            self.raise_if_aborted()
            if reply is None and self.failure(error).retried:
                retries.after_error(self.run, self.request.headers, error)

    def attempt_failed(self, cause: int | BaseException, reply: Reply | None = None) -> Routine[object]:
        """Settle one try that ended in a status or an error. Unlike `failed`, it never raises a refusal."""
        self._let_go()
        if reply:  # part of a stream has come
            return lost_usage.settle_lost(self.call, type(cause).__name__, reply)
        sent, _, status = Failure(status=cause) if isinstance(cause, int) else self.failure(cause)
        if status is None:
            return lost_usage.after_error(self.call, type(cause).__name__, was_sent=sent)
        return lost_usage.after_status(self.call, status)

    def left_early(self, reply: Reply) -> Routine[object]:
        """The caller left a stream before its end."""
        self._let_go()
        if reply.tokens or reply.cut:  # an SDK that parses the reply leaves at the chunk that says it was cut
            return settling.finish(self.call, reply, self._estimated)
        return lost_usage.settle_lost(self.call, "closed early", reply)

    def charge_for_now(self, reply: Reply) -> Routine[None]:
        """Settle a stream that nobody is reading on an estimate, which its usage replaces if it is read."""
        hold = self.call.hold
        estimated = lost_usage.estimate(self.call, "unread", reply)
        with self.run.tree.lock:
            if not (hold.is_open and hold.is_idle()):
                return
            self._estimated, self._unread = estimated, OpenHold(hold.kind, hold.name)
            self._unread.idle_since = hold.idle_since
            self.run.tally.holds.add(self._unread)
        yield from self.call.settle(estimated.record, estimated.likely)
