"""Start a run, or resume one."""

import os
import secrets
from collections.abc import Collection

from loopbound.calls.actions import fail_closed
from loopbound.features import escalation
from loopbound.lifecycle.record import write_start
from loopbound.lifecycle.watchdog import watchdog
from loopbound.state import events
from loopbound.state.effects import Routine
from loopbound.state.run import RunState
from loopbound.state.saved import load
from loopbound.stores import DEFAULT_URL, ledger_for
from loopbound.stores.ledger import Ledger, SavedRun, StoreError
from loopbound.values.amounts import Limits
from loopbound.values.budget_fields import BudgetFields
from loopbound.values.caps import Cap, Rate, check_key, limits_of
from loopbound.values.decision import Decision
from loopbound.values.fingerprints import key_from
from loopbound.values.text import in_own_words

_MAX_TASK = 200
MAX_DEPTH = 200


def ledger_of(budget: BudgetFields, parent: RunState | None, caps: Collection[Cap | Rate]) -> Ledger:
    """The nearest store that is named. With none, a shared cap gets the default file, so that it is kept."""
    named = (each.budget.store for each in (parent.chain if parent else ()) if each.budget.store)
    if url := budget.store or next(named, None) or os.environ.get("LOOPBOUND_STORE"):
        return _open_store(url, parent)
    if caps or budget.rates or budget.tenant_usd is not None:
        return _open_store(DEFAULT_URL, parent)
    return parent.store if parent else ledger_for("memory")


def _open_store(url: str, parent: RunState | None) -> Ledger:
    """A run above may reach the same store in its own way, as in a child process. A cap counts once."""
    store = ledger_for(url)
    return next(
        (each.store for each in (parent.chain if parent else ()) if each.store.address == store.address),
        store,
    )


def new_run(
    budget: BudgetFields,
    parent: RunState | None,
    *,
    tenant: str | None,
    caps: Collection[Cap | Rate],
    run_id: str | None,
    task: str | None,
) -> RunState:
    """Check what the caller gave, and make the run. Nothing is stored yet."""
    from loopbound.lifecycle.plugins import plugins_for  # here, to keep `import loopbound` quick

    run_id = secrets.token_hex(16) if run_id is None else check_key("run_id", run_id)
    if task is not None and not isinstance(task, str):
        raise TypeError(f"task must be a string, not {type(task).__name__}.")
    if parent and len(parent.chain) >= MAX_DEPTH:
        raise RecursionError(f"Runs can nest {MAX_DEPTH} deep, and this one is deeper.")
    if parent and any(run.id == run_id for run in parent.chain):
        raise ValueError(f"run_id {run_id!r} is the id of a run that this one is inside.")
    shared = _shared_accounts(budget, parent, tenant, caps)
    rates = (*budget.rates, *(each for each in caps if isinstance(each, Rate))) if caps else budget.rates
    store = ledger_of(budget, parent, caps)
    run = RunState(
        budget, run_id, parent, store, tenant=tenant, caps=shared, rates=rates, task=task and task[:_MAX_TASK]
    )
    run.plugins = plugins_for(run)
    if not store.durable and (rates or any(limits_of(cap) != Limits() for _, cap in shared)):
        text = "On the memory store a cap is neither shared between processes nor kept. Set store=."
        events.warn(run, "store:memory", text, aloud=True)
    return run


def _shared_accounts(
    budget: BudgetFields, parent: RunState | None, tenant: str | None, caps: Collection[Cap | Rate]
) -> tuple[tuple[str, Cap], ...]:
    shared = [("caps", cap) for cap in caps if not isinstance(cap, Rate)]
    if wrong := [cap for _, cap in shared if not isinstance(cap, Cap)]:
        raise TypeError(f"caps must hold Cap and Rate objects, not {type(wrong[0]).__name__}.")
    if tenant is None and budget.tenant_usd is not None:
        tenant = parent.tenant if parent else None
        if tenant is None:
            raise in_own_words(ValueError("This budget has tenant_usd, so each run needs tenant=."))
    if tenant is not None:
        cap = Cap(check_key("tenant", tenant), usd=budget.tenant_usd, period=budget.tenant_period)
        shared.insert(0, ("tenant_usd", cap))
    return tuple(shared)


def open_run(run: RunState, decision: Decision | None = None) -> Routine[None]:
    if run.parent and run.parent.postponed:
        yield from run.parent.postponed()
    yield from carry_on(run, (yield from write_start(run)), decision)


def carry_on(run: RunState, saved: SavedRun, decision: Decision | None) -> Routine[None]:
    """Begin a life of a run whose start is written, from what its earlier lives left."""
    run.clock.set(0)
    if saved.resumed:
        _restore(run, saved)
        yield from answer_open_question(run, decision)
    watchdog.watch(run)
    events.emit(run, "run_started", detail="resumed" * saved.resumed)
    for each in run.plugins:
        if each.run is run:
            yield from each.on_start() or ()


def answer_open_question(run: RunState, decision: Decision | None) -> Routine[None]:
    try:
        if (answered := (yield from escalation.take_answer(run, decision))) and answered.decision:
            yield from escalation.apply(run, answered, answered.decision)
    except (StoreError, ValueError) as error:
        fail_closed(run, "the run's open question could not be read", error)


def _restore(run: RunState, saved: SavedRun) -> None:
    run.tally.restore(saved.used, estimated=saved.estimated)
    run.grant(saved.grants)
    run.clock.set(max(0, saved.seconds - saved.grants.get("paused_ms", 0) / 1000))
    run.key = key_from(saved.seed)
    load(run, saved.memory or "{}")
