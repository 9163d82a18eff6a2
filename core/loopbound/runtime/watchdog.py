"""One thread that keeps every run's deadline, and one for each store that keeps in touch with it."""

import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextvars import Context
from queue import SimpleQueue

from loopbound.runtime import events
from loopbound.runtime.live import Live
from loopbound.stores.ledger import Kill, Ledger, RunFinished, RunGone, StoreError
from loopbound.values.outcome import Stop

TICK = 0.02
POLL = 0.5
LINGER = 2.0
BACKLOG = 100_000

Job = Callable[[], object]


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
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._watched: Counter[Live] = Counter()
        self._backlogs: dict[Ledger, deque[Job]] = {}
        self._ticking = False
        self.orphans: SimpleQueue[Job] = SimpleQueue()
        """Work from the garbage collector, which may take no lock."""

    def watch(self, run: Live) -> None:
        with self._lock:
            for each in run.chain:
                self._watched[each] += 1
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
            self._backlog(ledger).append(job)

    def _backlog(self, ledger: Ledger) -> deque[Job]:
        if ledger not in self._backlogs:
            self._backlogs[ledger] = deque(maxlen=BACKLOG)
            spawn(lambda: self._keep(ledger), "store")
        return self._backlogs[ledger]

    def _tick(self) -> None:
        busy = time.monotonic()
        while True:
            time.sleep(TICK)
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
            while not self.orphans.empty():
                spawn(self.orphans.get(), "orphan")

    def _keep(self, ledger: Ledger) -> None:
        busy, backlog = time.monotonic(), self._backlogs[ledger]
        while True:
            time.sleep(POLL)
            with self._lock:
                runs = [run for run in self._watched if run.tree.ledger is ledger]
                if runs or backlog:
                    busy = time.monotonic()
                elif time.monotonic() - busy > LINGER:
                    del self._backlogs[ledger]
                    return
            _flush(backlog)
            if runs:
                _poll(ledger, runs)


def _flush(backlog: deque[Job]) -> None:
    for _ in range(len(backlog)):
        job = backlog.popleft()
        try:
            job()
        except (RunFinished, RunGone):
            pass
        except StoreError:
            backlog.appendleft(job)  # a run's start, its calls and its end have to stay in order
            return


def _poll(ledger: Ledger, runs: list[Live]) -> None:
    try:
        kills = ledger.poll([run.id for run in runs], {cap.key for run in runs for _, cap in run.caps})
    except StoreError:
        return  # the next hold reports it
    for kill in kills:
        for run in runs:
            if not run.aborted:
                apply_kill(run, kill)
