"""The options that commands share, and how their values are read."""

import os
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Annotated, TypeVar

import typer

from loopbound.api.units import parse_seconds
from loopbound.cli.output import GENERATED_ID
from loopbound.reports.arguments import STATUSES
from loopbound.reports.records import RunRecord
from loopbound.reports.store import Store, open_store
from loopbound.stores import DEFAULT_PATH, DEFAULT_URL

T = TypeVar("T")
_TIME = "an age such as 24h or 7d, or a date or time such as 2027-01-31T09:00 (UTC unless it has an offset)"

RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, as `runs` lists it.")]
StoreUrl = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="URL",
        help=f"sqlite:///path or postgresql://... [default: $LOOPBOUND_STORE, or {DEFAULT_PATH}]",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, with exact figures.")]
Name = Annotated[str | None, typer.Option("--name", metavar="NAME", help="Only budgets with this name.")]
Tenant = Annotated[str | None, typer.Option("--tenant", metavar="TENANT", help="Only this tenant.")]
Status = Annotated[
    str | None, typer.Option("--status", metavar="STATUS", help=f"Only {', '.join(STATUSES)}.")
]
Since = Annotated[str | None, typer.Option("--since", metavar="TIME", help=f"Started from then: {_TIME}.")]
Until = Annotated[str | None, typer.Option("--until", metavar="TIME", help="Started before then.")]
Nested = Annotated[bool, typer.Option("--nested", help="Also runs inside other runs.")]
Limit = Annotated[int, typer.Option("--limit", min=1, metavar="N", help="The most rows to list.")]
Reason = Annotated[str, typer.Option("--reason", metavar="TEXT", help="Kept with each run that it stops.")]


def connect(url: str | None) -> Store:
    url = os.environ.get("LOOPBOUND_STORE") if url is None else url
    if not url:
        if not os.path.exists(DEFAULT_PATH):  # a freeze in a new file would stop nobody
            raise ValueError(
                f"There is no {DEFAULT_PATH} here. Go to the directory that your program runs in, "
                "or name a store with --store or $LOOPBOUND_STORE, such as sqlite:///loopbound.db."
            )
        url = DEFAULT_URL
    if url == "memory":
        raise ValueError("A memory store is seen only by its own process. Use sqlite:/// or postgresql://.")
    return open_store(url)


def find_run(store: Store, run_id: str) -> RunRecord:
    """The run with this id, or the only one whose generated id starts with it."""
    try:
        return store.run(run_id)
    except LookupError:
        if not re.fullmatch("[0-9a-f]{8,31}", run_id):
            raise
        ids = (run.run_id for run in store.figures(nested=True))
        matches = [each for each in ids if each.startswith(run_id) and GENERATED_ID.fullmatch(each)]
        if not matches:
            raise
    if len(matches) > 1:
        raise LookupError(f"{run_id} starts the ids of several runs: {', '.join(matches[:5])}.")
    return store.run(matches[0])


def read(option: str, text: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise ValueError(f"{option} {text!r}: {error}.") from None


def optional(option: str, text: str | None, parse: Callable[[str], T]) -> T | None:
    return None if text is None or text.lower() == "none" else read(option, text, parse)


def parse_time(text: str) -> datetime:
    try:
        if re.match(r"\d{4}-", text):
            when = datetime.fromisoformat(text)
            return when.astimezone(UTC) if when.tzinfo else when.replace(tzinfo=UTC)
        if text[-1:].isalpha():  # a bare 30 could be seconds, days or a date
            return datetime.now(UTC) - timedelta(seconds=parse_seconds(text))
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"expected {_TIME}")


def window(since: str | None, until: str | None) -> tuple[datetime | None, datetime | None]:
    start, end = optional("--since", since, parse_time), optional("--until", until, parse_time)
    if start and end and start >= end:
        raise ValueError(f"--since {since} is not before --until {until}.")
    return start, end
