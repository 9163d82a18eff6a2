"""What stands in for `Client.send` and `AsyncClient.send`."""

from collections.abc import Awaitable, Callable
from typing import Any

from loopbound.dialects import dialect_for
from loopbound.edges import strict
from loopbound.edges.http import replies
from loopbound.edges.http.exchange import SENDING, Dialect, Exchange
from loopbound.edges.http.stream import tap
from loopbound.runtime.effects import Steps, adrive, drive
from loopbound.runtime.refusal import Refused
from loopbound.runtime.scope import SCOPE


class Hook:
    """The hook for one of httpx and httpx2."""

    def __init__(self, lib: Any) -> None:
        self._lib = lib

    def send(self, original: Callable[..., Any], client: Any, request: Any, **options: Any) -> Any:
        if (SCOPE.get() is None and not strict.on) or not (dialect := _dialect(request)):
            return original(client, request, **options)
        request.read()
        exchange = self._exchange(dialect, client, request)
        if not isinstance(exchange, Exchange):
            return exchange or original(client, request, **options)
        try:
            if not drive(exchange.admit(is_async=False)):
                return original(client, request, **options)
            return _send(exchange, original, client, options)
        except Refused as error:
            return exchange.refusal(error)

    async def asend(
        self, original: Callable[..., Awaitable[Any]], client: Any, request: Any, **options: Any
    ) -> Any:
        if (SCOPE.get() is None and not strict.on) or not (dialect := _dialect(request)):
            return await original(client, request, **options)
        await request.aread()
        exchange = self._exchange(dialect, client, request)
        if not isinstance(exchange, Exchange):
            return exchange or await original(client, request, **options)
        try:
            if not await adrive(exchange.admit(is_async=True)):
                return await original(client, request, **options)
            return await _asend(exchange, original, client, options)
        except Refused as error:
            return exchange.refusal(error)

    def _exchange(self, dialect: Dialect, client: Any, request: Any) -> Any:
        """An exchange, or strict mode's refusal, or None to let the request by."""
        if (scope := SCOPE.get()) is None:
            wanted = strict.is_model_request(dialect, request)
            return replies.refusal(self._lib, request, "strict", strict.DETAIL) if wanted else None
        if (outer := SENDING.get()) and outer.is_sending(request):  # one client handing on to another
            return None
        return Exchange(self._lib, scope, dialect, request, client.timeout)


def _dialect(request: Any) -> Dialect | None:
    return dialect_for(request.url.path) if request.method == "POST" else None


def _send(exchange: Exchange, original: Callable[..., Any], client: Any, options: dict[str, Any]) -> Any:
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
        drive(exchange.failed(error))
        raise
    finally:
        SENDING.reset(token)
    if not is_live:
        return drive(_whole(exchange, response, content))
    tap(exchange, response, is_async=False)
    if not options.get("stream"):
        response.read()
    return response


async def _asend(
    exchange: Exchange, original: Callable[..., Awaitable[Any]], client: Any, options: dict[str, Any]
) -> Any:
    assert exchange.block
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
            await adrive(exchange.failed(error))
        finally:
            if response is not None:
                await response.aclose()
        raise
    finally:
        SENDING.reset(token)
    if not is_live:
        return await adrive(_whole(exchange, response, content))
    tap(exchange, response, is_async=True)
    if not options.get("stream"):
        await response.aread()
    return response


def _is_live_stream(exchange: Exchange, response: Any) -> bool:
    return bool(exchange.call.request.streamed and response.is_success and not response.is_closed)


def _probe(exchange: Exchange, response: Any) -> Any:
    """A second view of a response's body, so that reading it leaves the response unread."""
    return exchange.lib.Response(200, stream=response.stream, request=response.request)


def _replay(exchange: Exchange, response: Any, raw: bytes) -> bytes:
    """Put `raw` back for the caller to read, and return it decoded."""
    lib = exchange.lib
    if elapsed := getattr(response.stream, "elapsed", None):
        response.elapsed = elapsed
    response.stream = lib.ByteStream(raw)
    if "content-encoding" not in response.headers:
        return raw
    return bytes(lib.Response(200, headers=response.headers, content=raw, request=response.request).content)


def _whole(exchange: Exchange, response: Any, content: bytes) -> Steps[Any]:
    if not (exchange.call.request.streamed and response.is_success):
        yield from exchange.answered(response, content)
        return response
    reader = exchange.call.request.reader()  # a mock or a hook of the client's has read the stream already
    shown = reader.feed(content) + reader.flush()
    yield from exchange.finished(response, reader.reply())
    if shown == content:
        return response
    headers = [
        (k, v) for k, v in response.headers.raw if k.lower() not in (b"content-length", b"content-encoding")
    ]
    return exchange.lib.Response(
        response.status_code, headers=headers, content=shown, request=response.request
    )
