"""The `websockets` library, under the OpenAI and Gemini SDKs and the Agents SDK."""

import socket
import sys
import weakref
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from loopbound.patching.registry import patch
from loopbound.state.effects import Routine, adrive, drive
from loopbound.state.refusal import Refused, exceeded, refused
from loopbound.state.scope import current
from loopbound.transports import strict
from loopbound.transports.sockets import Session, session_for

_sessions: weakref.WeakKeyDictionary[Any, Session | None] = weakref.WeakKeyDictionary()


def install() -> None:
    connection = sys.modules["websockets.sync.client"].ClientConnection
    patch(connection, "send", _send)
    patch(connection, "recv", _recv)
    patch(connection, "close", _close)


def install_async() -> None:
    connection = sys.modules["websockets.asyncio.client"].ClientConnection
    patch(connection, "send", _asend)
    patch(connection, "recv", _arecv)
    patch(connection, "close", _aclose)


def _session_of(connection: Any) -> Session | None:
    if connection not in _sessions and (request := connection.request):
        server = urlsplit(f"//{request.headers['host']}")
        hang_up = partial(_hang_up, weakref.ref(connection))
        session = _sessions[connection] = session_for(
            server.hostname or "", server.port, request.path, hang_up
        )
        if session:
            weakref.finalize(connection, session.close_later)
    return _sessions.get(connection)


def _hang_up(reference: Callable[[], Any]) -> None:
    with suppress(OSError, RuntimeError):  # it is closed already, or its loop is
        if hasattr(connection := reference(), "loop"):
            connection.loop.call_soon_threadsafe(connection.transport.abort)
        elif connection:  # the plain socket's method: the reader still uses the TLS state
            socket.socket.shutdown(connection.socket, socket.SHUT_RDWR)


def _as_bytes(message: Any) -> bytes:
    return message.encode(errors="replace") if isinstance(message, str) else bytes(message)


def _to_send(session: Session | None, message: Any) -> Routine[Any]:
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


def _to_resend(session: Session, message: Any) -> Routine[str | None]:
    try:
        again = yield from session.incoming(current(), _as_bytes(message))
    except Refused as refusal:
        raise exceeded(refusal.stopped.run, refusal.stopped) from None
    return again.decode() if again else None


def _after(session: Session, error: Exception) -> Routine[None]:
    """If the connection is lost, settle its calls. If the run's end was the cause, raise the stop."""
    if isinstance(error, sys.modules["websockets.exceptions"].ConnectionClosed):
        yield from session.closed()
        if run := session.aborted:
            raise exceeded(run, refused(run).stopped) from None


@contextmanager
def _waiting(session: Session) -> Iterator[None]:
    session.note_reader(is_waiting=True)
    try:
        yield
    finally:
        session.note_reader(is_waiting=False)


def _send(original: Callable[..., Any], connection: Any, message: Any, *args: Any, **options: Any) -> Any:
    message = drive(_to_send(session := _session_of(connection), message))
    try:
        return original(connection, message, *args, **options)
    except Exception as error:
        if session:
            drive(_after(session, error))
        raise


async def _asend(
    original: Callable[..., Awaitable[Any]], connection: Any, message: Any, *args: Any, **options: Any
) -> Any:
    message = await adrive(_to_send(session := _session_of(connection), message))
    try:
        return await original(connection, message, *args, **options)
    except Exception as error:
        if session:
            await adrive(_after(session, error))
        raise


def _recv(original: Callable[..., Any], connection: Any, *args: Any, **options: Any) -> Any:
    while session := _session_of(connection):
        try:
            with _waiting(session):
                message = original(connection, *args, **options)
        except Exception as error:
            drive(_after(session, error))
            raise
        if not (again := drive(_to_resend(session, message))):
            return message
        sys.modules["websockets.sync.connection"].Connection.send(connection, again)
    return original(connection, *args, **options)


async def _arecv(original: Callable[..., Awaitable[Any]], connection: Any, *args: Any, **options: Any) -> Any:
    while session := _session_of(connection):
        try:
            with _waiting(session):
                message = await original(connection, *args, **options)
        except Exception as error:
            await adrive(_after(session, error))
            raise
        if not (again := await adrive(_to_resend(session, message))):
            return message
        await sys.modules["websockets.asyncio.connection"].Connection.send(connection, again)
    return await original(connection, *args, **options)


def _close(original: Callable[..., Any], connection: Any, *args: Any, **options: Any) -> Any:
    if session := _sessions.get(connection):
        drive(session.closed())
    return original(connection, *args, **options)


async def _aclose(
    original: Callable[..., Awaitable[Any]], connection: Any, *args: Any, **options: Any
) -> Any:
    if session := _sessions.get(connection):
        await adrive(session.closed())
    return await original(connection, *args, **options)
