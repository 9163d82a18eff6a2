"""End a run: decide its status, verify, undo, and record it."""

from functools import partial
from typing import Any

from loopbound.runtime import events, report
from loopbound.runtime.actions import shadow, stop_or_warn
from loopbound.runtime.breach import out_of_time, used_up
from loopbound.runtime.call import drain
from loopbound.runtime.deadline import ask_for_time, watchdog
from loopbound.runtime.effects import Steps
from loopbound.runtime.interrupt import UserCall
from loopbound.runtime.live import UNSET, Latch, Live
from loopbound.runtime.refusal import Halt, causes, is_refusal
from loopbound.runtime.verify import verify
from loopbound.stores.ledger import RunEnd, RunState, StoreError
from loopbound.values.outcome import BudgetExceeded, Outcome, Status, Stop

CANCELLED = Stop(bound="killed", detail="The run was cancelled.")
_SHOWN = 300


def close_run(
    run: Live, value: Any = None, error: BaseException | None = None, *, paused: bool = False
) -> Steps[BaseException | None]:
    """Set `run.outcome`. Returns the error that must go on to the caller, which a stop's own does not."""
    if run.outcome:
        return error
    verified = False
    try:
        _latch_what_is_due(run, error)
        if _may_ask_for_time(run, error):
            yield from ask_for_time(run)
        if run.terms.verifier and not (error or paused or run.stopped() or run.inherited):
            verified = yield from _verify(run, value)
        if latch := run.stopped():
            yield from drain(run, tools=True)
            if latch.status is Status.FAILED:
                yield from _undo(run)
    except GeneratorExit:
        raise
    except BaseException as late:  # from the verifier, or a cancellation
        error = late
        _latch_what_is_due(run, error)
    latch = run.stopped()
    is_stop = bool(latch and error and _is_stop(run, error))
    if run.wrapped_up and isinstance(error, Exception) and not is_refusal(error):
        # The wrap-up was rejected, or the code could not use a reply without tools. Either is our doing.
        run.warn("wrap_up:failed", f"The wrap-up ended in {type(error).__name__}: {str(error)[:_SHOWN]}")
        is_stop = True
    yield from _record(run, _outcome(run, latch, value, error, paused, verified))
    return None if is_stop else error


def _is_stop(run: Live, error: BaseException) -> bool:
    halts = [each for each in causes(error) if isinstance(each, Halt)]
    if any(halt._latch.run in run.chain[1:] for halt in halts):
        return False  # it is on its way to a run above
    return is_refusal(error) and (isinstance(error, Exception | Halt | BaseExceptionGroup))


def _may_ask_for_time(run: Live, error: BaseException | None) -> bool:
    """Work that ends late stands or falls by the person's answer, which may still be to come."""
    return run.bounds.action("seconds") == "escalate" and not (error or run.stopped())


def _latch_what_is_due(run: Live, error: BaseException | None) -> None:
    if run.closing:
        run.latch(run.closing, Status.INCOMPLETE)
    if error and not isinstance(error, Exception | Halt | BaseExceptionGroup):
        if not run.is_aborted():
            run.abort(CANCELLED, Status.CANCELLED)
    elif isinstance(error, BudgetExceeded) and error.outcome.stop and not run.stopped():
        inner = error.outcome  # a run inside this one stopped, and nothing handled it
        assert inner.stop
        run.answer = inner.answer
        run.latch(inner.stop, inner.status, inner.request)
    elif error and is_refusal(error) and not run.stopped():
        above = next((each for each in run.chain if each.closing), None)
        if above and above.closing:  # refused, to keep the last call for a run above
            run.latch(above.closing, Status.INCOMPLETE)
    if run.seconds_left() <= 0 and not _may_ask_for_time(run, error):
        run.abort(
            out_of_time(run).stop, Status.INCOMPLETE if run.bounds.action("seconds") != "fail" else None
        )
    _note_shadows(run)


def _note_shadows(run: Live) -> None:
    """The last call can pass a shadow bound, and no later call is there to find that."""
    if run.terms.on_limit != "stop":
        used = {**run.spent._asdict(), "seconds": round(run.clock.elapsed() * 1000)}
        for field in used.keys() & run.bounds.limit.keys():
            if run.bounds.action(field) == "warn" and used[field] > run.bounds.limit[field]:
                shadow(run, used_up(run, field, used[field]).stop)


def _verify(run: Live, value: Any) -> Steps[bool]:
    stop = yield from verify(run, value, "the result")
    if stop and stop_or_warn(run, stop):
        run.partial = value
    return not stop


def _undo(run: Live) -> Steps[None]:
    while run.undo:
        step, number = run.undo.pop(), len(run.undo) + 1
        try:
            yield UserCall("An undo step", step, (), None)
        except Exception as error:
            name = getattr(step, "__name__", type(step).__name__)
            run.warn(f"undo:{number}", f"Undo step {number} ({name}) failed: {type(error).__name__}: {error}")


def _outcome(
    run: Live, latch: Latch | None, value: Any, error: BaseException | None, paused: bool, verified: bool
) -> Outcome:
    if run.partial is UNSET and run.inherited and run.inherited.partial is not None:
        run.partial = run.inherited.partial
    if latch:
        if value is not None:
            run.journal.append({"returned": value})
        return report.outcome(run, latch.status, latch)
    if error:
        return report.outcome(run, Status.FAILED)
    if paused:
        return report.outcome(run, Status.PAUSED)
    if inner := run.inherited:
        return report.outcome(run, inner.status, stop=inner.stop, answer=inner.answer, request=inner.request)
    return report.outcome(run, Status.COMPLETE, value=value, verified=verified)


def _record(run: Live, outcome: Outcome) -> Steps[None]:
    tree, ledger = run.tree, run.tree.ledger
    run.outcome = outcome
    report.announce(run)
    with tree.lock:
        memory = run.detector.dump() if run.detector and outcome.status is Status.PAUSED else None
        if run.parent:
            run.parent.undo += run.undo
    end = RunEnd(run.id, outcome.status.value, outcome.stop, outcome.usage.seconds, outcome.hard, memory)
    try:
        if run.stored and not (outcome.stop and outcome.stop.bound == "store"):
            state: RunState = yield tree.store(ledger.close_run, end)
            run.outcome = _with_other_processes(outcome, state) if ledger.durable else outcome
        elif run.stored or run.queued:
            watchdog.retry(ledger, partial(ledger.close_run, end))
    except StoreError as error:
        watchdog.retry(ledger, partial(ledger.close_run, end))
        run.warn("store:close", f"The end of the run is not recorded yet, because the store failed: {error}")
        run.outcome = outcome.model_copy(update={"warnings": tuple(run.warnings.values())})
    finally:
        watchdog.unwatch(run)
        run.emit("run_ended", stop=outcome.stop, outcome=run.outcome)
    if run.listeners:
        yield events.Flush()


def _with_other_processes(outcome: Outcome, state: RunState) -> Outcome:
    """Another process may have spent from the same run id."""
    usage = outcome.usage
    if state.used.model_calls + state.used.tool_calls <= usage.model_calls + usage.tool_calls:
        return outcome
    return outcome.model_copy(update={"usage": usage._of(state.used, usage.seconds, state.estimated)})
