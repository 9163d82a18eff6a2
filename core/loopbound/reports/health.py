"""Compare a window of runs with thresholds, and with the window before it."""

from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from loopbound.reports.statistics import MEASURES, Sample, by_name, column, cut_short, shown, spread
from loopbound.state.bounds import Figure
from loopbound.values.base import Report
from loopbound.values.text import counted

_DRIFTING = ("model_calls", "tokens", "usd")


class Thresholds(NamedTuple):
    """None switches a test off. The rates are shares of 1."""

    p99_usd: Decimal | None
    p99_calls: int | None
    bound_rate: Decimal | None
    drift: Decimal | None
    min_runs: int
    """Drift is judged only where both windows have this many runs."""


class Finding(Report):
    name: str
    test: str
    passed: bool | None
    """None where it could not be judged."""
    value: Figure | None = None
    threshold: Figure
    detail: str


def check(recent: Iterable[Sample], earlier: Iterable[Sample], most: Thresholds) -> list[Finding]:
    before = by_name(earlier)
    return [
        finding
        for name, runs in by_name(recent).items()
        for finding in (*_levels(name, runs, most), *_drift(name, runs, before.get(name, ()), most))
    ]


def _finding(name: str, test: str, value: Figure, threshold: Figure, detail: str) -> Finding:
    passed = value <= threshold
    return Finding(name=name, test=test, passed=passed, value=value, threshold=threshold, detail=detail)


def _percent(share: Decimal) -> str:
    return f"{float(share * 100):g}%"


def _levels(name: str, runs: Sequence[Sample], most: Thresholds) -> Iterator[Finding]:
    for test, measure, limit in (
        ("p99_usd", "usd", most.p99_usd),
        ("p99_calls", "model_calls", most.p99_calls),
    ):
        if limit is not None:
            p99 = spread(sorted(column(runs, measure))).p99
            detail = f"p99 {MEASURES[measure]}: {shown(measure, p99)} (at most {shown(measure, limit)})"
            yield _finding(name, test, p99, limit, detail)
    if most.bound_rate is not None:
        hit = len(cut_short(runs))
        rate = Decimal(hit) / len(runs)
        detail = f"hit a bound: {hit:,} of {counted(len(runs), 'run')}, {rate:.1%}"
        detail += f" (at most {_percent(most.bound_rate)})"
        yield _finding(name, "bound_rate", rate, most.bound_rate, detail)


def _drift(
    name: str, runs: Sequence[Sample], before: Sequence[Sample], most: Thresholds
) -> Iterator[Finding]:
    if most.drift is None:
        return
    if min(len(runs), len(before)) < max(most.min_runs, 1):
        detail = f"drift: needs {most.min_runs:,} runs in each window, has {len(before):,} and {len(runs):,}"
        yield Finding(name=name, test="drift", passed=None, threshold=most.drift, detail=detail)
        return
    for measure in _DRIFTING:
        old, new = (Decimal(sum(column(each, measure))) / len(each) for each in (before, runs))
        low, high = sorted((old, new))
        test = f"drift_{measure}"
        detail = f"mean {MEASURES[measure]}: from {shown(measure, old)} to {shown(measure, new)}"
        if high and not low:
            yield Finding(name=name, test=test, passed=False, threshold=most.drift, detail=detail)
            continue
        gap = high / low - 1 if low else Decimal(0)
        yield _finding(
            name, test, gap, most.drift, f"{detail}, {gap:.0%} apart (at most {_percent(most.drift)})"
        )
