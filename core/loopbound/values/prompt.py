"""What passes between an agent and a model, in no provider's format."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

IN_THE_US = "+us"
"""Ends the name of a tier, where Anthropic is to serve or has served the request in the US alone."""


class Tokens(NamedTuple):
    """Reported usage. `input` includes cache reads and writes; `output` includes reasoning."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    extra: tuple[tuple[str, int], ...] = ()
    """Other units that have a price of their own, by their names in the price list."""


class OtherUsage(NamedTuple):
    """What a second model, such as an advisor or an image model, used for a reply."""

    model: str
    tokens: Tokens
    like: str = ""
    """A model whose price is the best guess if this one has none."""


class AskedCall(NamedTuple):
    """A tool call that a model asked for. `arguments` is JSON text or already parsed."""

    name: str
    arguments: Any
    id: str = ""


class ToolResult(NamedTuple):
    """A tool's result as a request shows it to the model."""

    id: str
    content: Any
    is_error: bool = False


@dataclass(slots=True)
class Prompt:
    """What admission needs to know about a model request."""

    model: str
    text: bytes
    """The body less inline media. Its length bounds the input tokens of the text in it."""
    host: str = ""
    api: str = ""
    extra_input: int = 0
    """The most input tokens that come on top of `text`: inline media and the server's own prompts."""
    hidden: str | None = None
    """Why only the model's context window bounds its input, as a clause: "it carries a file"."""
    passes: int = 1
    """The most times that the model reads and writes for it, between the uses of a hosted tool."""
    searches: int = 0
    """The most searches that it can be charged for."""
    cap: int | None = None
    """The request's own output cap."""
    least_cap: int = 16
    """The lowest cap worth sending that the API accepts."""
    choices: int = 1
    embedding: bool = False
    offers_tools: bool = False
    tier: str | None = None
    writes_cache: bool = False
    signed: bool = False
    """The body cannot be changed, because it is signed."""
    unbounded: str | None = None
    """Why the request has no true upper bound, as a clause: "it uses a hosted tool"."""
    rejects_cap: bool = False
    """It must not be given an output cap, though its API has a field for one."""
    cap_ignored: bool = False
    """The server may ignore `cap` as the request spells it: it holds only after `rewrite(cap=...)`."""
    long_cache: bool = False
    """Its cache writes may be of the dearer, long-lived kind."""
    media: bool = False
    """It carries images, audio or video, which some models price above text."""
    continues: bool = False
    """It adds to a history that the server keeps."""
    history_id: str = ""
    """The reply with which that history ends, if the request names one."""
    kept_items: list[str] = field(default_factory=list)
    """The ids of earlier output that it names but does not show, such as reasoning."""
    history_tokens: int | None = None
    """The size of that history, where the provider has reported it to this process."""
    setup: object = None
    """Tools and options. Only a request with an equal setup says anything about this one's input."""
    repeatable: bool = True
    """Sending it twice does no harm: it uses no hosted tool and changes nothing on the server."""
    unknown_api: bool = False
    """Its API has no dialect, so what it and its reply say is unknown."""
    needs_price: bool = True
    """False where a model with no sure price is to cost nothing, and not be refused."""
    thinking: int = 0
    """The thinking budget that it names, in tokens."""
    path: str = ""
    """The URL's path, which on some hosts says who sells the model."""
    shows: Sequence[str] = ()
    """The text and media of its instructions and latest turns, less tool results."""


@dataclass(slots=True)
class Reply:
    """What came back. `tokens` is None when no complete usage was reported."""

    tokens: Tokens | None = None
    model: str = ""
    tier: str | None = None
    usd: Decimal | None = None
    """The cost, where the provider or a proxy states it."""
    cut: bool = False
    """The output cap ended it."""
    text: str = ""
    calls: tuple[AskedCall, ...] = ()
    others: tuple[OtherUsage, ...] = ()
    """Usage that is billed beside `tokens`, at other models' prices."""
    id: str = ""
    """The provider's name for a reply that can be fetched again."""
    pending: bool = False
    """The model is still at work in the background, and its usage comes with a later fetch."""
    seen: Tokens | None = None
    """The usage that a stream had reported when it ended without its final usage."""
    size: int = 0
    """The bytes of a reply that was not streamed."""
    seen_bytes: int = 0
    """The size of all that a stream showed of the model's output, reasoning and tool calls included."""
    media: bool = False
    """It holds something besides text, thinking and calls, such as an image."""
    kept_items: tuple[str, ...] = ()
    """The ids of its reasoning, which a later request may name."""
    goes_on: bool = False
    """It is a part of an answer, and the next request asks for more of it."""
