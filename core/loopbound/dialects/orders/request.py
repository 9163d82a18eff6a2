"""An order, in the form that a transport carries."""

from collections.abc import Sequence

from loopbound.dialects.base import ModelRequest, StreamReader
from loopbound.dialects.orders.endpoints import Endpoint, unpriced
from loopbound.dialects.orders.reading import Asked, Listener, fields
from loopbound.values.orders import Order
from loopbound.values.prompt import Prompt, Reply, Tokens, ToolResult

_PROMPTS = {"prompt", "voice", "image", "file", "documents"}
"""Fields of a request that can leave its model to the server."""


class OrderRequest(ModelRequest):
    """What its reply says goes to `listener`. The `Reply` that it gives is always an empty one."""

    body: bytes | None = None
    """What to send in place of the caller's body."""

    def __init__(
        self, order: Order, listener: Listener, host: str, *, streamed: bool = False, signed: bool = False
    ) -> None:
        self.order, self.listener, self.streamed = order, listener, streamed
        self.prompt = Prompt(order.items[0].model, b"", host, "order", cap=0, least_cap=0, signed=signed)
        self.prompt.unknown_api, self.prompt.repeatable, self.prompt.needs_price = True, False, False

    def results(self) -> Sequence[ToolResult]:
        return ()

    def rewrite(self, **changes: object) -> bytes | None:
        return self.body

    def takes_cap(self, without: frozenset[str]) -> bool:
        return False

    def new_fields(self) -> frozenset[str]:
        return frozenset()

    def read(self, content: bytes) -> Reply:
        self.listener.status = self.status
        self.listener.feed(content)
        self.listener.end()
        return Reply(Tokens(0, 0))

    def reader(self) -> StreamReader:
        return _Reader(self.listener)


class _Reader(StreamReader):
    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def feed(self, chunk: bytes) -> bytes:
        self._listener.feed(chunk)
        self.done = bool(self._listener.news.job)  # a job is charged as soon as it has a name
        return chunk

    def flush(self) -> bytes:
        self._listener.end()
        return b""

    def reply(self) -> Reply:
        return Reply(Tokens(0, 0))


def order_at(
    endpoint: Endpoint, is_vendors: bool, body: bytes, host: str, path: str, signed: bool
) -> OrderRequest | None:
    """Given an endpoint and whether the request is a vendor's, this is a dialect."""
    asked = Asked(endpoint.name, path.rstrip("/"), body, fields(body))
    if not (endpoint.reader and (read := endpoint.reader(asked))):
        return None
    order, hear = read
    names_a_model = order.items[0].model != endpoint.name
    if not (is_vendors or names_a_model or endpoint.reader is unpriced or _PROMPTS & asked.data.keys()):
        return None  # an application's own path can end as a provider's does
    streamed = (
        asked.data.get("stream") in (True, "true") or "stream" in path.lower() or "speech" in endpoint.name
    )
    order = order._replace(needs_price=is_vendors)
    is_bedrocks_agent = host.startswith("bedrock-agent") or path.endswith("/text")
    return OrderRequest(order, Listener(hear), host, streamed=streamed or is_bedrocks_agent, signed=signed)
