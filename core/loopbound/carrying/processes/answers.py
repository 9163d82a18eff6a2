"""In the process that opened a run: do what one child's mirrors ask."""

import io
import pickle
import time
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

from loopbound.carrying.processes.messages import (
    KEPT_MIRRORS,
    Description,
    Figures,
    Request,
    Response,
    Standing,
    without_work,
)
from loopbound.features.escalation import clocks_stopped
from loopbound.state import events
from loopbound.state.effects import drive
from loopbound.state.interrupt import UserCall
from loopbound.state.open_hold import OpenHold
from loopbound.state.run import RunState
from loopbound.stores.ledger import RESERVE, CallRecord, HoldRequest, Ledger, RunFinished, StoreError, Verdict
from loopbound.values.amounts import ZERO, Amounts
from loopbound.values.events import Event
from loopbound.values.newest import Newest
from loopbound.values.text import described

_ENDED = "A child process ended in the middle of a call, which was charged its worst case."


class _Held(NamedTuple):
    hold: OpenHold
    label: str
    store: Ledger
    runs: list[RunState]


class Child:
    """One connection's requests, and the holds that it has open."""

    def __init__(self) -> None:
        self._held: dict[str, _Held] = {}
        self._runs: Newest[int, RunState] = Newest(KEPT_MIRRORS)
        """Kept alive, since the child's work may outlive them."""

    def answer(self, run: RunState, request: Request) -> Response:
        self._runs.put(request.key, run)
        value: Any = None
        error: Exception | None = None
        try:
            _apply(run, request)
            value = getattr(self, f"_{request.action}")(run, *request.args)
        except (StoreError, RunFinished) as raised:
            error = raised
        except Exception as raised:  # the program's own errors may not pickle
            error = RuntimeError(f"In the run's own process: {described(raised)}")
        return Response(value, error, list(map(Standing.of, run.chain)), list(map(_figures, run.chain)))

    def _sync(self, run: RunState) -> None:
        return None

    def _describe(self, run: RunState) -> bytes:
        """The program's functions stay here, and a mirror calls them by their number."""
        numbers = {id(function): number for number, function in enumerate(_functions_of(run))}
        pickler = pickle.Pickler(file := io.BytesIO())
        pickler.persistent_id = lambda value: numbers.get(id(value))  # type: ignore[method-assign]
        pickler.dump(list(map(_description, run.chain)))
        return file.getvalue()

    def _call(self, run: RunState, number: int, *args: Any) -> Any:
        function = _functions_of(run)[number]
        with clocks_stopped(run) if function is run.bounds.approver else nullcontext():
            return UserCall("A function of the budget's", function, args, None, run).do()

    def _store(self, run: RunState, place: int, method: str, *args: Any) -> Any:
        store = run.chain[place].store
        if method != "poll" and run.postponed:
            drive(run.postponed())
        if method == "hold":
            return self._hold(run, store, *args)
        if method == "settle":
            hold_id, step, memory = args
            own = {each.id for each in run.chain}  # what these remember is this process's to save
            return self._settle(
                store, hold_id, step, {k: v for k, v in (memory or {}).items() if k not in own}
            )
        result = getattr(store, method)(*args)
        for each in run.chain:
            if method == "adjust" and each.id == args[0]:
                each.grant(result)
        return result

    def _hold(self, run: RunState, store: Ledger, asked: HoldRequest, amounts: Amounts | None) -> Verdict:
        accounts = tuple(each._replace(store=store) for each in asked.accounts)
        verdict = store.hold(
            asked._replace(accounts=accounts, late=asked.late and bool(amounts), choose=lambda _: amounts)
        )
        if verdict.granted and amounts and asked.kind != RESERVE:
            runs = [each for each in run.chain if each.store is store]
            hold = self._held.setdefault(
                asked.id, _Held(OpenHold(asked.kind, asked.name), asked.label, store, runs)
            ).hold
            with run.tree.lock:
                hold.id, hold.amounts, hold.drawn_on = asked.id, amounts, accounts
                for each in runs:
                    each.tally.holds.add(hold)
            run.note_late_change()
        return verdict

    def _settle(self, store: Ledger, hold_id: str, step: CallRecord | None, memory: dict[str, str]) -> None:
        try:
            store.settle(hold_id, step, memory)
        finally:
            if held := self._held.pop(hold_id, None):
                for run in held.runs:
                    with run.tree.lock:
                        run.tally.holds.discard(held.hold)
                held.runs[0].tree.changed.fire()
                held.runs[0].note_late_change()

    def ended(self) -> None:
        """The provider may have billed the calls that the child had in flight."""
        for hold, label, store, runs in list(self._held.values()):
            is_guess = hold.kind != "tool"
            for run in runs:
                with run.tree.lock:
                    run.tally.charge(hold.amounts, label, None if is_guess else hold.name)
                    run.tally.count_estimate(ZERO, is_guess)
            events.warn(runs[0], "child:ended", _ENDED)
            with suppress(StoreError):  # the hold then expires into the same charge
                self._settle(store, hold.id, CallRecord(hold.amounts, 0, is_guess, "process ended"), {})


def _description(run: RunState) -> Description:
    options = {"tenant": run.tenant, "caps": run.caps, "rates": run.rates, "task": run.task}
    return Description(run.budget, run.id, options, run.store.address, run.key, events.has_listeners(run))


def _figures(run: RunState) -> Figures:
    outcome = run.outcome and without_work(run.outcome)
    began = time.monotonic() - run.clock.elapsed()
    return Figures(run.tally.spent, run.tally.padding, began, run.ended_at, dict(run.bounds.grants), outcome)


def _functions_of(run: RunState) -> list[Any]:
    """Those in the budgets of its chain, and in their tool rules, that are not loopbound's own."""
    models = [model for each in run.chain for model in (each.budget, *each.budget.tools.values())]
    functions = filter(callable, (value for model in models for value in vars(model).values()))
    return [each for each in functions if not type(each).__module__.startswith("loopbound.")]


def _apply(run: RunState, request: Request) -> None:
    for place, what, args in request.changes:
        each = run.chain[place]
        if what == "record":
            with suppress(Exception):  # its class may be known only to the child
                each.work.record(pickle.loads(*args))
        elif what != "event":
            with run.tree.lock:
                getattr(each.tally, what)(*args)
    for each, standing in zip(run.chain, request.standings, strict=False):
        standing.apply(each)
        events.announce_stop(each)
    for change in request.changes:
        if change.what == "event" and _is_news(run, *change.args):
            events.deliver(run, *change.args)
    run.note_late_change()


def _is_news(run: RunState, event: Event) -> bool:
    """The run announces its own stop, and each child finds the same thresholds and warnings for itself."""
    if event.kind == "stopped":
        return all(each.id != event.run_id for each in run.chain)
    return event.kind not in ("nearly_used", "warning") or run.once(
        f"child:{event.run_id}:{event.subject}:{event.threshold or event.detail}"
    )
