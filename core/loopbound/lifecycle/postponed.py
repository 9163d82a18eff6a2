"""A run that starts with its first call. Until then it has no record, no events and no deadline."""

import threading

from loopbound.lifecycle.ending import record_end
from loopbound.lifecycle.record import write_start
from loopbound.lifecycle.watchdog import watchdog
from loopbound.state import events, report
from loopbound.state.effects import Routine, drive, in_store
from loopbound.state.run import RunState
from loopbound.values.outcome import Status, Stop


class Postponed:
    """For a run with a new id. If it has a `fault`, that stops it as it starts."""

    def __init__(self, run: RunState, fault: Stop | None = None) -> None:
        self._run, self._fault = run, fault
        self._writing = threading.Lock()
        self.has_started = False
        run.clock.pause()
        run.clock.set(0)
        run.postpone(self.start)

    def start(self) -> Routine[None]:
        """Any number of threads and tasks may come at once. Each goes on when the record is written."""
        run = self._run
        if run.parent and run.parent.postponed:
            yield from run.parent.postponed()
        with run.tree.lock:
            is_first, self.has_started, ended = not self.has_started, True, run.outcome
            if is_first:
                run.clock.resume()
        if self._fault:
            run.stop(self._fault)
        if is_first:
            watchdog.watch(run)
            events.emit(run, "run_started")
        yield in_store(run, self._write_once)
        if is_first and ended:  # work that outlived the run has made its first call
            yield from record_end(run, ended)

    def _write_once(self) -> None:
        with self._writing:
            if self._run.postponed:
                drive(write_start(self._run))
                self._run.postpone(None)

    def end_unused(self) -> bool:
        """End the run without a trace, unless it has started or been stopped."""
        run = self._run
        with run.tree.lock:
            if self.has_started or run.stopping.reason:
                return False
            run.end(report.outcome(run, Status.COMPLETE), lambda: None)
        return True
