"""Carry a program's WebSocket to its host, message by message, and bound the model calls in it."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from functools import partial

from aiohttp import ClientWebSocketResponse, WSCloseCode, WSMsgType, WSServerHandshakeError, web
from yarl import URL

from loopbound.dialects.hosts import is_vendors
from loopbound.gateway.messages import MAX_BODY, OF_RAW_BODY, Incoming, passed_on, unreachable
from loopbound.gateway.relay import Relay
from loopbound.state import events
from loopbound.state.effects import adrive
from loopbound.state.refusal import Refused
from loopbound.transports.refusal import refusal
from loopbound.transports.sockets import session_for
from loopbound.values.outcome import ReplyCut

Socket = ClientWebSocketResponse | web.WebSocketResponse
_CARRIED = (WSMsgType.TEXT, WSMsgType.BINARY, WSMsgType.PING, WSMsgType.PONG)
_OF_HANDSHAKE = tuple(f"sec-websocket-{n}" for n in ("key", "accept", "version", "extensions", "protocol"))


async def carry(relay: Relay, request: web.BaseRequest, incoming: Incoming) -> web.StreamResponse:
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
    program = web.WebSocketResponse(
        protocols=[host.protocol] if host.protocol else [],
        autoclose=False,  # the host must be told first, since this task ends with the program's connection
        autoping=False,
        compress=False,
        max_msg_size=MAX_BODY,
    )
    with closing(host._response) as handshake:  # closing it drops the connection
        program.headers.extend(passed_on(handshake.headers, *_OF_HANDSHAKE, *OF_RAW_BODY))
        await program.prepare(request)
        hang_up = partial(asyncio.get_running_loop().call_soon_threadsafe, handshake.close)
        await _Bridge(relay, incoming.url, program, host, hang_up).run()
    return program


class _Bridge:
    def __init__(
        self, relay: Relay, url: URL, program: Socket, host: Socket, hang_up: Callable[[], object]
    ) -> None:
        self._relay, self._program, self._host = relay, program, host
        self._session = session_for(url.host or "", url.port, url.raw_path_qs, hang_up)

    async def run(self) -> None:
        """Until either side ends, or the run refuses a call."""
        if self._session:
            self._session.note_reader(is_waiting=True)
        ways = (self._program, self._host, self._from_program), (self._host, self._program, self._from_host)
        pumps = [asyncio.create_task(_pump(*way)) for way in ways]
        try:
            ended, _ = await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for pump in pumps:
                pump.cancel()
            await asyncio.wait(pumps)
            if self._session:
                await adrive(self._session.closed())
        code, reason = ended.pop().result()
        await self._tell_of_a_stop()
        for each in (self._host, self._program):
            await each.close(code=code, message=reason.encode())

    async def _from_program(self, message: bytes) -> bytes | None:
        if not self._session:
            return message
        changed = await adrive(self._session.outgoing(self._relay.scope, message))
        # An application's own socket can have a provider's path.
        if any(self._session.open_calls()) or is_vendors(self._session.where.host, {}):
            self._relay.note_call()
        return changed or message

    async def _from_host(self, message: bytes) -> bytes | None:
        if self._session and any(self._session.open_calls()):  # the server began a turn by itself
            self._relay.note_call()
        if self._session and (again := await adrive(self._session.incoming(self._relay.scope, message))):
            await self._host.send_frame(again, WSMsgType.TEXT)
            return None
        return message

    async def _tell_of_a_stop(self) -> None:
        if self._session and (stopped := self._relay.scope.run.stopped()):
            self._relay.note_call()  # one that was refused has been seen too
            events.announce_stop(stopped.run)
            reply = refusal(stopped.stop.bound, self._relay.reword(stopped.stop.detail))
            error = json.loads(reply.body)["error"]
            error["code"] = error["type"]  # Codex drops an event whose code is a number, and reconnects
            with suppress(ConnectionError):
                await self._program.send_json({"type": "error", "status": reply.status, "error": error})


async def _pump(
    source: Socket, sink: Socket, look: Callable[[bytes], Awaitable[bytes | None]]
) -> tuple[int, str]:
    """`look` gives what to pass on in a message's place. Returns the code and the reason to close with."""
    with suppress(ConnectionError, Refused, ReplyCut):
        while (message := await source.receive()).type in _CARRIED:
            data = message.data.encode() if message.type is WSMsgType.TEXT else message.data
            if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                data = await look(data)
            if data is not None:
                await sink.send_frame(data, message.type)
        if message.type is WSMsgType.CLOSE:
            return message.data or WSCloseCode.OK, message.extra or ""
    return WSCloseCode.INTERNAL_ERROR, ""
