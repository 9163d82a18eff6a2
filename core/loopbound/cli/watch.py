"""`watch`."""

import sys
import time
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from datetime import UTC, datetime
from decimal import Decimal
from io import StringIO
from typing import Annotated

import typer

from loopbound.api.units import parse_seconds
from loopbound.cli import options
from loopbound.cli.output import Styled, clipped, emit, moment, say, short_id, table
from loopbound.reports.live import LiveRecord
from loopbound.reports.statistics import shown
from loopbound.reports.store import Store
from loopbound.stores.ledger import StoreError
from loopbound.values.text import counted

_COLUMNS = {"usd": ">cost", "model_calls": ">calls", "tokens": ">tokens", "seconds": ">time"}
_QUICKEST = 0.1


class _Frame(StringIO):
    """One screenful, written as for a terminal and then shown all at once."""

    def isatty(self) -> bool:
        return True


def watch(
    name: options.Name = None,
    tenant: options.Tenant = None,
    every: Annotated[str, typer.Option(metavar="TIME", help="How often to refresh.")] = "1s",
    once: Annotated[bool, typer.Option("--once", help="Print once, as it does into a pipe.")] = False,
    limit: options.Limit = 20,
    store: options.StoreUrl = None,
    as_json: options.Json = False,
) -> None:
    """Follow the live runs: their spend against their limits, and what each is doing."""
    seconds = max(_QUICKEST, options.read("--every", every, parse_seconds))
    opened = options.connect(store)
    if as_json:
        emit(opened.live(name=name, tenant=tenant))
    elif once or not sys.stdout.isatty():
        _show(opened, name, tenant, limit)
    else:
        opened.approvals()  # a mistyped store is an error, while one that goes away later is waited for
        with suppress(KeyboardInterrupt):
            _follow(opened, name, tenant, limit, seconds)


def _follow(store: Store, name: str | None, tenant: str | None, limit: int, seconds: float) -> None:
    from rich.console import Console
    from rich.text import Text

    console = Console(file=sys.stdout)
    with console.screen() as screen:
        while True:
            with redirect_stdout(_Frame()) as frame:
                try:
                    _show(store, name, tenant, limit)
                except StoreError as error:
                    say(f"{error} Trying again.")
            screen.update(Text.from_ansi(frame.getvalue(), no_wrap=True, overflow="ellipsis"))
            time.sleep(seconds)


def _show(store: Store, name: str | None, tenant: str | None, limit: int) -> None:
    live = sorted(store.live(name=name, tenant=tenant), key=_nearness, reverse=True)
    questions = [
        each for each in store.approvals() if name in (None, each.name) and tenant in (None, each.tenant)
    ]
    heading = f"{moment(datetime.now(UTC))} UTC: {counted(len(live), 'live run')}"
    heading += f", {counted(len(questions), 'question')} in `approvals`" * bool(questions)
    say(heading + f". These {limit:,} are nearest to a limit" * (len(live) > limit) + ".")
    if live:
        table(["=run", "name", "tenant", *_COLUMNS.values(), "doing"], map(_row, live[:limit]))


def _share(each: LiveRecord, bound: str) -> Decimal:
    limit = each.limits.get(bound)
    return Decimal(getattr(each.run.usage, bound, 0)) / limit if limit else Decimal(0)


def _nearness(each: LiveRecord) -> Decimal:
    return max((_share(each, bound) for bound in each.limits), default=Decimal(0))


def _row(each: LiveRecord) -> Sequence[str | Styled]:
    run, cells = each.run, []
    for bound in _COLUMNS:
        used = getattr(run.usage, bound)
        text = "~" * (bound == "usd" and run.usage.estimated) + shown(
            bound, round(used) if bound == "seconds" else used
        )
        if bound in each.limits:
            text += f"/{shown(bound, each.limits[bound])}"
        share = _share(each, bound)
        cells.append(Styled(text, "red" if share >= 0.9 else "yellow" if share >= 0.7 else ""))
    return [short_id(run.run_id), clipped(run.name, 24), clipped(run.tenant, 24), *cells, _doing(each)]


def _doing(each: LiveRecord) -> Styled:
    parts = [f"waiting for {clipped(wait)}" for wait in each.waiting]
    if each.calls:
        call, others = each.calls[0], len(each.calls) - 1
        where = f" in {clipped(call.label, 24)}" * bool(call.label)
        parts.append(f"{call.kind} {clipped(call.name, 32)}{where}, {call.usage.seconds:.0f} s")
        parts[-1] += f", and {others:,} more" * bool(others)
    return Styled("; ".join(parts) or "its own code", "yellow" if each.waiting else "" if parts else "dim")
