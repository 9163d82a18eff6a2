"""The writes that a store missed while it was down."""

import threading
from collections import deque
from collections.abc import Callable

from loopbound.stores.ledger import RunFinished, RunGone, StoreError

Job = Callable[[], object]

_MOST_JOBS = 100_000


class Backlog:
    def __init__(self) -> None:
        self.jobs: deque[Job] = deque(maxlen=_MOST_JOBS)
        self._flushing = threading.Lock()

    def flush(self) -> None:
        """Write until the store fails again. A run's start, its calls and its end stay in order."""
        with self._flushing:
            while self.jobs:
                job = self.jobs.popleft()
                try:
                    job()
                except (RunFinished, RunGone):
                    pass
                except StoreError:
                    self.jobs.appendleft(job)
                    return
