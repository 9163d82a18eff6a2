"""Take the action that a budget names for a bound."""

from loopbound.runtime import report
from loopbound.runtime.breach import Breach, fault
from loopbound.runtime.effects import Steps
from loopbound.runtime.escalation import escalate
from loopbound.runtime.live import Live
from loopbound.stores.ledger import StoreError
from loopbound.values.outcome import Stop


def shadow(run: Live, stop: Stop) -> None:
    run.warn(f"{stop.bound}:shadow", f"on_limit is warn, so the run went on past {stop.bound}. {stop.detail}")


def stop_or_warn(run: Live, stop: Stop) -> bool:
    """For a bound that can neither wrap up nor ask. Returns whether the run stopped."""
    if run.bounds.action(stop.bound) == "warn":
        shadow(run, stop)
        return False
    run.latch(stop)
    report.announce(run)
    return True


def _store_stop(error: StoreError) -> Stop:
    return Stop(bound="store", detail=f"Stopped because the store failed: {error}")


def store_failed(run: Live, error: StoreError) -> bool:
    """The outermost run owns the store. Returns whether it stopped."""
    return stop_or_warn(run.chain[-1], _store_stop(error))


def broke(run: Live, what: str, error: Exception) -> None:
    """Fail closed: a fault in loopbound, or in a function that it needs, stops the run."""
    if isinstance(error, StoreError):
        run.chain[-1].latch(_store_stop(error))
    else:
        run.latch(fault(what, error))


def resolve(
    breach: Breach, since: int, *, tool: tuple[str, object] | None = None, verifying: bool = False
) -> Steps[None]:
    """Afterwards the run is stopped, is due to wrap up, or may try again."""
    run, stop = breach.run, breach.stop
    match run.bounds.action(stop.bound):
        case "escalate" if not run.latched:
            yield from escalate(breach, since, tool, verifying)
        case "wrap_up":
            with run.tree.lock:
                run.closing = run.closing or stop
        case _:
            stop_or_warn(run, stop)
    report.announce(run)
