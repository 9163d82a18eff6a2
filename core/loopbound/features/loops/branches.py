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


UNKNOWN = Origin()


class Branches:
    """A loop's next request follows from its last one. Work that had been started before that does not."""

    def __init__(self) -> None:
        self._latest: dict[int, Origin] = {}
        """The latest request on the main line of each conversation."""

    def of(self, conversation: int, origin: Origin) -> int:
        """The conversation's own id, or one for the job that has a copy of it."""
        if latest := self._latest.get(conversation):
            job = min(set(origin.starts).difference(latest.starts), default=latest.time)
            if job < latest.time:
                return hash((conversation, job))
        return conversation

    def follow(self, conversation: int, origin: Origin) -> int:
        """Like `of`, for a request that has been answered."""
        if (branch := self.of(conversation, origin)) == conversation:
            remember(self._latest, conversation, origin, _MOST_KEPT)
        return branch
