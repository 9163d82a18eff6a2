"""Speak HTTP/1 to the program."""

import asyncio
import logging
from functools import partial

from aiohttp import web
from yarl import URL

from loopbound.gateway import websocket
from loopbound.gateway.messages import Problem, Relayed
from loopbound.gateway.relay import Relay
from loopbound.gateway.upstream import LONGEST_HEADER

_SILENT = logging.Logger(__name__, logging.CRITICAL + 1)  # aiohttp quotes a faulty request, keys and all


def protocol(relay: Relay, origin: URL | None) -> asyncio.Protocol:
    """For one connection. `origin` is the far end of its tunnel, if it is in one."""
    server = web.Server(
        partial(_handle, relay, origin),
        handler_cancellation=True,
        auto_decompress=False,
        access_log=None,
        logger=_SILENT,
        max_line_size=LONGEST_HEADER,
        max_field_size=LONGEST_HEADER,
    )
    return server()


async def _handle(relay: Relay, origin: URL | None, request: web.BaseRequest) -> web.StreamResponse:
    headers, body = request.headers, request.content.iter_any() if request.body_exists else b""
    try:
        incoming = relay.addressed(origin, request.method, request.raw_path, headers, body)
        if headers.get("upgrade", "").lower() == "websocket":
            return await websocket.carry(relay, request, incoming)
        if headers.get("expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        return await _write(relay, request, await relay.reply_to(incoming))
    except Problem as problem:
        response = await _write(relay, request, problem.reply)
        if "connection" in problem.reply.headers:
            response.force_close()
        return response
    except ConnectionError:
        return _hang_up(request)


async def _write(relay: Relay, request: web.BaseRequest, reply: Relayed) -> web.StreamResponse:
    if isinstance(reply.body, bytes):  # in one packet with its headers
        return web.Response(status=reply.status, headers=reply.headers, body=reply.body)
    response = web.StreamResponse(status=reply.status, reason=reply.body.reason, headers=reply.headers)
    is_whole = await relay.pass_back(reply, partial(response.prepare, request), response.write)
    return response if is_whole else _hang_up(request)


def _hang_up(request: web.BaseRequest) -> web.StreamResponse:
    if request.transport:
        request.transport.close()
    return web.Response()  # never sent
