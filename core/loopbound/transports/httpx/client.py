"""What stands in for `Client.send` and `AsyncClient.send`."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from itertools import takewhile
from typing import Any

from loopbound.state.effects import adrive, drive
from loopbound.state.scope import current
from loopbound.transports.fetches import Tap
from loopbound.transports.httpx.exchange import HttpxExchange, response_for
from loopbound.transports.httpx.stream import watched
from loopbound.transports.intercept import Caught, intercept, is_idle
from loopbound.transports.messages import Answer, Request
from loopbound.transports.refusal import MadeUpReply


class Hook:
    """The hook for one of httpx and httpx2."""

    def __init__(self, lib: Any) -> None:
        self._lib = lib

    def send(self, original: Callable[..., Any], client: Any, request: Any, **options: Any) -> Any:
        if (scope := current()) is None and is_idle():
            return original(client, request, **options)
        caught = _Caught(self._lib, original, client, request, options)
        return drive(intercept(caught, scope)) or original(client, request, **options)

    async def asend(
        self, original: Callable[..., Awaitable[Any]], client: Any, request: Any, **options: Any
    ) -> Any:
        if (scope := current()) is None and is_idle():
            return await original(client, request, **options)
        caught = _AsyncCaught(self._lib, original, client, request, options)
        return await adrive(intercept(caught, scope)) or await original(client, request, **options)


class _Caught(Caught):
    is_async = False

    def __init__(
        self, lib: Any, original: Callable[..., Any], client: Any, request: Any, options: dict[str, Any]
    ) -> None:
        self._lib, self._request, self._sending = lib, request, (original, client, request, options)
        self.exchange = partial(HttpxExchange, lib, self._sending, is_async=self.is_async)
        url, body = (
            request.url,
            b"".join(request.stream) if isinstance(request.stream, lib.ByteStream) else b"",
        )
        self.method = request.method
        self.request = Request(url.host, url.path, request.headers, body, port=url.port)

    def read(self) -> Any:
        return self._request.read()

    def form_start(self) -> bytes:
        if not hasattr(form := self._request.stream, "boundary"):
            return self.request.body
        pieces: Iterable[bytes] = form
        return b"".join(takewhile(lambda piece: b"filename=" not in bytes(piece), pieces))

    def made_up(self, reply: MadeUpReply) -> Any:
        return response_for(self._lib, self._request, reply)

    def send(self) -> Any:
        original, client, request, options = self._sending
        return _answer(original(client, request, **options))

    def tapped(self, response: Any, tap: Tap) -> Any:
        return watched(self._lib, response, tap, is_async=self.is_async)


class _AsyncCaught(_Caught):
    is_async = True

    async def read(self) -> Any:
        return await self._request.aread()

    async def send(self) -> Answer:
        original, client, request, options = self._sending
        return _answer(await original(client, request, **options))


def _answer(response: Any) -> Answer:
    content = response.content if response.is_closed else None
    return Answer(response.status_code, response.headers, content, response)
