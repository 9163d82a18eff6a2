"""Work on its way to another process."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from loopbound.carrying.processes.messages import Ticket, without_work
from loopbound.carrying.processes.mirror import mirror_for
from loopbound.carrying.processes.server import server
from loopbound.state import report
from loopbound.state.refusal import Halt, is_refusal
from loopbound.state.run import RunState
from loopbound.state.scope import Scope, call_within
from loopbound.values.outcome import BudgetExceeded

_tickets: WeakKeyDictionary[RunState, Ticket] = WeakKeyDictionary()
"""One for each run, so that a child makes one mirror of it."""


class Job:
    """`fn`, in the mirror of a run. It keeps that run alive in the process that made it."""

    def __init__(self, scope: Scope, fn: Callable[..., Any], install: Callable[[], object]) -> None:
        self.run = scope.run
        ticket = _tickets.get(self.run) or _tickets.setdefault(self.run, server.ticket_for(self.run))
        self._sent: tuple[Any, ...] = install, ticket, scope.label, fn

    def __getstate__(self) -> dict[str, Any]:
        return {"_sent": self._sent}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        install, ticket, label, fn = self._sent
        mirror = mirror_for(ticket, install)
        run = mirror.run
        try:
            return call_within(Scope(run, label), fn, *args, **kwargs)
        except (Exception, Halt) as error:
            # A pool breaks or hangs on an error that it cannot unpickle, and on a `BaseException`.
            if not (is_refusal(error) and (stopped := run.stopped())):
                raise
            raise BudgetExceeded(without_work(report.stopped_outcome(run, stopped))) from None
        finally:
            mirror.flush()
