"""End a run: decide its status, verify, undo, and record it."""

from typing import Any

from loopbound.calls.actions import stop_or_warn
from loopbound.calls.call import drain
from loopbound.features.verify import verify
from loopbound.lifecycle.deadline import ask_for_time
from loopbound.lifecycle.record import write_end
from loopbound.state import events, report
from loopbound.state.breach import out_of_time
from loopbound.state.effects import Routine, StoreCall
from loopbound.state.interrupt import UserCall
from loopbound.state.refusal import Halt, causes, is_refusal, soften_halts
from loopbound.state.run import RunState, Stopped
from loopbound.values.outcome import BudgetExceeded, Outcome, Status, Stop
from loopbound.values.text import described

CANCELLED = Stop(bound="killed", detail="The run was cancelled.")


def close_run(
    run: RunState,
    error: BaseException | None = None,
    *,
    paused: bool = False,
    given_up: Stop | None = None,
    cut_short: Stop | None = None,
) -> Routine[BaseException | None]:
    """Set `run.outcome`. Returns the error that must go on to the caller: None if it is only the stop.

    `given_up` says why nobody waits for the result. The run is cancelled, but work that outlives it goes on.
    `cut_short` is a limit that stopped nothing, but keeps the run from being complete.
    """
    if run.outcome:
        return error
    verified = False
    try:
        _stop_if_due(run, error)
        if _may_ask_for_time(run, error):
            yield from ask_for_time(run)
        has_no_result = error or paused or given_up or (cut_short and run.work.value is None)
        if run.budget.verifier and not (has_no_result or run.stopped() or run.work.inner):
            verified = yield from _verify(run, run.work.value)
        if stopped := run.stopped():
            yield from drain(run, tools=True)
            if stopped.status is Status.FAILED:
                yield from _undo(run)
    except GeneratorExit:
        raise
    except BaseException as late:  # from the verifier, or a cancellation
        error = late
        _stop_if_due(run, error)
    error = (yield from _close_what_it_opened(run)) or error
    for plugin in run.plugins:
        if plugin.run is run:
            plugin.on_end()
    stopped = run.stopped()
    is_stop = bool(stopped and error and _is_stop(run, error))
    if run.stopping.has_last_call and isinstance(error, Exception) and not is_refusal(error):
        # The wrap-up was rejected, or the code could not use a reply without tools. Either is our doing.
        events.warn(run, "wrap_up:failed", f"The wrap-up ended in {described(error)}.")
        is_stop = True
    if given_up and not stopped:
        outcome = report.outcome(run, Status.CANCELLED, stop=given_up)
    elif cut_short and not (stopped or error or paused or run.work.inner):
        outcome = report.outcome(run, Status.INCOMPLETE, stop=cut_short)
    else:
        outcome = _outcome(run, stopped, error, paused, verified)
    yield from record_end(run, outcome)
    return None if is_stop else error


def _close_what_it_opened(run: RunState) -> Routine[BaseException | None]:
    """Returns a cancellation that came meanwhile."""
    late = None
    for close in run.work.take_closers():
        try:
            yield StoreCall(True, close, ())
        except GeneratorExit:
            raise
        except BaseException as error:
            _stop_if_due(run, late := error)
    return late


def _is_stop(run: RunState, error: BaseException) -> bool:
    halts = [each for each in causes(error) if isinstance(each, Halt)]
    if any(halt._stopped.run in run.chain[1:] and not halt._stopped.run.outcome for halt in halts):
        return False  # it is on its way to a run above
    return is_refusal(error) and (isinstance(error, Exception | Halt | BaseExceptionGroup))


def _may_ask_for_time(run: RunState, error: BaseException | None) -> bool:
    """Under `escalate`, work that ends after the deadline is complete only if a person grants the time."""
    return run.bounds.action("seconds") == "escalate" and not (error or run.stopped())


def _stop_if_due(run: RunState, error: BaseException | None) -> None:
    if run.stopping.due:
        run.stop(run.stopping.due, Status.INCOMPLETE)
    if error and not isinstance(error, Exception | Halt | BaseExceptionGroup):
        if not run.is_aborted():
            run.abort(CANCELLED, Status.CANCELLED)
    elif isinstance(error, BudgetExceeded) and error.outcome.stop and not run.stopped():
        inner = error.outcome  # a run inside this one stopped, and nothing handled it
        assert inner.stop
        run.work.answer = inner.answer
        run.stop(inner.stop, inner.status, inner.request)
    elif error and is_refusal(error) and not run.stopped():
        above = next((each for each in run.chain if each.stopping.due), None)
        if above and above.stopping.due:  # refused, to keep the last call for a run above
            run.stop(above.stopping.due, Status.INCOMPLETE)
    if run.seconds_left() <= 0 and not _may_ask_for_time(run, error):
        run.abort(
            out_of_time(run).stop, Status.INCOMPLETE if run.bounds.action("seconds") != "fail" else None
        )


def _verify(run: RunState, value: Any) -> Routine[bool]:
    stop = yield from verify(run, value, "the result")
    if stop and stop_or_warn(run, stop):
        run.work.set_partial(value)
    return not stop


def _undo(run: RunState) -> Routine[None]:
    for number, step in reversed(list(enumerate(run.work.take_undo(), 1))):
        try:
            yield UserCall("An undo step", step, (), None)
        except Exception as error:
            name = getattr(step, "__name__", type(step).__name__)
            events.warn(run, f"undo:{number}", f"Undo step {number} ({name}) failed: {described(error)}")


def _outcome(
    run: RunState, stopped: Stopped | None, error: BaseException | None, paused: bool, verified: bool
) -> Outcome:
    run.work.inherit_partial()
    if stopped:
        if run.work.value is not None:
            run.work.record({"returned": run.work.value})
        return report.stopped_outcome(run, stopped)
    if error:
        return report.outcome(run, Status.FAILED)
    if paused:
        return report.outcome(run, Status.PAUSED)
    if inner := run.work.inner:
        return report.outcome(run, inner.status, stop=inner.stop, answer=inner.answer, request=inner.request)
    return report.outcome(run, Status.COMPLETE, value=run.work.value, verified=verified)


def record_end(run: RunState, outcome: Outcome) -> Routine[None]:
    events.announce_stop(run)
    if run.parent:
        run.parent.work.add_undo(run.work.take_undo())
    try:
        yield from write_end(run, outcome)
    finally:
        soften_halts(run)
        events.emit(run, "run_ended", stop=outcome.stop, outcome=run.outcome)
    if run.listeners:
        yield events.Flush()
