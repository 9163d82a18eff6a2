"""The `websockets` library, under the OpenAI and Gemini SDKs and the Agents SDK."""

import socket
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from loopbound.patching.registry import patch
from loopbound.state.effects import Routine, adrive, drive
from loopbound.transports.sockets import Session
from loopbound.transports.sockets.hooks import aclose, follow, lost, sessions, to_resend, to_send, waiting


def install() -> None:
    connection = sys.modules["websockets.sync.client"].ClientConnection
    patch(connection, "send", _send)
    patch(connection, "recv", _recv)
    patch(connection, "close", _close)


def install_async() -> None:
    connection = sys.modules["websockets.asyncio.client"].ClientConnection
    patch(connection, "send", _asend)
    patch(connection, "recv", _arecv)
    patch(connection, "close", aclose)


def _session_of(connection: Any) -> Session | None:
    if connection not in sessions and (request := connection.request):
        follow(connection, request.headers["host"], request.path, _drop)
    return sessions.get(connection)


def _drop(connection: Any) -> None:
    if hasattr(connection, "loop"):
        connection.loop.call_soon_threadsafe(connection.transport.abort)
    else:  # the plain socket's method: the reader still uses the TLS state
        socket.socket.shutdown(connection.socket, socket.SHUT_RDWR)


def _after(session: Session | None, error: Exception) -> Routine[None]:
    if session and isinstance(error, sys.modules["websockets.exceptions"].ConnectionClosed):
        yield from lost(session)


def _send(original: Callable[..., Any], connection: Any, message: Any, *args: Any, **options: Any) -> Any:
    message = drive(to_send(session := _session_of(connection), message))
    try:
        return original(connection, message, *args, **options)
    except Exception as error:
        drive(_after(session, error))
        raise


async def _asend(
    original: Callable[..., Awaitable[Any]], connection: Any, message: Any, *args: Any, **options: Any
) -> Any:
    message = await adrive(to_send(session := _session_of(connection), message))
    try:
        return await original(connection, message, *args, **options)
    except Exception as error:
        await adrive(_after(session, error))
        raise


def _recv(original: Callable[..., Any], connection: Any, *args: Any, **options: Any) -> Any:
    while session := _session_of(connection):
        try:
            with waiting(session):
                message = original(connection, *args, **options)
        except Exception as error:
            drive(_after(session, error))
            raise
        if not (again := drive(to_resend(session, message))):
            return message
        sys.modules["websockets.sync.connection"].Connection.send(connection, again)
    return original(connection, *args, **options)


async def _arecv(original: Callable[..., Awaitable[Any]], connection: Any, *args: Any, **options: Any) -> Any:
    while session := _session_of(connection):
        try:
            with waiting(session):
                message = await original(connection, *args, **options)
        except Exception as error:
            await adrive(_after(session, error))
            raise
        if not (again := await adrive(to_resend(session, message))):
            return message
        await sys.modules["websockets.asyncio.connection"].Connection.send(connection, again)
    return await original(connection, *args, **options)


def _close(original: Callable[..., Any], connection: Any, *args: Any, **options: Any) -> Any:
    if session := sessions.get(connection):
        drive(session.closed())
    return original(connection, *args, **options)
