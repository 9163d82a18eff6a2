"""What the HTTP hook needs from each provider API."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from loopbound.values.prompt import Prompt, Reply, ToolResult
from loopbound.values.text import in_own_words


class Unreadable(ValueError):
    """A request to a model endpoint whose body cannot be understood, and so cannot be bounded."""

    def __init__(self, why: str) -> None:
        super().__init__(why)
        in_own_words(self)


class StreamReader(ABC):
    """Watches the decoded bytes of one streamed reply. No input makes it raise."""

    done: bool = False
    """The API's last event has been fed, so `reply()` is final."""

    @abstractmethod
    def feed(self, chunk: bytes) -> bytes:
        """Take the next bytes, and return those that the caller should see now."""

    @abstractmethod
    def flush(self) -> bytes:
        """At the end of the stream, return anything that `feed` kept back."""

    @abstractmethod
    def reply(self) -> Reply: ...

    def new_text(self) -> str:
        """The reasoning and text that have been read since this was last called. It may lag behind `feed`."""
        return ""


class ModelRequest(ABC):
    """One request to a model."""

    cap_fields: ClassVar[tuple[str, ...]] = ()
    """The top-level fields that can hold the output cap."""
    prompt: Prompt
    streamed: bool
    added: frozenset[str] = frozenset()
    """The top-level fields that the last `rewrite` added or changed."""
    status = 200
    """That of the reply that `read` is given."""
    shows_usage = False
    """Its stream keeps usage that only loopbound asked for."""

    @abstractmethod
    def results(self) -> Sequence[ToolResult]:
        """The tool results that follow the history's last model turn."""

    @abstractmethod
    def rewrite(
        self,
        *,
        cap: int | None = None,
        say: str | None = None,
        tools_off: bool = False,
        thinking: int | None = None,
        without: frozenset[str] = frozenset(),
    ) -> bytes | None:
        """The body to send, or None if it needs no change.

        It has its output cap set to `cap`, one user turn `say` appended, tool use switched off, and its
        thinking budget lowered to `thinking`, or further if the cap needs that. A stream is always asked
        for its usage; `reader` takes out what the caller did not ask for. The fields in `without`, which
        this server rejects, are not added.
        """

    @abstractmethod
    def takes_cap(self, without: frozenset[str]) -> bool:
        """Whether `rewrite` still has a field for a cap when it may not add these."""

    @abstractmethod
    def new_fields(self) -> frozenset[str]:
        """Those of `added` that the caller's own request did not have."""

    def counting(self) -> tuple[str, bytes] | None:
        """The path and body to POST for a free count of the input, if the API offers one."""
        return None

    def read_count(self, content: bytes) -> int | None:
        """The input tokens in the reply to `counting`. No input makes it raise."""
        return None

    @abstractmethod
    def read(self, content: bytes) -> Reply:
        """Read a whole successful reply. No input makes it raise."""

    @abstractmethod
    def reader(self) -> StreamReader: ...
