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
    api: str
    method: str
    path: str
    headers: dict[str, str] = field(repr=False)
    body: Json = field(repr=False)
    raw: bytes = field(repr=False)
    model: str
    stream: bool
    cap: int | None
    max_output: int = field(repr=False)
    schemas: dict[str, Json] = field(repr=False)
    messages: list[Message] = field(repr=False)
    tool_turns: int
    input_tokens: int = field(default=0, repr=False)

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
    arguments: Mapping[str, Any] | str = field(default_factory=dict)


@dataclass(frozen=True)
class Reply:
    """What the model says, what that costs, and how it is delivered.

    `input_tokens` includes `cached_tokens` and `cache_write_tokens`; `output_tokens` includes
    `reasoning_tokens`. Each API reports them in its own way.
    """

    text: str = ""
    calls: Sequence[ToolCall] = ()
    _: KW_ONLY
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    service_tier: str | None = None
    model: str | None = None
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0
    drip: float = 0
    usage: bool = True
    gzip: bool = False
    drop: Literal["before", "mid"] | None = None
    raw: bytes | str | None = None
    extra: Sequence[Json] = ()
    chunks: int | None = None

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
