"""What becomes of a request that a client's hook has caught. Every client asks here."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from loopbound.dialects.orders.batches import is_for_a_batch, uploaded
from loopbound.dialects.paths import Dialect, dialect_for
from loopbound.state.effects import Routine
from loopbound.state.scope import Scope
from loopbound.transports import fetches, strict
from loopbound.transports.exchange import SENDING, Exchange
from loopbound.transports.fetches import Tap
from loopbound.transports.messages import Answer, Request
from loopbound.transports.refusal import MadeUpReply


class Caught(ABC):
    """A request in one HTTP client. In an async client, `read` and `send` are coroutines."""

    method: str
    request: Request
    """Its body is empty if the client has it as a stream, so that an upload is not read for nothing."""
    exchange: Callable[[Scope, Dialect, Request], Exchange]
    """Makes the exchange that carries it."""

    @abstractmethod
    def read(self) -> bytes | Awaitable[bytes]:
        """Read a body that is a stream, in such a way that the request can still be sent."""

    def form_start(self) -> bytes:
        """What a form has before its first file, if that can be had without using the body up."""
        return self.request.body

    @abstractmethod
    def made_up(self, reply: MadeUpReply) -> Any:
        """A response of the client's own kind."""

    @abstractmethod
    def send(self) -> Answer | Awaitable[Answer]:
        """Send it as it is. The answer has content only if the client has read the body by itself."""

    @abstractmethod
    def tapped(self, response: Any, tap: Tap) -> Any:
        """An unread response from `send`, with its decoded body passing through `tap`."""


class _InClient(NamedTuple):
    """An effect: call `read` or `send` of a caught request."""

    do: Callable[[], Any]

    async def ado(self) -> Any:
        return await self.do()


def is_idle() -> bool:
    """Whether a request outside any run needs no look, so that a hook can pass straight through."""
    return not strict.is_watching() and not fetches.is_any_expected()


def intercept(caught: Caught, scope: Scope | None) -> Routine[Any]:
    """The response for the caller, or None if the client is to send the request as it is."""
    request, run, dialect = caught.request, scope and scope.run, None
    if caught.method == "POST" and (scope or strict.is_watching()):
        dialect = dialect_for(request.path, request.host, request.body, request.headers, request.port)
    if not dialect:
        if run and request.path.endswith("/files") and is_for_a_batch(caught.form_start()):
            tap = fetches.tap_for_upload(run, uploaded(request.body or (yield _InClient(caught.read))))
            return (yield from _fetch(caught, tap))
        found = yield from fetches.tap_for(request, run)
        return found and (yield from _fetch(caught, found))
    if not request.body:
        request = request._replace(body=(yield _InClient(caught.read)))
    if (outer := SENDING.get()) and request.body in outer.bodies:
        return None  # one client is handing it on to another, and the first has counted it
    if strict.is_watching() and (refusal := strict.refusal_for(dialect, request, scope)):
        return caught.made_up(refusal)
    return scope and (yield from caught.exchange(scope, dialect, request).carry_out())


def _fetch(caught: Caught, tap: Tap) -> Routine[Any]:
    answer: Answer = yield _InClient(caught.send)
    if answer.status != 200:
        return answer.response
    if answer.content is None:
        return caught.tapped(answer.response, tap)
    yield from tap.read_whole(answer.content)
    return answer.response
