"""Below the client: count a transport's own retries, and learn which socket a request is on."""

from collections.abc import Awaitable, Callable
from typing import Any

from loopbound.state.effects import adrive, drive
from loopbound.state.refusal import Refused
from loopbound.transports.exchange import SENDING
from loopbound.transports.httpx.exchange import HttpxExchange


def handle(original: Callable[..., Any], transport: Any, request: Any) -> Any:
    if not isinstance(exchange := SENDING.get(), HttpxExchange) or not exchange.is_own(request):
        return original(transport, request)
    if exchange.last_try is not None:
        try:
            request = drive(exchange.retry(request))
        except Refused as error:
            return exchange.refusal(error)
    try:
        response = original(transport, request)
    except Exception as error:
        exchange.last_try = error
        raise
    exchange.last_try = response.status_code
    return response


async def ahandle(original: Callable[..., Awaitable[Any]], transport: Any, request: Any) -> Any:
    if not isinstance(exchange := SENDING.get(), HttpxExchange) or not exchange.is_own(request):
        return await original(transport, request)
    if exchange.last_try is not None:
        try:
            request = await adrive(exchange.retry(request))
        except Refused as error:
            return exchange.refusal(error)
    try:
        response = await original(transport, request)
    except Exception as error:
        exchange.last_try = error
        raise
    exchange.last_try = response.status_code
    return response


def on_connection(original: Callable[..., Any], connection: Any, request: Any) -> Any:
    """Shutting the socket is the only way to end a sync read. Without it, timeouts still end a hang."""
    if (exchange := SENDING.get()) and (stream := getattr(connection, "_network_stream", None)):
        exchange.reads_from(stream.get_extra_info("socket"))
    return original(connection, request)
