"""Read a run's state out as usage, what remains, and an outcome."""

from collections.abc import Mapping
from typing import Any

from loopbound.state.bounds import as_figure
from loopbound.state.run import RunState, Stopped
from loopbound.values.amounts import ZERO, Amounts
from loopbound.values.outcome import Outcome, Remaining, Status, Usage


def usage(run: RunState, *, final: bool = False) -> Usage:
    """Calls in flight count. In a `final` figure their holds do too, as estimates."""
    with run.tree.lock:
        spent, held = run.tally.spent, run.tally.held()
    if not final:
        held = Amounts(held.model_calls, held.tool_calls)
    return Usage._of(spent.plus(held), run.clock.elapsed(), bool(run.tally.estimates or held.tokens))


def used(run: RunState, *, in_flight: bool = True) -> dict[str, int]:
    """How much of each of its own numeric bounds a run has used. Calls `in_flight` count as made."""
    held = run.tally.held() if in_flight else ZERO
    used = run.tally.spent.plus(Amounts(held.model_calls, held.tool_calls))._asdict()
    used["seconds"] = round(run.clock.elapsed() * 1000)
    return {field: units for field, units in used.items() if field in run.bounds.limit}


def remaining(run: RunState, shared: Mapping[str, int] | None = None) -> Remaining:
    """What the budgets of a run and those above it allow, and at most `shared` of each field."""
    left = dict(shared or {})
    for each in run.chain:
        for field, taken in used(each).items():
            room = max(0, each.bounds.limit[field] - taken)
            left[field] = min(room, left.get(field, room))
    return Remaining.model_validate({field: as_figure(field, units) for field, units in left.items()})


def accounting(run: RunState) -> dict[str, Any]:
    """The fields of an outcome that come from the run's tally. Call it under the tree's lock."""
    tally = run.tally
    return {
        "usage": usage(run, final=True),
        "usage_by": {label: Usage._of(amounts) for label, amounts in tally.by_label.items()},
        "tools": dict(tally.tools),
        "hard": tally.hard,
        "warnings": tuple(tally.warnings.values()),
    }


def outcome(run: RunState, status: Status, **fields: Any) -> Outcome:
    if status is not Status.COMPLETE:
        fields.setdefault("partial", run.work.so_far())
    explainer = run.work.explainer
    with run.tree.lock:
        return Outcome(
            status=status,
            run_id=run.id,
            name=run.budget.name,
            diagnosis=explainer.diagnosis(is_complete=status is Status.COMPLETE) if explainer else None,
            **accounting(run),
            **fields,
        )


def stopped_outcome(run: RunState, stopped: Stopped) -> Outcome:
    """A run that fails on a bound hands back no work."""
    partial = None if stopped.status is Status.FAILED else run.work.so_far()
    answer = stopped.run.work.answer
    return outcome(
        run, stopped.status, stop=stopped.stop, request=stopped.request, answer=answer, partial=partial
    )
