"""For each thread or task, the last run that it, or work which it started, made through one adapter."""

import threading
import time
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

from loopbound.state.lineage import Lineage, Start, own_lineage
from loopbound.state.run import LatestOutcome, RunState
from loopbound.values.outcome import Outcome

_NONE = (
    "This thread or task has no run of this object that has ended. Read .outcome where you made the call, "
    "or open `with budget.start() as run:` around it and read run.outcome."
)
_SEVERAL = (
    "This thread or task started several runs of this object that overlapped, so it has no one last outcome. "
    "Read .outcome inside each task or thread, right after its call."
)


class _Last(NamedTuple):
    latest: LatestOutcome | None
    """None if it cannot be told which of several runs is meant."""
    above: frozenset[str]
    """The ids of the runs that it was inside."""
    distance: int
    """How many tasks or threads away it was made."""
    start: Start | None
    """How the caller started the work that made it. None if it made the run itself."""
    ended: float


class LastRuns:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: WeakKeyDictionary[Lineage, _Last] = WeakKeyDictionary()

    def __deepcopy__(self, memo: object) -> Self:
        return self  # a framework that copies its settings still reports to the user's object

    def outcome(self) -> Outcome:
        if not (last := self._last.get(own_lineage())):
            raise RuntimeError(_NONE)
        if not (last.latest and last.latest.outcome):
            raise RuntimeError(_SEVERAL)
        return last.latest.outcome

    def begin(self) -> Lineage:
        """Returns who is making the run."""
        maker = own_lineage()
        with self._lock:
            self._last.pop(maker, None)
        return maker

    def end(self, maker: Lineage, run: RunState) -> None:
        """Tell the run's maker, and then each thread or task that started it."""
        closer, above = own_lineage(), frozenset(each.id for each in run.chain[1:])
        new = _Last(run.latest, above, 0, None, time.perf_counter())
        with self._lock:
            self._last[maker] = new
            if maker.starters and closer.starters and maker.starters[0].by is closer.starters[0].by:
                self._last[closer] = new  # a server takes each step of a stream in a new context
            for distance, start in enumerate(maker.starters, 1):
                if not (starter := start.by()):
                    continue
                new, old = new._replace(distance=distance, start=start), self._last.get(starter)
                if old and old.start is not start and old.ended > start.time and run.id not in old.above:
                    if old.distance < distance:
                        return  # the nearer run is its own, and this one belongs to a task of its
                    if old.distance == distance:
                        new = new._replace(latest=None)
                self._last[starter] = new
