"""Take the action that a budget names for a bound."""

from loopbound.state import events
from loopbound.state.breach import Breach, fault, killed
from loopbound.state.run import RunState
from loopbound.stores.ledger import Kill, StoreError
from loopbound.values.outcome import Stop


def warn_instead(run: RunState, stop: Stop) -> None:
    events.warn(
        run, f"{stop.bound}:shadow", f"on_limit is warn, so the run went on past {stop.bound}. {stop.detail}"
    )


def stop_or_warn(run: RunState, stop: Stop) -> bool:
    """For a bound that can neither wrap up nor ask. Returns whether the run stopped."""
    if run.bounds.action(stop.bound) == "warn":
        warn_instead(run, stop)
        return False
    run.stop(stop)
    events.announce_stop(run)
    return True


def raise_or_warn(breach: Breach) -> None:
    """For a plug-in that finds a bound in a call's way."""
    if breach.run.bounds.action(breach.stop.bound) != "warn":
        raise breach
    warn_instead(breach.run, breach.stop)


def _store_stop(error: StoreError) -> Stop:
    return Stop(bound="store", detail=f"Stopped because the store failed: {error}")


def store_failed(run: RunState, error: StoreError) -> bool:
    """Returns whether the run stopped."""
    return stop_or_warn(_owner_of_store(run), _store_stop(error))


def _owner_of_store(run: RunState) -> RunState:
    """The outermost run in a store owns it. Under several, calls go on only if every owner allows that."""
    owners = [each.stored_chain[-1] for each in run.chain if each.store.durable] or [run.chain[-1]]
    return next((each for each in owners if each.bounds.action("store") != "warn"), owners[0])


def fail_closed(run: RunState, what: str, error: Exception) -> None:
    """A fault in loopbound, or in a function that it needs, stops the run."""
    if isinstance(error, StoreError):
        _owner_of_store(run).stop(_store_stop(error))
    else:
        run.stop(fault(what, error))


def apply_kill(run: RunState, kill: Kill) -> None:
    if run.id == kill.run_id or any(cap.key == kill.key for _, cap in run.caps):
        run.abort(killed(kill))
