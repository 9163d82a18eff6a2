"""What the HTTP hook needs from each provider API."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from loopbound.values.exchange import Prompt, Reply, ToolResult


class Unreadable(ValueError):
    """A request to a model endpoint whose body cannot be understood, and so cannot be bounded."""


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


class ModelRequest(ABC):
    """One request to a model."""

    prompt: Prompt
    streamed: bool

    @abstractmethod
    def results(self) -> Sequence[ToolResult]:
        """The tool results that follow the history's last model turn."""

    @abstractmethod
    def rewrite(
        self, *, cap: int | None = None, say: str | None = None, tools_off: bool = False
    ) -> bytes | None:
        """The body to send, or None if it needs no change.

        It has its output cap set to `cap`, one user turn `say` appended, and tool use switched
        off. A stream is always asked for its usage; `reader` takes out what the caller did not ask for.
        """

    @abstractmethod
    def read(self, content: bytes) -> Reply:
        """Read a whole successful reply. No input makes it raise."""

    @abstractmethod
    def reader(self) -> StreamReader: ...
