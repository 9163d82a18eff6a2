"""What the hooks in each WebSocket client share."""

import weakref
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from loopbound.state.effects import Routine, adrive
from loopbound.state.refusal import Refused, exceeded, refused
from loopbound.state.scope import current
from loopbound.transports import strict
from loopbound.transports.sockets import Session, session_for

sessions: weakref.WeakKeyDictionary[Any, Session | None] = weakref.WeakKeyDictionary()
"""By connection. None for one that is no model's."""


def follow(connection: Any, server: str, target: str, drop: Callable[[Any], object]) -> None:
    """`server` is the host and port. `drop` takes the connection, and ends it from any thread."""
    reference, url = weakref.ref(connection), urlsplit(f"//{server}")

    def hang_up() -> None:
        with suppress(OSError, RuntimeError):  # it is closed already, or its loop is
            if found := reference():
                drop(found)

    sessions[connection] = session = session_for(url.hostname or "", url.port, target, hang_up)
    if session:
        weakref.finalize(connection, session.close_later)


def _as_bytes(message: Any) -> bytes:
    return message.encode(errors="replace") if isinstance(message, str) else bytes(message)


def to_send(session: Session | None, message: Any) -> Routine[Any]:
    """The program's message, or what must be sent in its place."""
    if not (session and isinstance(message, str | bytes | bytearray | memoryview)):
        return message
    if not (scope := current()):
        if strict.on:
            raise RuntimeError(strict.DETAIL)
        return message
    try:
        changed = yield from session.outgoing(scope, _as_bytes(message))
    except Refused as refusal:
        raise exceeded(scope.run, refusal.stopped) from None
    return message if changed is None else changed.decode() if isinstance(message, str) else changed


def to_resend(session: Session, message: Any) -> Routine[str | None]:
    """Take in the server's message. If this gives another, send that and show the program nothing."""
    try:
        again = yield from session.incoming(current(), _as_bytes(message))
    except Refused as refusal:
        raise exceeded(refusal.stopped.run, refusal.stopped) from None
    return again.decode() if again else None


@contextmanager
def waiting(session: Session | None) -> Iterator[None]:
    """Surrounds a wait for a message."""
    if session:
        session.note_reader(is_waiting=True)
    try:
        yield
    finally:
        if session:
            session.note_reader(is_waiting=False)


def lost(session: Session) -> Routine[None]:
    """Settle the calls of a connection that has ended. If the run's end was the cause, raise the stop."""
    yield from session.closed()
    if run := session.aborted:
        raise exceeded(run, refused(run).stopped) from None


async def aclose(original: Callable[..., Awaitable[Any]], connection: Any, *args: Any, **options: Any) -> Any:
    if session := sessions.get(connection):
        await adrive(session.closed())
    return await original(connection, *args, **options)
