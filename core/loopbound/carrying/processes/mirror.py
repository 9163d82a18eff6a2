"""In a child process: the mirror of a run and of those above it."""

import io
import pickle
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from loopbound.carrying.processes.line import Line
from loopbound.carrying.processes.messages import (
    KEPT_MIRRORS,
    Change,
    Description,
    Figures,
    Request,
    Standing,
    Ticket,
    without_work,
)
from loopbound.carrying.processes.parent_store import ParentStore
from loopbound.lifecycle.plugins import plugins_for
from loopbound.lifecycle.watchdog import watchdog
from loopbound.state import report
from loopbound.state.run import RunState
from loopbound.state.tally import Tally
from loopbound.state.tree import Tree
from loopbound.state.work import Work
from loopbound.stores.ledger import RunGone, StoreError
from loopbound.values.amounts import Amounts
from loopbound.values.budget_fields import BudgetFields
from loopbound.values.events import Event
from loopbound.values.forks import in_child
from loopbound.values.newest import Newest
from loopbound.values.outcome import Status, Stop

Note = Callable[..., None]
_UNKNOWN = Description(BudgetFields(), "unknown", {"tenant": None, "caps": (), "rates": (), "task": None})
"""Stands in for a run that cannot be reached, so that work which calls no model can still be done."""


class _Tally(Tally):
    def __init__(self, tree: Tree, note: Note) -> None:
        super().__init__(tree)
        self._note = note

    def charge(self, amounts: Amounts, label: str, tool: str | None = None) -> None:
        super().charge(amounts, label, tool)
        self._note("charge", amounts, label, tool)

    def count_estimate(self, padding: Amounts, number: int = 1) -> None:
        super().count_estimate(padding, number)
        self._note("count_estimate", padding, number)


class _Work(Work):
    def __init__(self, note: Note) -> None:
        super().__init__()
        self._note = note

    def record(self, entry: dict[str, Any]) -> None:
        super().record(entry)
        with suppress(Exception):  # a result that cannot be pickled stays in this process
            self._note("record", pickle.dumps(entry))


class Mirror:
    run: RunState

    def __init__(self, ticket: Ticket) -> None:
        self._ticket, self._line = ticket, _lines.setdefault(ticket.secret, Line(ticket))
        self._changes: list[Change] = []
        self._known_stop: object = None
        try:
            unpickler = pickle.Unpickler(io.BytesIO(self._ask_alone("describe")))
            unpickler.persistent_load = lambda number: partial(self._ask_alone, "call", number)  # type: ignore[method-assign]
            self._make_runs(unpickler.load())
        except StoreError:
            self._make_runs([_UNKNOWN])
        self.sync()
        watchdog.watch(self.run)

    def _make_runs(self, chain: list[Description]) -> None:
        parent, stores = None, dict[str, ParentStore]()
        for place, each in reversed(list(enumerate(chain))):
            store = stores.setdefault(each.store, ParentStore(self, place, each.store))
            parent = self.run = run = RunState(each.budget, each.run_id, parent, store, **each.options)
            note = partial(self._note, place)
            run.key, run.tally, run.work = each.key, _Tally(run.tree, note), _Work(note)
            run.opener = 0, 0  # no thread here: a child is as patient with refusals as any worker
            run.listeners = (self._pass_on,) * each.has_listeners
            run.plugins = plugins_for(run)
            run.listeners = (self._pass_on,)  # a stop is passed on at once, whether or not anybody listens

    def _note(self, place: int, what: str, *args: Any) -> None:
        self._changes.append(Change(place, what, args))

    def _pass_on(self, event: Event) -> None:
        self._note(0, "event", replace(event, outcome=event.outcome and without_work(event.outcome)))
        self.sync()

    def ask(self, action: str, *args: Any) -> Any:
        """Have the run's process do something. Each side also hears what has happened on the other."""
        chain = self.run.chain
        try:
            with self._line.lock:
                changes = [self._changes.pop(0) for _ in range(len(self._changes))]
                request = Request(self._ticket.key, action, args, list(map(Standing.of, chain)), changes)
                response = self._line.exchange(request)
                for run, figures in zip(chain, response.figures, strict=False):
                    _bring_up_to_date(run, figures)
            for run, standing in zip(chain, response.standings, strict=False):
                standing.apply(run)
            self._known_stop = (
                self.run.stopping.reason if any(each.stop for each in response.standings[:1]) else None
            )
            return response.result()
        except RunGone as error:
            stop = Stop(bound="store", detail=str(error))
            for run in chain:
                run.stop(stop)
                run.end(run.outcome or report.outcome(run, Status.INCOMPLETE, stop=stop), lambda: None)
            raise

    def _ask_alone(self, action: str, *args: Any) -> Any:
        """On a line of its own, since one of the program's functions may take long, as an approver does."""
        with closing(Line(self._ticket)) as line:
            return line.exchange(Request(self._ticket.key, action, args, [], [])).result()

    def sync(self) -> None:
        with suppress(StoreError):  # the next hold reports it
            self.ask("sync")

    def flush(self) -> None:
        """Tell the run what it does not know yet. A job that made no call costs no message."""
        if self._changes or self.run.stopping.reason is not self._known_stop:
            self.sync()


def _bring_up_to_date(run: RunState, figures: Figures) -> None:
    with run.tree.lock:
        run.tree.limits_version += run.tally.padding != figures.padding
        run.tally.spent, run.tally.padding = figures.spent, figures.padding
        run.clock.set(time.monotonic() - figures.began)
        if figures.grants != run.bounds.grants:
            run.grant(figures.grants)
    if figures.outcome:
        run.ended_at = figures.ended_at
        run.end(figures.outcome, partial(watchdog.watch, run))


def mirror_for(ticket: Ticket, install: Callable[[], object]) -> Mirror:
    """A pool's worker keeps the mirrors of its latest runs, so that their next jobs cost nothing."""
    if not (mirror := _mirrors.get(ticket)):
        install()
        mirror = _mirrors.put(ticket, Mirror(ticket))
    return mirror


def _forget_all() -> None:
    for line in _lines.values():
        line.close()
    _lines.clear()
    _mirrors.clear()


_lines: dict[bytes, Line] = {}
_mirrors: Newest[Ticket, Mirror] = Newest(KEPT_MIRRORS)
in_child(_forget_all)
