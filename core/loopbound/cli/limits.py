"""`suggest` and `check`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from loopbound.api.units import parse_count, parse_dollars, parse_share
from loopbound.cli import options
from loopbound.cli.output import Rows, Styled, clipped, emit, moment, named, say, table
from loopbound.reports import health
from loopbound.reports.statistics import FEW_RUNS, MEASURES, shown
from loopbound.reports.suggest import FACTOR, Suggestion, suggest_from
from loopbound.values.text import counted

_VERDICTS = {True: Styled("ok", "green"), False: Styled("FAIL", "bold red"), None: Styled("skipped", "dim")}
_EPOCH = datetime.fromtimestamp(0, UTC)


def suggest(
    name: options.Name = None,
    tenant: options.Tenant = None,
    status: options.Status = None,
    since: options.Since = None,
    until: options.Until = None,
    nested: options.Nested = False,
    factor: Annotated[float, typer.Option(metavar="N", help="Propose this many times the p95.")] = FACTOR,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the budget to a new file.")
    ] = None,
    store: options.StoreUrl = None,
    as_json: options.Json = False,
) -> None:
    """Propose a budget file from what runs have used."""
    start, end = options.window(since, until)
    runs = options.connect(store).figures(
        name=name, tenant=tenant, status=status, since=start, until=end, nested=nested
    )
    suggestion = suggest_from(runs, factor)
    if output:
        with output.open("x", encoding="utf-8") as file:
            file.write(suggestion.toml())
    if as_json:
        emit({"names": suggestion.names, "toml": suggestion.toml()})
        return
    table(
        ["name", ">runs", "=", ">median", ">p95", ">p99", ">max", ">proposed", ">would stop"],
        _rows(suggestion),
    )
    say("")
    if not output:
        say(*suggestion.toml().splitlines())
        return
    for each, proposal in suggestion.names.items():
        say(*(f"{named(each)}: {warning}" for warning in proposal.warnings))
    say(f"Wrote {output}.")


def _rows(suggestion: Suggestion) -> list[list[str | Styled]]:
    rows: list[list[str | Styled]] = []
    for name, proposal in suggestion.names.items():
        first = [clipped(named(name)), f"{proposal.runs:,}"]
        for measure, used in proposal.used.items():
            limit = shown(measure, proposal.limits[measure]) if measure in proposal.limits else "-"
            stopped = f"{proposal.would_stop[measure]:,}" if measure in proposal.would_stop else "-"
            figures = (shown(measure, figure) for _, figure in used)
            rows.append([*first, MEASURES[measure], *figures, Styled(limit, "bold"), stopped])
            first = ["", ""]
    return rows


def check(
    name: options.Name = None,
    tenant: options.Tenant = None,
    since: options.Since = "7d",
    until: options.Until = None,
    nested: options.Nested = False,
    max_p99_usd: Annotated[str, typer.Option(metavar="DOLLARS", help="The p99 of a run's cost.")] = "1",
    max_p99_calls: Annotated[str, typer.Option(metavar="N", help="The p99 of its model calls.")] = "20",
    max_bound_rate: Annotated[str, typer.Option(metavar="N%", help="Runs that hit a bound.")] = "5%",
    max_drift: Annotated[
        str, typer.Option(metavar="N%", help="The gap in mean calls, tokens or cost from the window before.")
    ] = "50%",
    min_runs: Annotated[
        int, typer.Option(min=1, metavar="N", help="Runs that each window needs for drift to be judged.")
    ] = FEW_RUNS,
    store: options.StoreUrl = None,
    as_json: options.Json = False,
) -> None:
    """Exit with 1 if recent runs cost too much, hit bounds or drift.

    Each name is judged alone. "none" switches a threshold off.
    """
    most = health.Thresholds(
        p99_usd=options.optional("--max-p99-usd", max_p99_usd, parse_dollars),
        p99_calls=options.optional("--max-p99-calls", max_p99_calls, parse_count),
        bound_rate=options.optional("--max-bound-rate", max_bound_rate, parse_share),
        drift=options.optional("--max-drift", max_drift, parse_share),
        min_runs=min_runs,
    )
    if most[:4] == (None,) * 4:
        raise ValueError("Every threshold is none, so there is nothing to check.")
    start, end = options.window(since, until)
    start = max(start or _EPOCH, _EPOCH)
    if start > datetime.now(UTC):
        raise ValueError(f"--since {since!r} is in the future.")
    length = min((end or datetime.now(UTC)) - start, start - _EPOCH)
    opened = options.connect(store)
    recent, earlier = (
        opened.figures(name=name, tenant=tenant, since=first, until=last, nested=nested)
        for first, last in ((start, end), (start - length, start))
    )
    if not (findings := health.check(recent, () if most.drift is None else earlier, most)):
        raise ValueError(f"There are no finished runs to check since {moment(start)} UTC.")
    failed = sum(finding.passed is False for finding in findings)
    if as_json:
        emit({"passed": not failed, "since": start, "until": end, "findings": findings})
    else:
        rows: Rows = ([_VERDICTS[each.passed], clipped(named(each.name)), each.detail] for each in findings)
        table(["=result", "name", "test"], rows)
        say(f"{counted(failed, 'test') if failed else 'Nothing'} failed since {moment(start)} UTC.")
    raise typer.Exit(1 if failed else 0)
