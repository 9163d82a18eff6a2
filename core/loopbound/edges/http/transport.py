"""Below the client: count a transport's own retries, and learn which socket a request is on."""

from collections.abc import Awaitable, Callable
from typing import Any

from loopbound.edges.http.exchange import SENDING, Exchange, with_body
from loopbound.runtime.effects import adrive, drive
from loopbound.runtime.refusal import Refused


def handle(original: Callable[..., Any], transport: Any, request: Any) -> Any:
    if (exchange := SENDING.get()) is None or not exchange.is_sending(request):
        return original(transport, request)
    if exchange.attempt is not None:
        try:
            drive(exchange.again(is_async=False))
        except Refused as error:
            return exchange.refusal(error)
        request = _with_new_body(exchange, request)
    try:
        response = original(transport, request)
    except Exception as error:
        exchange.attempt = error
        raise
    exchange.attempt = response.status_code
    return response


async def ahandle(original: Callable[..., Awaitable[Any]], transport: Any, request: Any) -> Any:
    if (exchange := SENDING.get()) is None or not exchange.is_sending(request):
        return await original(transport, request)
    if exchange.attempt is not None:
        try:
            await adrive(exchange.again(is_async=True))
        except Refused as error:
            return exchange.refusal(error)
        request = _with_new_body(exchange, request)
    try:
        response = await original(transport, request)
    except Exception as error:
        exchange.attempt = error
        raise
    exchange.attempt = response.status_code
    return response


def _with_new_body(exchange: Exchange, request: Any) -> Any:
    """A retry may have a lower cap, and its URL and credentials may be new."""
    retry = with_body(exchange.lib, request, exchange.outgoing.content)
    retry.extensions.update(exchange.outgoing.extensions)
    return retry


def on_connection(original: Callable[..., Any], connection: Any, request: Any) -> Any:
    """Shutting the socket is the only way to end a sync read. Without it, timeouts still end a hang."""
    if (exchange := SENDING.get()) and (stream := getattr(connection, "_network_stream", None)):
        exchange.socket = stream.get_extra_info("socket")
        exchange.check_aborted()
    return original(connection, request)
