"""The figures of a report: distributions, spend over time and by tenant, and the backlog of stops."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from itertools import pairwise
from operator import attrgetter
from typing import Protocol, TypeVar

from loopbound.reports.statistics import MEASURES, Sample, Spread, by_name, column, cut_short, spread
from loopbound.state.bounds import Figure
from loopbound.values.base import Report

K = TypeVar("K")
BINS = 30
_MOST_PERIODS = 48
_PERIODS = (1, 5, 15, 60, 300, 900, 3600, 3 * 3600, 6 * 3600, 86_400, 7 * 86_400)
_FAR = 4
"""A limit this many times the largest run is left off the axis, where it would squash the bars."""


class Recorded(Sample, Protocol):
    @property
    def run_id(self) -> str: ...
    @property
    def tenant(self) -> str | None: ...
    @property
    def task(self) -> str | None: ...
    @property
    def started(self) -> float: ...
    @property
    def usd(self) -> Decimal: ...
    @property
    def limits(self) -> Mapping[str, Decimal]: ...


class Spend(Report):
    runs: int
    usd: Decimal
    cut_short: int
    cut_short_usd: Decimal


class Distribution(Report):
    spread: Spread
    limit: Decimal | None
    """That of the latest run."""
    limit_varies: bool
    end: Figure
    """Of the axis: the largest run, or the limit if that is a little beyond it."""
    width: float
    """Bin `i` counts the runs from `i * width` up to, and without, the next."""
    runs: list[int]
    cut_short: list[int]


class Kind(Report):
    name: str
    spend: Spend
    measures: dict[str, Distribution]


class Period(Report):
    start: datetime
    spend: Spend


class Tenant(Report):
    tenant: str | None
    spend: Spend


class Stops(Report):
    bound: str
    name: str
    task: str | None
    runs: int
    usd: Decimal
    latest_run_id: str
    where: str = ""
    """The place that made most of the latest run's model calls."""


class Overview(Report):
    """Each list but `periods` has its largest entries first."""

    first: datetime
    last: datetime
    spend: Spend
    period_seconds: int
    periods: list[Period]
    names: list[Kind]
    tenants: list[Tenant]
    backlog: list[Stops]
    left_out: dict[str, int]
    """How many more entries each of those three lists would have."""


def overview(found: Iterable[Recorded], top: int, where: Callable[[str], str]) -> Overview:
    """`where` names the busiest place of a run, by its id."""
    runs = sorted(found, key=attrgetter("started"))
    if not runs:
        raise ValueError("There are no runs to report on.")
    names = _largest(by_name(runs), _usd)
    tenants = _largest(_grouped(runs, attrgetter("tenant")), _usd)
    stopped = (run for run in runs if run.bound and run.status != "cancelled")
    stops = _largest(_grouped(stopped, attrgetter("bound", "name", "task")), lambda g: (len(g), _usd(g)))
    seconds, periods = _periods(runs)
    lists = {"names": len(names), "tenants": len(tenants), "backlog": len(stops)}
    return Overview(
        first=datetime.fromtimestamp(runs[0].started, UTC),
        last=datetime.fromtimestamp(runs[-1].started, UTC),
        spend=_spend(runs),
        period_seconds=seconds,
        periods=periods,
        names=[_kind(name, group) for name, group in names[:top]],
        tenants=[Tenant(tenant=tenant, spend=_spend(group)) for tenant, group in tenants[:top]],
        backlog=[
            Stops(
                bound=bound,
                name=name,
                task=task,
                runs=len(g),
                usd=_usd(g),
                latest_run_id=g[-1].run_id,
                where=where(g[-1].run_id),
            )
            for (bound, name, task), g in stops[:top]
        ],
        left_out={key: max(0, size - top) for key, size in lists.items()},
    )


def _grouped(runs: Iterable[Recorded], key: Callable[[Recorded], K]) -> dict[K, list[Recorded]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return groups


def _largest(
    groups: Mapping[K, list[Recorded]], size: Callable[[list[Recorded]], Decimal | tuple[int, Decimal]]
) -> list[tuple[K, list[Recorded]]]:
    return sorted(groups.items(), key=lambda item: size(item[1]), reverse=True)


def _usd(runs: Sequence[Recorded]) -> Decimal:
    return sum(column(runs, "usd"), Decimal(0))


def _spend(runs: Sequence[Recorded]) -> Spend:
    cut = cut_short(runs)
    return Spend(runs=len(runs), usd=_usd(runs), cut_short=len(cut), cut_short_usd=_usd(cut))


def _periods(runs: Sequence[Recorded]) -> tuple[int, list[Period]]:
    times = column(runs, "started")
    least = (times[-1] - times[0]) / _MOST_PERIODS
    seconds = next((each for each in _PERIODS if each >= least), math.ceil(least / 86_400) * 86_400)
    edges = range(int(times[0] // seconds) * seconds, int(times[-1]) + seconds + 1, seconds)
    return seconds, [
        Period(
            start=datetime.fromtimestamp(start, UTC),
            spend=_spend(runs[bisect_left(times, start) : bisect_left(times, end)]),
        )
        for start, end in pairwise(edges)
    ]


def _kind(name: str, runs: Sequence[Recorded]) -> Kind:
    cut = cut_short(runs)
    budgets = {id(limits): limits for limits in column(runs, "limits")}.values()
    measures = {}
    for measure in MEASURES:
        values, limit = sorted(column(runs, measure)), runs[-1].limits.get(measure)
        last = limit if limit is not None and values[-1] < limit <= _FAR * values[-1] else values[-1]
        end = float(last)
        is_whole = isinstance(values[-1], int)
        width = math.ceil((end + 1) / BINS) if is_whole else (end or 1) / (BINS - 0.5)
        edges = [width * index for index in range(int(end / width) + 2)]
        measures[measure] = Distribution(
            spread=spread(values),
            limit=limit,
            limit_varies=any(limits.get(measure) != limit for limits in budgets),
            end=last,
            width=width,
            runs=_counts(values, edges),
            cut_short=_counts(sorted(column(cut, measure)), edges),
        )
    return Kind(name=name, spend=_spend(runs), measures=measures)


def _counts(ordered: Sequence[Figure], edges: Sequence[float]) -> list[int]:
    return [high - low for low, high in pairwise(bisect_left(ordered, edge, key=float) for edge in edges)]
