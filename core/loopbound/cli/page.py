"""The report as one page, with no script and nothing to fetch."""

from collections.abc import Iterable, Mapping, Sequence
from importlib import resources

from loopbound.cli.charts import histogram, share_bar, timeline
from loopbound.cli.markup import Content, Html, tag
from loopbound.cli.output import moment, short_id
from loopbound.rules.overview import Kind, Overview
from loopbound.rules.statistics import MEASURES, shown
from loopbound.values.amounts import dollars
from loopbound.values.text import counted

_HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>loopbound report</title>"""
_UNITS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}


def page(figures: Overview, filters: Mapping[str, str]) -> str:
    style = resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    unit, size = next((unit, size) for unit, size in _UNITS.items() if figures.period_seconds % size == 0)
    period = counted(figures.period_seconds // size, unit)
    body = tag(
        "body",
        tag(
            "header",
            tag("h1", "loopbound report"),
            tag(
                "p",
                f"Runs started from {moment(figures.first)} to {moment(figures.last)} UTC",
                ([f", {key} ", _theirs(value)] for key, value in filters.items()),
            ),
            tag("p.legend", tag("i.fine"), "hit no bound", tag("i.cut"), "hit a bound"),
        ),
        _totals(figures),
        _section("Backlog", "Which bound fired on which input, most frequent first.", _backlog(figures)),
        tag(
            "div.pair",
            _section(
                "Spend over time",
                f"By each run's start, in UTC. A bar is {period}.",
                timeline(figures.periods, figures.period_seconds),
            ),
            _section("Spend by tenant", "Largest first.", _tenants(figures)),
        ),
        _section(
            "Use against limits",
            "How many runs used how much. Live, crashed and cancelled runs are left out.",
            [map(_kind, figures.names), _more(figures, "names")]
            if figures.names
            else "No run has ended yet.",
        ),
    )
    return f"{_HEAD}<style>\n{style}</style></head>\n{body.source}</html>\n"


def _theirs(text: str | None, otherwise: str = "none") -> Html:
    """A user's text, whose direction of writing stays its own."""
    return tag("bdi", text) if text else tag("span.muted", otherwise)


def _section(title: str, about: str, content: Content) -> Html:
    return tag("section", tag("h2", title), tag("p.muted", about), content)


def _more(figures: Overview, what: str) -> Html | None:
    count = figures.left_out[what]
    return tag("p.muted", f"And {count:,} more. Raise --limit to see them.") if count else None


def _totals(figures: Overview) -> Html:
    spend = figures.spend
    share = spend.cut_short_usd / spend.usd if spend.usd else 0
    tenants = sum(each.tenant is not None for each in figures.tenants) + figures.left_out["tenants"]
    tiles = (
        ("Runs", f"{spend.runs:,}", f"for {counted(tenants, 'tenant')}"),
        ("Spend", dollars(spend.usd), f"{dollars(spend.usd / spend.runs)} a run"),
        ("Hit a bound", f"{spend.cut_short / spend.runs:.1%}", counted(spend.cut_short, "run")),
        ("Spent by those runs", dollars(spend.cut_short_usd), f"{share:.0%} of all spend"),
    )
    return tag("dl.tiles", (tag("div", tag("dt", a), tag("dd", b), tag("dd.muted", c)) for a, b, c in tiles))


def _table(columns: Mapping[str, str], rows: Iterable[Sequence[Content]]) -> Html:
    """`columns` maps each heading to its cells' class."""
    head = tag("tr", (tag(f"th.{kind}", heading) for heading, kind in columns.items()))
    body = (
        tag("tr", (tag(f"td.{kind}", cell) for kind, cell in zip(columns.values(), row, strict=True)))
        for row in rows
    )
    return tag("div.scroll", tag("table", tag("thead", head), tag("tbody", body)))


def _backlog(figures: Overview) -> Content:
    if not figures.backlog:
        return tag("p", "No run was stopped.")
    columns = {"Runs": "figure", "Bound": "word", "Name": "text", "Input": "text", "Spend": "figure"}
    rows: Iterable[list[Content]] = (
        [
            *(f"{each.runs:,}", tag("code.bound", each.bound), _theirs(each.name, "no name")),
            *(_theirs(each.task, "no task label"), dollars(each.usd)),
            tag("code", _theirs(short_id(each.latest_run_id))),
        ]
        for each in figures.backlog
    )
    return [_table(columns | {"Latest run": "text"}, rows), _more(figures, "backlog")]


def _tenants(figures: Overview) -> Content:
    most = float(figures.tenants[0].spend.usd)
    rows: Iterable[list[Content]] = (
        [
            _theirs(each.tenant, "no tenant"),
            share_bar(float(each.spend.usd), float(each.spend.cut_short_usd), most),
            *(dollars(each.spend.usd), f"{each.spend.runs:,}"),
        ]
        for each in figures.tenants
    )
    return [
        _table({"Tenant": "text", "": "bar", "Spend": "figure", "Runs": "figure"}, rows),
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
        "article", tag("h3", _theirs(kind.name, "no name"), tag("small", about)), tag("div.charts", charts)
    )
