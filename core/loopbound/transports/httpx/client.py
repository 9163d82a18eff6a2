"""What stands in for `Client.send` and `AsyncClient.send`."""

from collections.abc import Awaitable, Callable
from typing import Any

from loopbound.admission.effects import Routine, adrive, drive
from loopbound.admission.refusal import Refused
from loopbound.dialects import Dialect, dialect_for
from loopbound.state.scope import current
from loopbound.transports import strict
from loopbound.transports.exchange import SENDING
from loopbound.transports.httpx.exchange import HttpxExchange, has_body_of, neutral, response_for
from loopbound.transports.httpx.stream import watch


class Hook:
    """The hook for one of httpx and httpx2."""

    def __init__(self, lib: Any) -> None:
        self._lib = lib

    def send(self, original: Callable[..., Any], client: Any, request: Any, **options: Any) -> Any:
        if ((scope := current()) is None and not strict.on) or not (dialect := self._dialect(request)):
            return original(client, request, **options)
        request.read()
        if scope is None:
            return self._refuse(dialect, request) or original(client, request, **options)
        exchange = HttpxExchange(self._lib, client, scope, dialect, request, is_async=False)
        try:
            if (body := drive(exchange.admit())) is None:
                return original(client, request, **options)
            exchange.prepare(body)
            return _send(exchange, original, client, options)
        except Refused as error:
            return response_for(self._lib, request, exchange.refusal(error))

    async def asend(
        self, original: Callable[..., Awaitable[Any]], client: Any, request: Any, **options: Any
    ) -> Any:
        if ((scope := current()) is None and not strict.on) or not (dialect := self._dialect(request)):
            return await original(client, request, **options)
        await request.aread()
        if scope is None:
            return self._refuse(dialect, request) or await original(client, request, **options)
        exchange = HttpxExchange(self._lib, client, scope, dialect, request, is_async=True)
        try:
            if (body := await adrive(exchange.admit())) is None:
                return await original(client, request, **options)
            exchange.prepare(body)
            return await _asend(exchange, original, client, options)
        except Refused as error:
            return response_for(self._lib, request, exchange.refusal(error))

    def _dialect(self, request: Any) -> Dialect | None:
        """None also where one client hands on to another, and the first has counted the request."""
        if request.method != "POST" or ((outer := SENDING.get()) and has_body_of(outer, self._lib, request)):
            return None
        return dialect_for(request.url.path)

    def _refuse(self, dialect: Dialect, request: Any) -> Any:
        reply = strict.refusal_for(dialect, neutral(request))
        return reply and response_for(self._lib, request, reply)


def _send(exchange: HttpxExchange, original: Callable[..., Any], client: Any, options: dict[str, Any]) -> Any:
    token, response = SENDING.set(exchange), None
    try:
        response = original(client, exchange.outgoing, **{**options, "stream": True})
        if not (is_live := _is_live_stream(exchange, response)):
            if options.get("stream") and not response.is_closed:
                content = _replay(exchange, response, b"".join(_probe(exchange, response).iter_raw()))
            else:
                content = response.read()
    except BaseException as error:
        if response is not None:
            response.close()
        drive(exchange.raised(error))
        raise
    finally:
        SENDING.reset(token)
    if not is_live:
        return drive(_whole(exchange, response, content))
    watch(exchange, response)
    if not options.get("stream"):
        response.read()
    return response


async def _asend(
    exchange: HttpxExchange, original: Callable[..., Awaitable[Any]], client: Any, options: dict[str, Any]
) -> Any:
    token, response = SENDING.set(exchange), None
    try:
        with exchange.block:
            response = await original(client, exchange.outgoing, **{**options, "stream": True})
            if not (is_live := _is_live_stream(exchange, response)):
                if options.get("stream") and not response.is_closed:
                    parts = [part async for part in _probe(exchange, response).aiter_raw()]
                    content = _replay(exchange, response, b"".join(parts))
                else:
                    content = await response.aread()
    except GeneratorExit:
        raise
    except BaseException as error:
        try:
            await adrive(exchange.raised(error))
        finally:
            if response is not None:
                await response.aclose()
        raise
    finally:
        SENDING.reset(token)
    if not is_live:
        return await adrive(_whole(exchange, response, content))
    watch(exchange, response)
    if not options.get("stream"):
        await response.aread()
    return response


def _is_live_stream(exchange: HttpxExchange, response: Any) -> bool:
    return bool(exchange.call.request.streamed and response.is_success and not response.is_closed)


def _probe(exchange: HttpxExchange, response: Any) -> Any:
    """A second view of a response's body, so that reading it leaves the response unread."""
    return exchange.lib.Response(200, stream=response.stream, request=response.request)


def _replay(exchange: HttpxExchange, response: Any, raw: bytes) -> bytes:
    """Put `raw` back for the caller to read, and return it decoded."""
    lib = exchange.lib
    if elapsed := getattr(response.stream, "elapsed", None):
        response.elapsed = elapsed
    response.stream = lib.ByteStream(raw)
    if "content-encoding" not in response.headers:
        return raw
    return bytes(lib.Response(200, headers=response.headers, content=raw, request=response.request).content)


def _whole(exchange: HttpxExchange, response: Any, content: bytes) -> Routine[Any]:
    if not (exchange.call.request.streamed and response.is_success):
        yield from exchange.answered(response.status_code, response.headers, content)
        return response
    reader = exchange.call.request.reader()  # a mock or a hook of the client's has read the stream already
    shown = reader.feed(content) + reader.flush()
    yield from exchange.finished(response.headers, reader.reply())
    if shown == content:
        return response
    headers = [
        (k, v) for k, v in response.headers.raw if k.lower() not in (b"content-length", b"content-encoding")
    ]
    return exchange.lib.Response(
        response.status_code, headers=headers, content=shown, request=response.request
    )
