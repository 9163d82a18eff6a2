"""Read a run's state out as usage, what remains, and an outcome."""

from typing import Any

from loopbound.rules.bounds import as_figure
from loopbound.runtime import events
from loopbound.runtime.breach import share
from loopbound.runtime.live import UNSET, Latch, Live
from loopbound.values.amounts import ZERO, Amounts
from loopbound.values.outcome import Outcome, Remaining, Status, Usage
from loopbound.values.text import plain

NEARLY = 0.8


def held(run: Live) -> Amounts:
    total = ZERO
    with run.tree.lock:
        for call in run.tree.calls:
            if run in call.run.chain:
                total = total.plus(call.amounts)
    return total


def usage(run: Live, *, final: bool = False) -> Usage:
    """Calls in flight count. In a `final` figure their holds do too, as estimates."""
    with run.tree.lock:
        spent, open_ = run.spent, held(run)
    if not final:
        open_ = Amounts(open_.model_calls, open_.tool_calls)
    return Usage._of(spent.plus(open_), run.clock.elapsed(), run.estimated or bool(open_.tokens))


def remaining(run: Live) -> Remaining:
    left: dict[str, int] = {}
    for each in run.chain:
        open_ = held(each)
        used = each.spent.plus(Amounts(open_.model_calls, open_.tool_calls))._asdict()
        used["seconds"] = round(each.clock.elapsed() * 1000)
        for field in used.keys() & each.bounds.limit.keys():
            room = max(0, each.bounds.limit[field] - used[field])
            left[field] = min(room, left.get(field, room))
    return Remaining.model_validate({field: as_figure(field, units) for field, units in left.items()})


def work_so_far(run: Live) -> Any:
    with run.tree.lock:
        return list(run.journal) if run.partial is UNSET else run.partial


def outcome(run: Live, status: Status, latch: Latch | None = None, **fields: Any) -> Outcome:
    if status is not Status.COMPLETE and not (latch and status is Status.FAILED):
        fields.setdefault("partial", work_so_far(run))
    if latch:
        fields |= {"stop": latch.stop, "request": latch.request}
        fields.setdefault("answer", latch.run.answer)
    with run.tree.lock:
        return Outcome(
            status=status,
            run_id=run.id,
            name=run.terms.name,
            usage=usage(run, final=True),
            usage_by={label: Usage._of(amounts) for label, amounts in run.spent_by.items()},
            tools=dict(run.tools),
            hard=run.hard,
            warnings=tuple(run.warnings.values()),
            **fields,
        )


def announce(run: Live) -> None:
    """Tell the log and the listeners about the run's stop, once."""
    if (latch := run.latched) and run.first("stopped"):
        stop = latch.stop
        record = {
            "run_id": run.id,
            "budget": run.terms.name,
            "tenant": run.tenant,
            "status": latch.status.value,
        }
        record |= stop.model_dump(mode="json", exclude={"detail"})
        events.log.warning("Run %s: %s", plain(run.id), plain(stop.detail), extra=record)
        run.emit("stopped", subject=stop.bound, detail=stop.detail, stop=stop)


def note_if_nearly_used(run: Live, bound: str, field: str, used: int, limit: int, key: str = "") -> None:
    if used and used >= limit * NEARLY and run.first(f"nearly:{field}@{key}"):
        whose = f' of "{key}"' if key else ""
        run.emit("nearly_used", subject=bound, detail=f"Used {share(field, used, limit)}{whose}.")
