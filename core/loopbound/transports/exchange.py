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

from loopbound.calls import gateway_caps, settling
from loopbound.calls.actions import fail_closed
from loopbound.calls.call import Call
from loopbound.calls.late_usage import Estimated
from loopbound.calls.wire_call import WireCall
from loopbound.dialects import Dialect, stated_cost, stated_tokens
from loopbound.dialects.base import ModelRequest
from loopbound.state import events
from loopbound.state.breach import out_of_time
from loopbound.state.effects import Routine
from loopbound.state.interrupt import Cancellable
from loopbound.state.refusal import Refused, count_refusal, refused
from loopbound.state.scope import Scope
from loopbound.transports import behind_gateway, retries, signing
from loopbound.transports.messages import Answer, Failure, Request, is_redirect
from loopbound.transports.refusal import MadeUpReply, refusal
from loopbound.values.amounts import ZERO
from loopbound.values.prompt import Reply

SENDING: "ContextVar[Exchange | None]" = ContextVar("loopbound_sending", default=None)
"""The exchange whose request is on its way down through the layers of one or more clients."""

_MAY_BE_BILLED = (504, 524)
"""A gateway gave up waiting, while the model behind it may have gone on."""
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
    call: WireCall
    connection: socket.socket | None = None
    """Shutting this down ends a sync read that blocks."""
    block: Cancellable
    interrupted = has_connected = _to_gateway = False
    _signer: signing.Signer | None = None
    on_idle_abort: Callable[[], object] | None = None
    _estimated: Estimated | None = None  # what an unread stream has been charged for now

    def __init__(self, scope: Scope, dialect: Dialect, request: Request, *, is_async: bool) -> None:
        self.scope, self.run, self.request, self.is_async = scope, scope.run, request, is_async
        self._dialect = dialect
        if signing.is_signed(request.headers):
            self._signer = signing.signer_of(self.run, request.headers)
            self.request = request._replace(signed=self._signer is None)
        if host := behind_gateway.upstream_host(request.path):
            self.request, self._to_gateway = self.request._replace(host=host), True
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
        charged = self._to_gateway and gateway_caps.listed(self.call.plan.totals)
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
            attempt = yield from self.admit()
            while attempt:
                try:
                    answer: Answer = yield attempt
                except GeneratorExit:
                    raise
                except BaseException as error:
                    yield from self.failed(error)
                    raise
                if answer.content is None:
                    return self.watched(answer)
                if not 200 <= answer.status < 300:
                    again = yield from self._turned_down(answer, answer.content)
                elif self.call.request.streamed:
                    return (yield from self._stream_read_already(answer, answer.content))
                else:
                    again = yield from self.finished(answer.headers, self.call.request.read(answer.content))
                if not again:
                    return answer.response
                attempt = yield from self._admitted()
            return None
        except Refused as error:
            return self.refusal(error)

    def admit(self) -> Routine[Attempt | None]:
        """Begin a model call: the first, or a retry by a layer below the client."""
        request = self.request
        if self._to_gateway and request.path.startswith(tuple(self.run.attached(behind_gateway.own_paths))):
            return None
        try:
            if (parsed := self._dialect(request.body, request.host, request.path, request.signed)) is None:
                return None
            if parsed.prompt.unknown_api and self._is_left_to_the_framework(parsed):
                return None
            parsed.shows_usage = getattr(self.scope.model_call, "reads_usage", False)
            make: Callable[..., WireCall] = WireCall
            if self.run.bounds.edits_requests or self.run.tree.adds_turns:
                from loopbound.features.edited_call import call_for as make
            self.call = make(self.scope, parsed, request.body, f"{request.host}:{request.port}", self._ask)
        except Exception as error:
            fail_closed(self.run, "a model request could not be read", error)
            raise refused(self.run) from error
        return (yield from self._admitted())

    def _is_left_to_the_framework(self, parsed: ModelRequest) -> bool:
        """For a request with no dialect: whether an adapter has counted it, and will read the reply too."""
        if not (outer := self.scope.model_call):
            return False
        why = parsed.prompt.unbounded
        events.warn(self.run, f"hard:{why}", f"A request had no true upper bound, because {why}.", hard=False)
        return isinstance(outer, Call) and outer.hold.is_open

    def _admitted(self) -> Routine[Attempt]:
        call, run = self.call, self.run
        yield from call.begin(is_async=self.is_async)
        try:
            body = call.body() or self.request.body
        except Exception as error:
            yield from call.settle(None)
            fail_closed(run, "a model request could not be rewritten", error)
            raise refused(run) from error
        self.bodies.append(body)
        run.on_abort(self._interrupt)
        return Attempt(self, body, self._timeout(), None, call.path)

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
        if self._estimated:
            with self.run.tree.lock:
                self.run.tally.release(f"unread {id(self)}")

    def raise_if_aborted(self) -> None:
        for run in self.run.chain:
            if run.seconds_left() <= 0 and run.bounds.action("seconds") != "escalate":
                run.abort(out_of_time(run).stop)
            if run.stopping.aborted:
                raise refused(self.run)

    def refusal(self, error: Refused) -> Any:
        count_refusal(error.stopped)
        return self.made_up(refusal(error.stopped.stop.bound, error.stopped.stop.detail))

    def _turned_down(self, answer: Answer, content: bytes) -> Routine[bool]:
        """Settle on a status that is no success. Returns whether to send the request again."""
        if self.call.heed(answer.status, content):
            self._let_go()
            return True
        yield from self.attempt_failed(answer.status)
        retries.after_status(self.run, self.request.headers, answer.status, answer.headers)
        return False

    def _stream_read_already(self, answer: Answer, content: bytes) -> Routine[Any]:
        """A mock or a hook of the client's has read the stream."""
        reader = self.call.request.reader()
        shown = reader.feed(content) + reader.flush()
        yield from self.finished(answer.headers, reader.reply())
        if shown == content:
            return answer.response
        headers = {name: value for name, value in answer.headers.items() if name.lower() not in _OF_RAW_BODY}
        return self.made_up(MadeUpReply(answer.status, "OK", headers, shown))

    def finished(self, headers: Mapping[str, str], reply: Reply) -> Routine[bool]:
        """Settle on a reply that came to its end. Returns whether to ask for it again."""
        self._let_go()
        reply.tokens = reply.tokens or stated_tokens(headers)
        if reply.tokens is None and self.run.is_aborted():  # a shut socket can look like the reply's end
            yield from settling.lost(self.call, "interrupted", reply)
            raise refused(self.run)
        if reply.usd is None:
            reply.usd = stated_cost(headers)
        return (yield from settling.finish(self.call, reply, self._estimated))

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
        sent, _, status = Failure(status=cause) if isinstance(cause, int) else self.failure(cause)
        if status is None:
            what = type(cause).__name__
        elif is_redirect(status):  # the request that follows it is the call
            return self.call.settle(None)
        else:
            what, sent = f"HTTP {status}", status in _MAY_BE_BILLED or status < 300
        return settling.lost(self.call, what, reply) if sent else settling.rejected(self.call, what)

    def left_early(self, reply: Reply) -> Routine[object]:
        """The caller left a stream before its end."""
        self._let_go()
        if reply.tokens or reply.cut:  # an SDK that parses the reply leaves at the chunk that says it was cut
            return settling.finish(self.call, reply, self._estimated)
        return settling.lost(self.call, "closed early", reply)

    def charge_for_now(self, reply: Reply) -> Routine[None]:
        """Settle a stream that nobody is reading on an estimate, which its usage replaces if it is read."""
        hold = self.call.hold
        estimated = settling.estimate(self.call, "unread", reply)
        with self.run.tree.lock:
            if not (hold.is_open and hold.is_idle()):
                return
            self._estimated = estimated
            self.run.tally.hold(f"unread {id(self)}", ZERO, None)  # so that its deadline is still watched
        yield from self.call.settle(estimated.step, estimated.likely)
