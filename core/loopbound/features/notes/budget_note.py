"""What `tell_model` says, and when."""

from typing import NamedTuple

from loopbound.state import report
from loopbound.state.breach import quantity
from loopbound.state.run import RunState

_POINTS = {0.9: "Nearly all", 0.75: "Three quarters", 0.5: "Half"}
_WORTH_SAYING = 0.25
_TOLD = ("model_calls", "tool_calls", "tokens", "input_tokens", "output_tokens", "usd", "seconds")


class Note(NamedTuple):
    topic: str
    text: str


class _Use(NamedTuple):
    share: float
    field: str
    left: int
    run: RunState


def note_for(run: RunState) -> Note | None:
    """The note for the last point that the tightest bound has passed, in this run or one above it."""
    uses = sorted((use for each in run.chain for use in _uses(each)), key=lambda use: -use.share)
    point = next((point for point in _POINTS if uses and uses[0].share >= point), None)
    if point is None:
        return None
    left: dict[str, int] = {}
    for use in uses:
        if use.share >= _WORTH_SAYING:
            left[use.field] = min(use.left, left.get(use.field, use.left))
    share, field, _, owner = uses[0]
    amounts = ", ".join(quantity(name, n - n % 100 if name == "seconds" else n) for name, n in left.items())
    text = f"Budget note: {_POINTS[point]} of the budget for this task is used. Left: {amounts}."
    if field != "model_calls" and (calls := owner.tally.spent.model_calls):
        text += (
            f" Model calls that this allows at the rate so far: {max(int(calls * (1 - share) / share), 1)}."
        )
    text += " Plan the rest to fit, and give your final answer before it runs out."
    return Note(f"{owner.id}:{point}:{owner.bounds.limit[field] - owner.bounds.base[field]}", text)


def _uses(run: RunState) -> list[_Use]:
    used = report.used(run, in_flight=False)
    return [
        _Use(used[field] / limit, field, max(limit - used[field], 0), run)
        for field in _TOLD
        if (limit := run.bounds.limit.get(field)) and run.bounds.action(field) != "warn"
    ]
