"""Propose limits from what runs have used."""

import math
from collections.abc import Iterable, Mapping, Sequence
from decimal import ROUND_CEILING, Context, Decimal
from typing import NamedTuple

from loopbound.api.files import dotted
from loopbound.reports.statistics import (
    FEW_RUNS,
    MEASURES,
    Sample,
    Spread,
    by_name,
    column,
    cut_short,
    spread,
)
from loopbound.values.base import Report
from loopbound.values.outcome import Outcome
from loopbound.values.text import counted

FACTOR = 3.0
_SMALL = 2000
"""The least limit on tokens. A short prompt is held by its bytes, which a lower one might refuse."""
_EXACT = Context(prec=60)
_THREE_DIGITS_UP = Context(prec=3, rounding=ROUND_CEILING)


class Proposal(Report):
    """What the runs of one name used, and the limits that follow."""

    runs: int
    """How many runs it is based on."""
    cut_short: int
    """How many of them a limit stopped. They would have used more."""
    used: dict[str, Spread]
    """How each measure was spread over them."""
    limits: dict[str, int | Decimal]
    """Arguments for `Budget`. What no run used is left out."""
    would_stop: dict[str, int]
    """How many of those runs each limit would have stopped."""
    warnings: tuple[str, ...]
    """Reasons to doubt the limits."""


class Suggestion(Report):
    """A proposal for each name. Runs without one are under ""."""

    names: dict[str, Proposal]
    """The proposals, by the name of the runs' budget."""

    def toml(self) -> str:
        """The proposals as a budget file."""
        named = {name: proposal for name, proposal in self.names.items() if name}
        if "" in self.names:
            top = self.names[""].limits
            lines = ["# For runs without a name.", *_comments(self.names[""]), *_settings(top, {})]
        else:
            top = {
                measure: max(limits)
                for measure in MEASURES
                if (limits := [each.limits[measure] for each in named.values() if measure in each.limits])
            }
            lines = ["# The loosest of the budgets below.", *_settings(top, {})]
        for name, proposal in named.items():
            lines += ["", f"[{dotted('budgets', name)}]", *_comments(proposal)]
            lines += _settings(proposal.limits, top)
        return "\n".join(lines) + "\n"


class _Numbers(NamedTuple):
    name: str
    status: str
    bound: str | None
    model_calls: int
    tokens: int
    seconds: float
    usd: Decimal


def suggest(outcomes: Iterable[Outcome], *, factor: float = FACTOR) -> Suggestion:
    """Propose a budget for each name: `factor` times the 95th percentile, and never below the 99th.

    Args:
        outcomes: Runs that stand for the work to come.
        factor: The margin over the 95th percentile.
    """
    return suggest_from(map(_numbers, outcomes), factor)


def suggest_from(runs: Iterable[Sample], factor: float = FACTOR) -> Suggestion:
    if not 1 <= factor <= 1000:
        raise ValueError(f"factor must be from 1 to 1000, not {factor!r}.")
    if not (groups := by_name(runs)):
        raise ValueError("There are no finished runs to suggest limits from.")
    return Suggestion(names={name: _propose(group, Decimal(str(factor))) for name, group in groups.items()})


def _numbers(outcome: Outcome) -> _Numbers:
    if not isinstance(outcome, Outcome):
        raise TypeError(f"suggest takes a list of outcomes, and found a {type(outcome).__name__}.")
    usage, bound = outcome.usage, outcome.stop.bound if outcome.stop else None
    return _Numbers(
        outcome.name, outcome.status, bound, usage.model_calls, usage.tokens, usage.seconds, usage.usd
    )


def _propose(runs: Sequence[Sample], factor: Decimal) -> Proposal:
    used = {measure: spread(sorted(column(runs, measure))) for measure in MEASURES}
    limits: dict[str, int | Decimal] = {}
    for measure, each in used.items():
        wanted = max(_EXACT.multiply(factor, Decimal(str(each.p95))), Decimal(str(each.p99)))
        if measure == "seconds":
            limits[measure] = max(1, math.ceil(wanted))
        elif wanted:  # a limit of zero would refuse the first call
            limits[measure] = _THREE_DIGITS_UP.plus(wanted) if measure == "usd" else math.ceil(wanted)
    if 0 < (tokens := limits.get("tokens", 0)) < _SMALL:
        limits["tokens"] = _SMALL
        if "usd" in limits:
            limits["usd"] = _THREE_DIGITS_UP.divide(_EXACT.multiply(limits["usd"], _SMALL), tokens)
    cut, warnings = len(cut_short(runs)), []
    if len(runs) < FEW_RUNS:
        warnings.append(
            f"Only {counted(len(runs), 'run')}: measure {FEW_RUNS} or more before you trust this."
        )
    if cut:
        warnings.append(f"A limit cut {cut:,} of {counted(len(runs), 'run')} short, which hides the tail.")
    if unused := [measure for measure in MEASURES if measure not in limits]:
        warnings.append(f"Nothing to go on for {', '.join(unused)}: at least 99% of the runs recorded 0.")
    if "tokens" in limits and used["model_calls"].median == 1:
        warnings.append(
            "These runs make one call, which holds a token for each byte where its server gives no count. "
            "Set token_counter or raise tokens and usd there, or they may refuse that call."
        )
    would_stop = {m: sum(figure > limit for figure in column(runs, m)) for m, limit in limits.items()}
    return Proposal(
        runs=len(runs),
        cut_short=cut,
        used=used,
        limits=limits,
        would_stop=would_stop,
        warnings=tuple(warnings),
    )


def _comments(proposal: Proposal) -> list[str]:
    stopped = ", ".join(f"{measure} {runs:,}" for measure, runs in proposal.would_stop.items())
    source = f"From {counted(proposal.runs, 'run')}. Of those, each limit would have stopped: {stopped}."
    return [f"# {line}" for line in (source, *proposal.warnings)]


def _settings(limits: Mapping[str, int | Decimal], inherited: Mapping[str, int | Decimal]) -> list[str]:
    forms = {"model_calls": "{:_}", "tokens": "{:_}", "seconds": '"{}s"', "usd": '"${:f}"'}
    return [
        f"{measure} = " + (forms[measure].format(limits[measure]) if measure in limits else '"default"')
        for measure in MEASURES
        if measure in limits or measure in inherited
    ]
