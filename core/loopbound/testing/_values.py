"""What a script receives and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, NamedTuple

Json = dict[str, Any]


class Message(NamedTuple):
    """One turn of a prompt. The role is `system`, `user`, `assistant` or `tool` in every API."""

    role: str
    text: str


@dataclass(frozen=True, kw_only=True)
class Request:
    """One request as it arrived, with the parts that all APIs share read out of it."""

    number: int
    """Its place among the calls, from 1."""
    api: str
    """`chat`, `responses`, `anthropic`, `gemini`, `converse`, `invoke`, `ollama` or `cohere`.

    In `other_requests` it is `embeddings`, `count_tokens` or `other`.
    """
    method: str
    """The HTTP method."""
    path: str
    """The URL's path, without the query."""
    headers: dict[str, str] = field(repr=False)
    """The headers, with names in lower case and credentials redacted."""
    body: Json = field(repr=False)
    """The parsed JSON."""
    raw: bytes = field(repr=False)
    """The body's bytes."""
    model: str
    """The model that it asks for."""
    stream: bool
    """Whether it asks for a stream."""
    cap: int | None
    """Its output cap, if it has one."""
    max_output: int = field(repr=False)
    """The longest reply that the model can give, in tokens."""
    schemas: dict[str, Json] = field(repr=False)
    """The JSON schema of each tool that the model may call, by name."""
    messages: list[Message] = field(repr=False)
    """The prompt as `(role, text)` named tuples, with the same roles in every API."""
    tool_turns: int
    """How many replies in the history called tools."""
    input_tokens: int = field(default=0, repr=False)
    """The prompt's size, which the counting endpoints also give."""

    @property
    def tools(self) -> list[str]:
        """The names of the tools that the model may call; empty when tools are off."""
        return list(self.schemas)

    @property
    def tool_results(self) -> list[str]:
        """The text of each tool result in the history, oldest first."""
        return [message.text for message in self.messages if message.role == "tool"]

    @property
    def text(self) -> str:
        """The text of all messages, one after another."""
        return "\n".join(message.text for message in self.messages)


@dataclass(frozen=True)
class ToolCall:
    """A call that the model asks for. OpenAI's APIs send a string of arguments as it is, JSON or not."""

    name: str
    """The tool's name."""
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    """What the model passes to it."""


@dataclass(frozen=True)
class Reply:
    """What the model says, what that costs, and how it is delivered. Each API reports it in its own way."""

    text: str = ""
    """What the model says. With an error `status`, the error's message."""
    calls: Sequence[ToolCall] = ()
    """The tools that it calls. They are left out when tools are off."""
    _: KW_ONLY
    input_tokens: int | None = None
    """Replaces the count of input. It includes `cached_tokens` and `cache_write_tokens`."""
    output_tokens: int | None = None
    """Replaces the count of output, which the cap still limits. It includes `reasoning_tokens`."""
    cached_tokens: int = 0
    """Input that was read from the cache."""
    cache_write_tokens: int = 0
    """Input that was written to the cache."""
    reasoning_tokens: int = 0
    """Output that is hidden reasoning."""
    service_tier: str | None = None
    """The tier that the reply reports and is billed at."""
    model: str | None = None
    """The model that the reply reports and is billed as, if not the one asked for."""
    status: int = 200
    """The HTTP status."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """More HTTP headers."""
    delay: float = 0
    """The seconds before the reply."""
    drip: float = 0
    """The seconds between its pieces."""
    usage: bool = True
    """With False, the reply reports no usage. It is still billed."""
    gzip: bool = False
    """Compress the reply."""
    drop: Literal["before", "mid"] | None = None
    """Close the connection before the reply, or in the middle of it."""
    raw: bytes | str | None = None
    """Send this as the body."""
    extra: Sequence[Json] = ()
    """Events to add after a stream's first."""
    chunks: int | None = None
    """How many pieces the text and each call's arguments come in."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, int | float) and not value >= 0:
                raise ValueError(f"Reply({name}={value!r}) must be zero or more.")
        if self.chunks == 0:
            raise ValueError("Reply(chunks=0) must be 1 or more.")
        if self.drop not in (None, "before", "mid"):
            raise ValueError(f'Reply(drop={self.drop!r}) must be "before", "mid" or None.')
        if self.input_tokens is not None and self.input_tokens < self.cached_tokens + self.cache_write_tokens:
            raise ValueError(
                "Reply(input_tokens=...) includes cached_tokens and cache_write_tokens: raise it."
            )
        if self.output_tokens is not None and self.output_tokens < self.reasoning_tokens:
            raise ValueError("Reply(output_tokens=...) includes reasoning_tokens: raise it.")
        if any(mark in name + value for name, value in self.headers.items() for mark in "\r\n"):
            raise ValueError("Reply(headers=...) must not contain line breaks.")


ScriptFunction = Callable[[Request], Reply | str]
Script = ScriptFunction | Sequence[Reply | str] | Reply | str
