"""What stands in for `Client.send` and `AsyncClient.send`."""

from collections.abc import Awaitable, Callable
from typing import Any

from loopbound.dialects import Dialect, dialect_for
from loopbound.state.effects import adrive, drive
from loopbound.state.scope import Scope, current
from loopbound.transports import fetches, strict
from loopbound.transports.exchange import SENDING
from loopbound.transports.httpx.exchange import HttpxExchange, has_body_of, neutral, response_for


class Hook:
    """The hook for one of httpx and httpx2."""

    def __init__(self, lib: Any) -> None:
        self._lib = lib

    def send(self, original: Callable[..., Any], client: Any, request: Any, **options: Any) -> Any:
        if fetches.expected and (read := fetches.reader_for(request.url.path)):
            if (response := original(client, request, **options)).is_success and response.is_closed:
                drive(read(response.content))
            return response
        if ((scope := current()) is None and not strict.on) or not (dialect := self._dialect(request)):
            return original(client, request, **options)
        request.read()
        if (refusal := strict.on and self._refuse(dialect, request, scope)) or scope is None:
            return refusal or original(client, request, **options)
        exchange = HttpxExchange(
            self._lib, scope, dialect, (original, client, request, options), is_async=False
        )
        return drive(exchange.carry_out()) or original(client, request, **options)

    async def asend(
        self, original: Callable[..., Awaitable[Any]], client: Any, request: Any, **options: Any
    ) -> Any:
        if fetches.expected and (read := fetches.reader_for(request.url.path)):
            if (response := await original(client, request, **options)).is_success and response.is_closed:
                await adrive(read(response.content))
            return response
        if ((scope := current()) is None and not strict.on) or not (dialect := self._dialect(request)):
            return await original(client, request, **options)
        await request.aread()
        if (refusal := strict.on and self._refuse(dialect, request, scope)) or scope is None:
            return refusal or await original(client, request, **options)
        exchange = HttpxExchange(
            self._lib, scope, dialect, (original, client, request, options), is_async=True
        )
        return await adrive(exchange.carry_out()) or await original(client, request, **options)

    def _dialect(self, request: Any) -> Dialect | None:
        """None also where one client hands on to another, and the first has counted the request."""
        if request.method != "POST" or ((outer := SENDING.get()) and has_body_of(outer, self._lib, request)):
            return None
        url, is_bytes = request.url, isinstance(request.stream, self._lib.ByteStream)
        return dialect_for(url.path, url.host, request.read() if is_bytes else b"")

    def _refuse(self, dialect: Dialect, request: Any, scope: Scope | None) -> Any:
        reply = strict.refusal_for(dialect, neutral(request), scope)
        return reply and response_for(self._lib, request, reply)
