"""A request, its answer and its failure, in no HTTP client's own types."""

from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    MutableMapping,
)
from typing import Any, NamedTuple, Protocol

from loopbound.state.effects import Routine


class Request(NamedTuple):
    host: str
    path: str
    headers: Mapping[str, str]
    """Looked up by lower-case names."""
    body: bytes
    signed: bool = False
    """A signature covers the body, so it cannot be changed."""
    port: int | None = None


class Answer(NamedTuple):
    status: int
    headers: MutableMapping[str, str]
    content: bytes | None
    """Decoded. None for a reply that `is_stream`, which must be left unread."""
    response: Any
    """The client's own object, which the caller can still read."""


class Watcher(Protocol):
    """What the decoded chunks of a reply pass through on their way to the caller."""

    def watch(self, chunks: Iterable[bytes], /) -> Iterator[bytes]: ...
    def awatch(self, chunks: AsyncIterable[bytes], /) -> AsyncIterator[bytes]: ...
    def close(self, release: Callable[[], object] | None = None) -> Routine[None]: ...


class Failure(NamedTuple):
    """What a client's error says of the request."""

    sent: bool = True
    """False if it cannot have reached the provider."""
    retried: bool = False
    """SDKs sleep and try again after such an error."""
    status: int | None = None


def is_redirect(status: int) -> bool:
    return 300 <= status < 400


def cannot_count(path: str, body: bytes) -> Routine[None]:
    """The `ask` of a transport that has no way to send a request of loopbound's own."""
    yield from ()
