"""End a generator's work safely, when it may be the garbage collector that closes the generator."""

import sys
import weakref
from collections.abc import Callable

from loopbound.lifecycle.watchdog import watchdog


class Droppable:
    """Keep one in the generator's frame and nowhere else, so that it becomes garbage with the generator."""

    def __init__(self) -> None:
        # The collector clears a reference that has a callback before it closes any generator.
        self._alive = weakref.ref(self, bool)

    def end(self, job: Callable[[], object]) -> None:
        """The collector's thread may hold the very lock that `job` needs, so the watchdog gets it then."""
        if self._alive() or sys.is_finalizing():
            job()
        else:
            watchdog.jobs.append(job)
