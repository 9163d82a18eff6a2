"""`report`."""

from pathlib import Path
from typing import Annotated

import typer

from loopbound.cli import options
from loopbound.cli.layout import write_page
from loopbound.cli.output import emit, say
from loopbound.cli.page import page
from loopbound.reports.overview import overview
from loopbound.reports.records import RunRecord
from loopbound.values.text import counted


def report(
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the page here.")] = None,
    name: options.Name = None,
    tenant: options.Tenant = None,
    status: options.Status = None,
    since: options.Since = None,
    until: options.Until = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="The most names, tenants and stops.")] = 20,
    store: options.StoreUrl = None,
    as_json: options.Json = False,
) -> None:
    """Write one page of distributions, spend and stops."""
    if not (html or as_json):
        raise ValueError("Give --html FILE for the page, or --json for its figures.")
    start, end = options.window(since, until)
    opened = options.connect(store)
    runs = opened.figures(name=name, tenant=tenant, status=status, since=start, until=end)
    figures = overview(runs, limit, lambda run_id: _busiest_place(opened.run(run_id)))
    if html:
        filters = {"name": name, "tenant": tenant, "status": status}
        write_page(html, page(figures, {k: v for k, v in filters.items() if v is not None}))
    if as_json:
        emit(figures)
    else:
        say(f"Wrote {html}, on {counted(figures.spend.runs, 'run')}.")


def _busiest_place(run: RunRecord) -> str:
    return run.diagnosis.sources[0].where(briefly=True) if run.diagnosis and run.diagnosis.sources else ""
