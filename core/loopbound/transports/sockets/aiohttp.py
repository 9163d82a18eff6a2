"""aiohttp's WebSockets, which voice frameworks use. Each is followed from the first text that it sends."""

from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp.client_ws import ClientWebSocketResponse  # aiohttp itself may be half imported
from aiohttp.http import WSMsgType

from loopbound.patching.registry import patch
from loopbound.state.effects import adrive
from loopbound.transports.sockets.hooks import aclose, follow, lost, sessions, to_resend, to_send, waiting

_ENDS = (WSMsgType.CLOSE, WSMsgType.CLOSING, WSMsgType.CLOSED, WSMsgType.ERROR)


def install() -> None:
    patch(ClientWebSocketResponse, "send_str", _send)
    patch(ClientWebSocketResponse, "receive", _receive)
    patch(ClientWebSocketResponse, "close", aclose)


def _drop(socket: Any) -> None:
    socket._loop.call_soon_threadsafe(socket._response.close)


async def _send(
    original: Callable[..., Awaitable[Any]], socket: Any, data: str, *args: Any, **options: Any
) -> Any:
    if socket not in sessions:
        url = socket._response.url
        follow(socket, url.host_port_subcomponent, url.raw_path_qs, _drop)
    return await original(socket, await adrive(to_send(sessions[socket], data)), *args, **options)


async def _receive(original: Callable[..., Awaitable[Any]], socket: Any, *args: Any, **options: Any) -> Any:
    while True:
        with waiting(sessions.get(socket)):
            message = await original(socket, *args, **options)
        if not (session := sessions.get(socket)):  # another task may have sent the first text meanwhile
            return message
        if message.type in _ENDS:
            await adrive(lost(session))
        is_data = message.type in (WSMsgType.TEXT, WSMsgType.BINARY)
        if not (is_data and (again := await adrive(to_resend(session, message.data)))):
            return message
        await socket.send_frame(again.encode(), WSMsgType.TEXT)
