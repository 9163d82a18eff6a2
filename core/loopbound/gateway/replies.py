"""Write a reply back to the program."""

import json
from collections.abc import AsyncIterator
from contextlib import suppress

from aiohttp import web
from multidict import CIMultiDict

from loopbound.gateway.upstream import Relayed
from loopbound.state.effects import adrive
from loopbound.state.refusal import MARK, Halt
from loopbound.transports.refusal import refusal
from loopbound.values.outcome import BudgetExceeded, ReplyCut


def problem(status: int, text: str) -> Relayed:
    """An error of the gateway's own, in a form that every SDK reads."""
    return Relayed(status, CIMultiDict({"content-type": "application/json"}), _error(text))


def _error(text: str) -> bytes:
    error = {"type": "gateway_error", "message": f"loopbound's gateway: {text}"}
    return json.dumps({"type": "error", "error": error}).encode()


async def write(request: web.BaseRequest, reply: Relayed) -> web.StreamResponse:
    source, stream = reply.body, reply.stream
    if isinstance(source, bytes):
        return web.Response(status=reply.status, headers=reply.headers, body=source)
    response = web.StreamResponse(status=reply.status, headers=reply.headers)
    if not stream and "content-encoding" not in source.headers:
        response.content_length = source.content_length
    chunks: AsyncIterator[bytes] = source.content.iter_any()
    try:
        await response.prepare(request)
        async for chunk in stream.awatch(chunks) if stream else chunks:
            await response.write(chunk)
    except (Exception, Halt) as error:
        await _break_off(request, response, error)
    finally:
        source.close()  # a connection whose reply was read to its end is back in the pool already
        if stream:
            with suppress(BudgetExceeded, Halt, ReplyCut):  # nobody is here to be told
                await adrive(stream.close())
    return response


async def _break_off(request: web.BaseRequest, response: web.StreamResponse, error: BaseException) -> None:
    """Say why, where the stream can carry that. Then hang up, so that a part never passes for the whole."""
    why = None
    if isinstance(error, BudgetExceeded) and (stop := error.outcome.stop):
        why = refusal(stop.bound, stop.detail).body
    elif isinstance(error, Halt | ReplyCut):
        why = _error(str(error).removeprefix(f"{MARK} "))
    if why and response.content_type == "text/event-stream":
        with suppress(ConnectionError):
            await response.write(b"\n\nevent: error\ndata: %b\n\n" % why)
    if request.transport:
        request.transport.close()
