"""Start a run, or resume one."""

import os
import uuid
import warnings
from collections.abc import Iterable
from functools import partial

from loopbound.rules.bounds import as_figure
from loopbound.runtime import escalation
from loopbound.runtime.actions import broke, store_failed
from loopbound.runtime.deadline import watchdog
from loopbound.runtime.effects import Steps
from loopbound.runtime.live import Live, Tree
from loopbound.stores import ledger_for
from loopbound.stores.ledger import Ledger, RunStart, RunState, StoreError
from loopbound.values.caps import Cap, check_key
from loopbound.values.decision import Decision
from loopbound.values.terms import Terms

_MAX_TASK = 200
MAX_DEPTH = 200


def ledger_of(terms: Terms, parent: Live | None) -> Ledger:
    return (
        parent.tree.ledger if parent else ledger_for(terms.store or os.environ.get("LOOPBOUND_STORE") or None)
    )


def new_run(
    terms: Terms,
    parent: Live | None,
    *,
    tenant: str | None,
    caps: Iterable[Cap],
    run_id: str | None,
    task: str | None,
) -> Live:
    """Check what the caller gave, and make the run. Nothing is stored yet."""
    run_id = uuid.uuid4().hex if run_id is None else check_key("run_id", run_id)
    if task is not None and not isinstance(task, str):
        raise TypeError(f"task must be a string, not {type(task).__name__}.")
    if parent and len(parent.chain) >= MAX_DEPTH:
        raise RecursionError(f"Runs can nest {MAX_DEPTH} deep, and this one is deeper.")
    if parent and any(run.id == run_id for run in parent.chain):
        raise ValueError(f"run_id {run_id!r} is the id of a run that this one is inside.")
    shared = _shared_accounts(terms, parent, tenant, caps)
    tree = parent.tree if parent else Tree(ledger_of(terms, None))
    run = Live(terms, run_id, parent, tree, tenant=tenant, caps=shared, task=task and task[:_MAX_TASK])
    if not tree.ledger.durable and any((c.usd, c.tokens, c.model_calls) != (None,) * 3 for _, c in shared):
        text = "On the memory store a cap is neither shared between processes nor kept. Set store=."
        run.warn("store:memory", text)
        warnings.warn(text, stacklevel=4)
    if parent and terms.store and ledger_for(terms.store) is not tree.ledger:
        text = "This run's store= is not used: a run inside another uses the outermost run's store."
        run.warn("store:nested", text)
        warnings.warn(text, stacklevel=4)
    return run


def _shared_accounts(
    terms: Terms, parent: Live | None, tenant: str | None, caps: Iterable[Cap]
) -> tuple[tuple[str, Cap], ...]:
    shared = [("caps", cap) for cap in ([caps] if isinstance(caps, Cap) else caps)]
    if wrong := [cap for _, cap in shared if not isinstance(cap, Cap)]:
        raise TypeError(f"caps must hold Cap objects, not {type(wrong[0]).__name__}.")
    if tenant is None and terms.tenant_usd is not None:
        tenant = parent.tenant if parent else None
        if tenant is None:
            raise ValueError("This budget has tenant_usd, so each run needs tenant=.")
    if tenant is not None:
        cap = Cap(check_key("tenant", tenant), usd=terms.tenant_usd, period=terms.tenant_period)
        shared.insert(0, ("tenant_usd", cap))
    return tuple(shared)


def open_run(run: Live, decision: Decision | None = None) -> Steps[None]:
    """A store that fails stops the run and raises nothing. A finished run's id raises."""
    tree, parent = run.tree, run.parent
    limits = {field: str(as_figure(field, units)) for field, units in run.bounds.base.items()}
    start = RunStart(
        run.id, run.chain[-1].id, parent.id if parent else None, run.terms.name, run.task, run.tenant, limits
    )
    try:
        state: RunState = yield tree.store(tree.ledger.open_run, start)
    except StoreError as error:
        if not store_failed(run, error):
            watchdog.retry(tree.ledger, partial(tree.ledger.open_run, start))
            run.queued = True
        state = RunState()
    else:
        run.stored = True
    run.clock.set(0)
    if state.resumed:
        _restore(run, state)
        try:
            if (answered := (yield from escalation.take_answer(run, decision))) and answered.decision:
                yield from escalation.apply(run, answered, answered.decision)
        except (StoreError, ValueError) as error:
            broke(run, "the run's open question could not be read", error)
    watchdog.watch(run)
    run.emit("run_started", detail="resumed" * state.resumed)


def _restore(run: Live, state: RunState) -> None:
    run.spent = run.likely = state.used
    run.estimated = state.estimated
    run.regrant(state.grants)
    run.clock.set(max(0, state.seconds - state.grants.get("paused_ms", 0) / 1000))
    if run.detector and state.memory:
        run.detector.load(state.memory)
