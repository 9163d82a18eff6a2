"""What a set of runs used: percentiles for each name, and how many runs a bound cut short."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from operator import attrgetter
from typing import Any, Protocol, TypeVar

from loopbound.state.bounds import Figure
from loopbound.values.amounts import dollars
from loopbound.values.base import Report

MEASURES = {"model_calls": "model calls", "tokens": "tokens", "seconds": "seconds", "usd": "cost"}
"""The bounds that are measured, and what people call them."""
FEW_RUNS = 20
NO_LIMIT = frozenset({None, "killed", "approval", "store", "fault"})
"""Stops that say nothing about whether a limit is too tight."""
_ENDED = frozenset({"complete", "incomplete", "failed"})


class Sample(Protocol):
    """One run's numbers. It also has an attribute for each of MEASURES."""

    @property
    def name(self) -> str: ...
    @property
    def status(self) -> str: ...
    @property
    def bound(self) -> str | None: ...


S = TypeVar("S", bound=Sample)


class Spread(Report):
    """Nearest-rank percentiles, so each is what some run really used."""

    median: Figure
    p95: Figure
    p99: Figure
    max: Figure


def by_name(runs: Iterable[S]) -> dict[str, list[S]]:
    """The runs that ended by themselves or on a bound. The others' numbers are not yet, or never, final."""
    groups = defaultdict(list)
    for run in runs:
        if run.status in _ENDED or run.bound not in NO_LIMIT:
            groups[run.name].append(run)
    return dict(sorted(groups.items()))


def column(runs: Iterable[Sample], measure: str) -> list[Any]:
    return list(map(attrgetter(measure), runs))


def cut_short(runs: Iterable[S]) -> list[S]:
    return [run for run in runs if run.bound not in NO_LIMIT]


def spread(ordered: Sequence[Figure]) -> Spread:
    ranks: Mapping[str, int] = {"median": 50, "p95": 95, "p99": 99, "max": 100}
    return Spread(**{name: ordered[-(-len(ordered) * rank // 100) - 1] for name, rank in ranks.items()})


def shown(measure: str, value: Figure) -> str:
    if measure == "usd":
        return dollars(Decimal(value))
    if measure == "seconds":
        return f"{round(float(value), 2):g} s" if value < 100 else f"{value:,.0f} s"
    return f"{value:,.0f}" if value == int(value) else f"{value:,.1f}"
