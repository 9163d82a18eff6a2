"""One thread that keeps every run's deadline, and one for each store that keeps in touch with it."""

import atexit
import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from queue import Empty, SimpleQueue

from loopbound.runtime import events
from loopbound.runtime.backlog import Backlog, Job
from loopbound.runtime.live import Live
from loopbound.stores.ledger import Kill, Ledger, StoreError
from loopbound.values.outcome import Stop

TICK = 0.02
NAP = 0.25
"""Between looks at the deadlines, while none is nearer than twice this."""
POLL = 0.5
LINGER = 2.0


def spawn(job: Job, name: str) -> threading.Thread:
    thread = threading.Thread(target=Context().run, args=(job,), name=f"loopbound-{name}", daemon=True)
    thread.start()
    return thread


def killed(kill: Kill) -> Stop:
    what = f'because "{kill.key}" was frozen' if kill.key else "from outside"
    return Stop(bound="killed", detail=f"Stopped {what}: {kill.reason}")


def apply_kill(run: Live, kill: Kill) -> None:
    if run.id == kill.run_id or any(cap.key == kill.key for _, cap in run.caps):
        run.abort(killed(kill))


class Watchdog:
    """Its threads start when there is work, and end when there has been none for a while."""

    def __init__(self, check: Callable[[Live], None]) -> None:
        self._check = check
        self._reset()
        atexit.register(self._last_try)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._watched: Counter[Live] = Counter()
        self._backlogs: dict[Ledger, Backlog] = {}
        self._ticking = False
        self.orphans: SimpleQueue[Job | None] = SimpleQueue()
        """Work from the garbage collector, which may take no lock. None only wakes the thread."""

    def watch(self, run: Live) -> None:
        with self._lock:
            for each in run.chain:
                self._watched[each] += 1
                if self._watched[each] == 1 and _is_due_soon(each):
                    self.orphans.put(None)
            self._backlog(run.tree.ledger)
            if not self._ticking:
                self._ticking = True
                spawn(self._tick, "deadlines")

    def unwatch(self, run: Live) -> None:
        with self._lock:
            for each in run.chain:
                self._watched[each] -= 1
                if self._watched[each] <= 0:
                    del self._watched[each]

    def retry(self, ledger: Ledger, job: Job) -> None:
        """Repeat a write that failed until the store is back."""
        with self._lock:
            self._backlog(ledger).jobs.append(job)

    def _last_try(self) -> None:
        """A script can end before its store's thread next wakes."""
        for backlog in list(self._backlogs.values()):
            backlog.flush()

    def _backlog(self, ledger: Ledger) -> Backlog:
        if ledger not in self._backlogs:
            self._backlogs[ledger] = Backlog()
            spawn(lambda: self._keep(ledger), "store")
        return self._backlogs[ledger]

    def _tick(self) -> None:
        busy, runs = time.monotonic(), list[Live]()
        while True:
            with suppress(Empty):
                if job := self.orphans.get(timeout=TICK if any(map(_is_due_soon, runs)) else NAP):
                    spawn(job, "orphan")
                if not self.orphans.empty():
                    continue
            with self._lock:
                if runs := list(self._watched):
                    busy = time.monotonic()
                elif time.monotonic() - busy > LINGER:
                    self._ticking = False
                    return
            for run in runs:
                try:
                    self._check(run)
                except Exception:  # one run's fault must not cost the others their deadlines
                    events.log.exception("Could not check the deadline of run %s.", run.id)

    def _keep(self, ledger: Ledger) -> None:
        busy, backlog = time.monotonic(), self._backlogs[ledger]
        while True:
            time.sleep(POLL)
            with self._lock:
                runs = [run for run in self._watched if run.tree.ledger is ledger]
                if runs or backlog.jobs:
                    busy = time.monotonic()
                elif time.monotonic() - busy > LINGER:
                    del self._backlogs[ledger]
                    return
            backlog.flush()
            if runs:
                _poll(ledger, runs)


def _is_due_soon(run: Live) -> bool:
    return not run.aborted and run.seconds_left() < 2 * NAP


def _poll(ledger: Ledger, runs: list[Live]) -> None:
    try:
        kills = ledger.poll([run.id for run in runs], {cap.key for run in runs for _, cap in run.caps})
    except StoreError:
        return  # the next hold reports it
    for kill in kills:
        for run in runs:
            if not run.aborted:
                apply_kill(run, kill)
