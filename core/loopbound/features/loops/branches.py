"""Tell apart equal jobs that run side by side, whose requests all look like one conversation."""

from typing import NamedTuple

from loopbound.features.loops.progress import remember

_MOST_KEPT = 256


class Origin(NamedTuple):
    """Where a request comes from. All times are by `time.perf_counter`."""

    starts: tuple[float, ...] = ()
    """When its thread, task or pool job was started, then the one that started that, and so on."""
    time: float = 0
    """When it was made."""
    history: int = 0
    """Shared by the requests that repeat one another's text or add to it."""
    size: int = 0
    """Of its text."""


UNKNOWN = Origin()


class Branches:
    """A loop's next request follows from its last: it adds to that one, or its work was started after it."""

    def __init__(self) -> None:
        self._latest: dict[int, Origin] = {}
        """The latest request on the main line of each conversation."""

    def of(self, conversation: int, origin: Origin) -> int:
        """The conversation's own id, or one for the job that has a copy of it."""
        latest = self._latest.get(conversation)
        if not latest or (origin.history == latest.history and origin.size > latest.size):
            return conversation
        job = min(set(origin.starts).difference(latest.starts), default=latest.time)
        return hash((conversation, job)) if job < latest.time else conversation

    def follow(self, conversation: int, origin: Origin) -> int:
        """Like `of`, for a request that has been answered."""
        if (branch := self.of(conversation, origin)) == conversation:
            remember(self._latest, conversation, origin, _MOST_KEPT)
        return branch
