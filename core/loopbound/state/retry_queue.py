"""The writes that a store missed while it was down, repeated in order until it is back."""

import atexit
import threading
import time
from collections import deque
from collections.abc import Callable

from loopbound.state.threads import spawn
from loopbound.stores.ledger import Ledger, RunFinished, RunGone, StoreError
from loopbound.values.forks import in_child

Job = Callable[[], object]

_MOST_JOBS = 100_000
_PAUSE = 0.5


class _Backlog:
    def __init__(self) -> None:
        self.jobs: deque[Job] = deque(maxlen=_MOST_JOBS)
        self._flushing = threading.Lock()

    def flush(self) -> None:
        """Write until the store fails again."""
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


def retry(ledger: Ledger, job: Job) -> None:
    with _lock:
        is_new = ledger not in _backlogs
        backlog = _backlogs.setdefault(ledger, _Backlog())
        backlog.jobs.append(job)
    if is_new:
        spawn(lambda: _work_off(ledger, backlog), "backlog")


def _work_off(ledger: Ledger, backlog: _Backlog) -> None:
    while True:
        time.sleep(_PAUSE)
        backlog.flush()
        with _lock:
            if not backlog.jobs:
                del _backlogs[ledger]
                return


@atexit.register
def _last_try() -> None:
    for backlog in list(_backlogs.values()):
        backlog.flush()


def _reset() -> None:
    global _lock, _backlogs
    _lock, _backlogs = threading.Lock(), {}


_lock: threading.Lock
_backlogs: dict[Ledger, _Backlog]
_reset()
in_child(_reset)
