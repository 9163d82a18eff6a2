"""`spend`."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import date, time
from functools import cache
from heapq import nlargest
from io import StringIO
from operator import attrgetter
from typing import Annotated

import typer

from loopbound.cli import options
from loopbound.cli.output import clipped, emit_rows, say, table
from loopbound.reports.spend import GROUPS, SpendRecord
from loopbound.values.text import plain

_FIGURES = SpendRecord._fields[len(GROUPS) :]
_ROWS = 100
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")
_DAY_HELP = "a UTC date, or an age in days such as 7d"


def spend(
    by: Annotated[str, typer.Option(metavar="A,B", help=f"Group by any of {', '.join(GROUPS)}.")] = "tenant",
    name: options.Name = None,
    tenant: options.Tenant = None,
    since: Annotated[str | None, typer.Option(metavar="DAY", help=f"From this day: {_DAY_HELP}.")] = None,
    until: Annotated[str | None, typer.Option(metavar="DAY", help="Before this day.")] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help=f"List the N dearest. [default: {_ROWS}; all in JSON and CSV]"),
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, with exact figures.")] = False,
    store: options.StoreUrl = None,
    as_json: options.Json = False,
) -> None:
    """Add up what was spent, by tenant, model, day or name."""
    if as_csv and as_json:
        raise ValueError("Give --csv or --json, not both.")
    groups = [group.strip() for group in by.split(",")]
    first, end = (
        options.optional("--since", since, _parse_day),
        options.optional("--until", until, _parse_day),
    )
    if first and end and first >= end:
        raise ValueError(f"--since {since} is not before --until {until}.")
    records = options.connect(store).spend(groups, name=name, tenant=tenant, since=first, until=end)
    listed = _dearest(records, limit or (len(records) if as_csv or as_json else _ROWS))
    columns = [*groups, *_FIGURES]
    if as_json:
        form = "{" + ", ".join(f'"{c}": "%s"' if c.endswith("usd") else f'"{c}": %s' for c in columns) + "}"
        emit_rows(form % row for row in _rows(listed, groups, json.dumps))
    elif as_csv:
        writer = csv.writer(text := StringIO(), lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(_rows(listed, groups, _as_text))
        print(text.getvalue(), end="")
    elif records:
        _show(groups, listed, records)
    else:
        say("Nothing was spent that matches.")


def _parse_day(text: str) -> date:
    when = options.parse_time(text)
    if when.time() != time() and not re.fullmatch(r"\d+ ?(d|days?|w|weeks?)", text):
        raise ValueError(f"spend is kept by whole days, so expected {_DAY_HELP}")
    return when.date()


def _dearest(records: list[SpendRecord], limit: int) -> list[SpendRecord]:
    """They stay in their order."""
    if len(records) <= limit:
        return records
    return [records[i] for i in sorted(nlargest(limit, range(len(records)), key=lambda i: records[i].usd))]


def _rows(
    records: list[SpendRecord], groups: list[str], quote: Callable[[str], str]
) -> Iterator[tuple[object, ...]]:
    cell, places = cache(lambda key: quote(str(key))), list(map(GROUPS.index, groups))
    for each in records:
        keys = map(cell, map(each.__getitem__, places))
        yield *keys, *each[4:8], f"{each.usd:f}", each.estimated_calls, f"{each.estimated_usd:f}"


def _as_text(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, and in some countries ";" starts a cell."""
    return _FORMULA.sub(r"\1'", plain(text))


def _show(groups: Sequence[str], listed: list[SpendRecord], records: list[SpendRecord]) -> None:
    total = [sum(column) for column in zip(*map(attrgetter(*_FIGURES), records), strict=True)]
    lines = [
        ([clipped(str(getattr(each, g))) or "(none)" for g in groups], each[len(GROUPS) :]) for each in listed
    ]
    lines.append((["total", *[""] * (len(groups) - 1)], tuple(total)))
    places = max(2, *(len(f"{usd:f}".partition(".")[2]) for _, row in lines for usd in (row[4], row[6])))
    rows = (
        [
            *keys,
            *(f"{n:,}" for n in counts),
            f"{usd:,.{places}f}",
            f"~{guessed:,.{places}f}" if guesses else "",
        ]
        for keys, (*counts, usd, guesses, guessed) in lines
    )
    table([*groups, ">calls", ">input", ">cached", ">output", ">usd", ">of it estimated"], rows)
    if len(listed) < len(records):
        say(f"These are the {len(listed):,} dearest of {len(records):,}. The total is of all.")
