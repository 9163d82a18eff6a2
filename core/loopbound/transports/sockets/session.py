"""What every kind of socket has in common: its open calls, its run's deadline, and its end."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from loopbound.calls.model_call import ModelCall
from loopbound.lifecycle.watchdog import watchdog
from loopbound.state.effects import Routine, drive
from loopbound.state.run import RunState
from loopbound.state.scope import Scope


class Where(NamedTuple):
    host: str
    port: int | None
    path: str


class Session(ABC):
    """Its routines raise `Refused` when the run says no."""

    aborted: RunState | None = None
    """The run whose end made it hang up."""

    def __init__(self, where: Where, hang_up: Callable[[], object]) -> None:
        self.where, self.hang_up = where, hang_up
        self._watched: dict[RunState, Callable[[], None]] = {}
        self._is_read = False

    @abstractmethod
    def outgoing(self, scope: Scope, message: bytes) -> Routine[bytes | None]:
        """Before the program's message is sent. Returns what to send in its place, if it must change."""

    def incoming(self, scope: Scope | None, message: bytes) -> Routine[bytes | None]:
        """Before the program gets a message. If this returns one, send that, and show the program nothing."""
        yield from ()
        return None

    def closed(self) -> Routine[None]:
        """Settle the calls that are still open."""
        yield from ()

    def open_calls(self) -> Iterable[ModelCall]:
        return ()

    def note_reader(self, *, is_waiting: bool) -> None:
        """Other calls wait for this socket's holds only while somebody reads it."""
        self._is_read = is_waiting
        for call in self.open_calls():
            call.hold.idle_since = None if is_waiting else time.monotonic()

    def calls_changed(self) -> None:
        """Hang up if a run that has a call open here is aborted, and no other."""
        self.note_reader(is_waiting=self._is_read)
        runs = {call.run for call in self.open_calls()}
        for run in [*self._watched]:
            if run not in runs and (abort := self._watched.pop(run, None)):
                run.on_abort(abort, wanted=False)
        for run in runs - self._watched.keys():
            self._watched[run] = partial(self._abort, run)
            run.on_abort(self._watched[run])

    def _abort(self, run: RunState) -> None:
        self.aborted = run
        self.hang_up()
        if not self._is_read:
            self.close_later()

    def close_later(self) -> None:
        """For a connection that nobody will read or close."""
        if any(self.open_calls()):
            watchdog.jobs.append(lambda: drive(self.closed()))
