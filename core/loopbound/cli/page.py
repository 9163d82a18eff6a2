"""The report as a page."""

from collections.abc import Iterable, Mapping

from loopbound.cli.charts import histogram, share_bar, timeline
from loopbound.cli.layout import document, section, table, theirs, tiles
from loopbound.cli.markup import Content, Html, tag
from loopbound.cli.output import moment, short_id
from loopbound.reports.overview import Kind, Overview
from loopbound.reports.statistics import MEASURES, shown
from loopbound.values.amounts import dollars
from loopbound.values.text import counted

_UNITS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}


def page(figures: Overview, filters: Mapping[str, str]) -> str:
    unit, size = next((unit, size) for unit, size in _UNITS.items() if figures.period_seconds % size == 0)
    period = counted(figures.period_seconds // size, unit)
    return document(
        "loopbound report",
        tag(
            "header",
            tag("h1", "loopbound report"),
            tag(
                "p",
                f"Runs started from {moment(figures.first)} to {moment(figures.last)} UTC",
                ([f", {key} ", theirs(value)] for key, value in filters.items()),
            ),
            tag("p.legend", tag("i.fine"), "hit no bound", tag("i.cut"), "hit a bound"),
        ),
        _totals(figures),
        section(
            "Backlog", "Which bound fired on which input and where, most frequent first.", _backlog(figures)
        ),
        tag(
            "div.pair",
            section(
                "Spend over time",
                f"By each run's start, in UTC. A bar is {period}.",
                timeline(figures.periods, figures.period_seconds),
            ),
            section("Spend by tenant", "Largest first.", _tenants(figures)),
        ),
        section(
            "Use against limits",
            "How many runs used how much. Live, crashed and cancelled runs are left out.",
            [map(_kind, figures.names), _more(figures, "names")]
            if figures.names
            else "No run has ended yet.",
        ),
    )


def _more(figures: Overview, what: str) -> Html | None:
    count = figures.left_out[what]
    return tag("p.muted", f"And {count:,} more. Raise --limit to see them.") if count else None


def _totals(figures: Overview) -> Html:
    spend = figures.spend
    share = spend.cut_short_usd / spend.usd if spend.usd else 0
    tenants = sum(each.tenant is not None for each in figures.tenants) + figures.left_out["tenants"]
    return tiles(
        ("Runs", f"{spend.runs:,}", f"for {counted(tenants, 'tenant')}"),
        ("Spend", dollars(spend.usd), f"{dollars(spend.usd / spend.runs)} a run"),
        ("Hit a bound", f"{spend.cut_short / spend.runs:.1%}", counted(spend.cut_short, "run")),
        ("Spent by those runs", dollars(spend.cut_short_usd), f"{share:.0%} of all spend"),
    )


def _backlog(figures: Overview) -> Content:
    if not figures.backlog:
        return tag("p", "No run was stopped.")
    columns = {"Runs": "figure", "Bound": "word", "Name": "text", "Input": "text", "Where": "text"}
    rows: Iterable[list[Content]] = (
        [
            *(f"{each.runs:,}", tag("code.bound", each.bound), theirs(each.name, "no name")),
            *(theirs(each.task, "no task label"), theirs(each.where, ""), dollars(each.usd)),
            tag("code", theirs(short_id(each.latest_run_id))),
        ]
        for each in figures.backlog
    )
    return [table(columns | {"Spend": "figure", "Latest run": "text"}, rows), _more(figures, "backlog")]


def _tenants(figures: Overview) -> Content:
    most = float(figures.tenants[0].spend.usd)
    rows: Iterable[list[Content]] = (
        [
            theirs(each.tenant, "no tenant"),
            share_bar(float(each.spend.usd), float(each.spend.cut_short_usd), most),
            *(dollars(each.spend.usd), f"{each.spend.runs:,}"),
        ]
        for each in figures.tenants
    )
    return [
        table({"Tenant": "text", "": "bar", "Spend": "figure", "Runs": "figure"}, rows),
        _more(figures, "tenants"),
    ]


def _kind(kind: Kind) -> Html:
    about = (
        f"{counted(kind.spend.runs, 'run')}, {dollars(kind.spend.usd)}, {kind.spend.cut_short:,} hit a bound"
    )
    charts = (
        tag(
            "figure",
            tag("figcaption", MEASURES[measure].capitalize()),
            histogram(measure, each),
            tag("dl", (tag("div", tag("dt", k), tag("dd", shown(measure, v))) for k, v in each.spread)),
        )
        for measure, each in kind.measures.items()
    )
    return tag(
        "article", tag("h3", theirs(kind.name, "no name"), tag("small", about)), tag("div.charts", charts)
    )
