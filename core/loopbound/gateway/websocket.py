"""Carry a program's WebSocket to its host, message by message."""

import asyncio
from contextlib import suppress

from aiohttp import ClientWebSocketResponse, WSCloseCode, WSMsgType, WSServerHandshakeError, web

from loopbound.gateway.messages import MAX_BODY, OF_RAW_BODY, Incoming, Problem, passed_on, unreachable
from loopbound.gateway.relay import Relay

Socket = ClientWebSocketResponse | web.WebSocketResponse
_OF_HANDSHAKE = tuple(f"sec-websocket-{n}" for n in ("key", "accept", "version", "extensions", "protocol"))


async def carry(relay: Relay, request: web.BaseRequest, incoming: Incoming) -> web.StreamResponse:
    if incoming.url.path.endswith(("/responses", "/realtime")) or "BidiGenerate" in incoming.url.path:
        raise Problem(426, "calls over a WebSocket cannot be bounded. Use HTTP.")
    try:
        host = await relay.upstream.session.ws_connect(
            incoming.url,
            headers=passed_on(incoming.headers, *_OF_HANDSHAKE),
            protocols=incoming.headers.get("sec-websocket-protocol", "").replace(",", " ").split(),
            autoping=False,
            max_msg_size=MAX_BODY,
            **relay.upstream.way_to(incoming.url),
        )
    except WSServerHandshakeError as refused:
        return web.Response(status=refused.status, headers=passed_on(refused.headers or {}, *OF_RAW_BODY))
    except Exception as failure:
        raise unreachable(incoming.url, failure) from None
    async with host:
        protocols = [host.protocol] if host.protocol else []
        program = web.WebSocketResponse(
            protocols=protocols, autoping=False, compress=False, max_msg_size=MAX_BODY
        )
        program.headers.extend(passed_on(host._response.headers, *_OF_HANDSHAKE, *OF_RAW_BODY))
        await program.prepare(request)
        await asyncio.gather(_pump(program, host), _pump(host, program))
    return program


async def _pump(source: Socket, sink: Socket) -> None:
    code, reason = int(WSCloseCode.INTERNAL_ERROR), ""
    with suppress(ConnectionError):
        while True:
            message = await source.receive()
            if message.type is WSMsgType.TEXT:
                await sink.send_str(message.data)
            elif message.type in (WSMsgType.BINARY, WSMsgType.PING, WSMsgType.PONG):
                await sink.send_frame(message.data, message.type)
            else:
                if message.type is WSMsgType.CLOSE:
                    code, reason = message.data or WSCloseCode.OK, message.extra or ""
                break
    await sink.close(code=code, message=reason.encode())
