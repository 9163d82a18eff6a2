"""One thread that keeps every run's deadline, and one for each store that keeps in touch with it."""

import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from loopbound.calls.actions import apply_kill
from loopbound.lifecycle import deadline
from loopbound.state import events
from loopbound.state.run import RunState
from loopbound.state.threads import spawn
from loopbound.stores.ledger import Ledger, StoreError
from loopbound.values.forks import in_child
from loopbound.values.text import described

NAP = 0.25
"""The longest sleep between two looks at the deadlines."""
TICK = 0.02
"""The shortest."""
POLL = 0.5
"""Between two looks at a store, which renew holds and find stops from outside."""
LINGER = 2.0
"""How long a thread with no run to watch stays before it ends."""


class Watchdog:
    """It watches a run until that has ended and holds nothing. Its threads end when there is no work."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._watched: set[RunState] = set()
        self._polled: set[Ledger] = set()
        self._wake: threading.Event | None = None  # made with its thread, so after any monkey-patching
        self.jobs: deque[Callable[[], object]] = deque()
        """Work from the garbage collector, which may take no lock. Each job gets a thread."""

    def watch(self, run: RunState) -> None:
        with self._lock:
            self._watched.add(run)
            wake, new_stores = self._wake, {each.store for each in run.chain} - self._polled
            event = self._wake = wake or threading.Event()
            self._polled |= new_stores
        if not wake:
            spawn(partial(self._keep_deadlines, event), "deadlines")
        elif run.least_seconds_left() < NAP:
            wake.set()
        for ledger in new_stores:
            spawn(partial(self._keep_in_touch, ledger), "store")

    def forget_if_over(self, run: RunState) -> None:
        with self._lock:
            if _is_over(run):
                self._watched.discard(run)

    def _with_those_above(self) -> set[RunState]:
        return {each for run in self._watched for each in run.chain}

    def _keep_deadlines(self, wake: threading.Event) -> None:
        busy = time.monotonic()
        while True:
            wake.clear()
            with self._lock:
                self._watched = {run for run in self._watched if not _is_over(run)}
                if (runs := self._with_those_above()) or self.jobs:
                    busy = time.monotonic()
                elif time.monotonic() - busy > LINGER:
                    self._wake = None
                    return
            while self.jobs:
                spawn(self.jobs.popleft(), "cleanup")
            wake.wait(max(TICK, min([NAP, *map(_look_at, runs)])))

    def _keep_in_touch(self, ledger: Ledger) -> None:
        busy = time.monotonic()
        while True:
            time.sleep(POLL)
            with self._lock:
                if runs := [run for run in self._with_those_above() if run.store is ledger]:
                    busy = time.monotonic()
                elif time.monotonic() - busy > LINGER:
                    self._polled.discard(ledger)
                    return
            if runs:
                _poll(ledger, runs)


def _is_over(run: RunState) -> bool:
    return run.outcome is not None and not run.tally.holds


def _look_at(run: RunState) -> float:
    """Act on the run's deadline. Returns the seconds until it needs another look."""
    try:
        deadline.check(run)
        if run.outcome:
            _give_up_on_unread_streams(run)
    except Exception as error:  # one run's fault must not cost the others their deadlines
        events.log.error("Could not check the deadline of run %s: %s", run.id, described(error))
    return NAP if run.stopping.aborted else run.seconds_left()


def _give_up_on_unread_streams(run: RunState) -> None:
    for hold in run.tally.holds.copy():
        if (job := hold.on_unread) and hold.is_idle():
            hold.on_unread = None
            spawn(job, "cleanup")


def _poll(ledger: Ledger, runs: list[RunState]) -> None:
    keys = {cap.key for run in runs for _, cap in run.caps}
    waiting = {run.id: what for run in runs if (what := run.tree.waiting_for())}
    try:
        kills = ledger.poll([run.id for run in runs], keys, waiting)
    except StoreError:
        return  # the next hold reports it
    for kill in kills:
        for run in runs:
            if not run.stopping.aborted:
                apply_kill(run, kill)


watchdog = Watchdog()
in_child(watchdog.reset)
