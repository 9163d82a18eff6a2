"""`runs` and `show`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from loopbound.cli import options
from loopbound.cli.layout import write_page
from loopbound.cli.output import Styled, clipped, cost, emit, moment, named, say, short_id, step_note, table
from loopbound.cli.run_page import run_page
from loopbound.reports.cycles import longest_cycle
from loopbound.reports.records import RunRecord, StepRecord
from loopbound.reports.statistics import NO_LIMIT, shown
from loopbound.values.base import Report
from loopbound.values.outcome import Usage
from loopbound.values.text import counted

_COLOURS = {"complete": "green", "running": "cyan", "paused": "yellow", "cancelled": "dim"}
_GROUPS = {"label": "node or agent", "model": "model", "tool": "tool"}


class Pattern(Report):
    first_step: int
    steps: list[str]
    times: int
    same_arguments: bool


def runs(
    name: options.Name = None,
    tenant: options.Tenant = None,
    status: options.Status = None,
    since: options.Since = None,
    until: options.Until = None,
    nested: options.Nested = False,
    limit: options.Limit = 20,
    store: options.StoreUrl = None,
    as_json: options.Json = False,
) -> None:
    """List runs, newest first."""
    start, end = options.window(since, until)
    found = options.connect(store).runs(
        name=name, tenant=tenant, status=status, since=start, until=end, limit=limit + 1, nested=nested
    )
    if as_json:
        emit(found[:limit])
    elif not found:
        say("No runs match.")
    else:
        headings = ["=run", "started (UTC)", "name", "tenant", "=status", "=bound"]
        table([*headings, ">calls", ">tokens", ">cost", ">time", "task"], map(_run_row, found[:limit]))
        if len(found) > limit:
            say(f"These are the newest {limit:,}. Raise --limit for more.")


def _run_row(run: RunRecord) -> list[str | Styled]:
    return [
        *(short_id(run.run_id), moment(run.started), clipped(run.name), clipped(run.tenant)),
        *(Styled(run.status, _COLOURS.get(run.status, "red")), run.stop.bound if run.stop else ""),
        *(f"{run.usage.model_calls:,}", *_figures(run.usage), clipped(run.task)),
    ]


def _figures(usage: Usage) -> list[str]:
    return [f"{usage.tokens:,}", cost(usage), shown("seconds", usage.seconds)]


def show(
    run_id: options.RunId,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="List the last N steps. JSON has all.")] = 50,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a page with its timeline.")] = None,
    store: options.StoreUrl = None,
    as_json: options.Json = False,
) -> None:
    """Show one run: its steps, who spent what, and what it repeated."""
    opened = options.connect(store)
    run = options.find_run(opened, run_id)
    steps = opened.steps(run.run_id)
    if html:
        write_page(html, run_page(run, steps, limit))
        if not as_json:
            say(f"Wrote {html}, on {counted(len(steps), 'step')}.")
            return
    spend = {
        "label": _totals((step.label, step) for step in steps),
        "model": _totals((step.name, step) for step in steps if step.kind != "tool"),
        "tool": _totals((step.name, step) for step in steps if step.kind == "tool"),
    }
    patterns = _patterns(steps)
    if as_json:
        emit({"run": run, "spend_by": spend, "patterns": patterns, "steps": steps})
        return
    say(*_about(run))
    for pattern in filter(partial(_is_a_sign, run, len(steps)), patterns):
        again = f"{pattern.times:,} times from step {pattern.first_step:,}"
        same = f"Repeated {again}, with the same arguments:"
        say("", same if pattern.same_arguments else f"Took this path {again}:")
        say("  " + " -> ".join(pattern.steps))
    for group, totals in spend.items():
        if any(totals):
            say("")
            rows = (
                [clipped(key) or "(none)", f"{used.model_calls:,}", f"{used.tool_calls:,}", *_figures(used)]
                for key, used in totals.items()
            )
            table([_GROUPS[group], ">model calls", ">tool calls", ">tokens", ">cost", ">time"], rows)
    if steps:
        say("")
        rows = (_step_row(number, step) for number, step in list(enumerate(steps, 1))[-limit:])
        table([">step", "=kind", "name", "node or agent", ">tokens", ">cost", ">time", "note"], rows)
    if len(steps) > limit:
        say(f"These are the last {limit:,} of {len(steps):,} steps. Raise --limit for more.")


def _is_a_sign(run: RunRecord, steps: int, pattern: Pattern) -> bool:
    """Healthy agents go round too: they call a model, then a tool, and may poll until a job is done."""
    if pattern.same_arguments:
        return run.status != "complete"
    is_most_of_it = 2 * pattern.times * len(pattern.steps) > steps
    return is_most_of_it and run.stop is not None and run.stop.bound not in NO_LIMIT


def _about(run: RunRecord) -> list[str]:
    usage = run.usage
    calls = f"{counted(usage.model_calls, 'model call')}, {counted(usage.tool_calls, 'tool call')}"
    facts = {
        "run": run.run_id,
        "inside": run.parent_id,
        "name": run.name,
        "tenant": run.tenant,
        "task": run.task,
        "started": f"{moment(run.started)} UTC",
        "status": run.status + (f" ({run.stop.bound})" if run.stop else ""),
        "why": run.stop.detail if run.stop else None,
        "used": f"{calls}, {usage.tokens:,} tokens, {cost(usage)}, {shown('seconds', usage.seconds)}",
        "limits": ", ".join(f"{bound} {shown(bound, limit)}" for bound, limit in run.limits.items()),
        "granted": ", ".join(f"{bound} {shown(bound, more)}" for bound, more in run.granted.items()),
        "note": None if run.hard else "Some calls had no true upper bound.",
    }
    lines = [*facts.items(), *(("warning", warning) for warning in run.warnings)]
    after_why = [*facts].index("why") + 1
    lines[after_why:after_why] = [("where", line) for line in run.diagnosis.lines()] if run.diagnosis else []
    return [f"{label:<8} {fact}" for label, fact in lines if fact]


def _step_row(number: int, step: StepRecord) -> list[str]:
    note = step_note(step)
    return [f"{number:,}", step.kind, clipped(step.name), clipped(step.label), *_figures(step.usage), note]


def _totals(steps: Iterable[tuple[str, StepRecord]]) -> dict[str, Usage]:
    """Dearest first. An open hold is not spend."""
    groups = defaultdict(list)
    for key, step in steps:
        if step.state != "open":
            groups[key].append(step.usage)
    totals = {key: _sum(usages) for key, usages in groups.items()}
    order = sorted(totals, key=lambda key: (totals[key].usd, len(groups[key])), reverse=True)
    return {key: totals[key] for key in order}


def _sum(usages: Sequence[Usage]) -> Usage:
    sums: dict[str, int | float | Decimal] = {
        field: sum(getattr(usage, field) for usage in usages) for field in Usage.model_fields
    }
    return Usage.model_validate(sums | {"estimated": bool(sums["estimated"])})


def _patterns(steps: Sequence[StepRecord]) -> list[Pattern]:
    """The longest cycle of identical tool calls, and the longest whatever the arguments."""
    shapes = [(step.kind, step.name, step.label) for step in steps]
    exact = longest_cycle([(shape, step.fingerprint) for shape, step in zip(shapes, steps, strict=True)])
    loose = longest_cycle(shapes)
    patterns = []
    for cycle in filter(None, dict.fromkeys((exact, loose))):
        once = steps[cycle.start : cycle.start + cycle.length]
        same = cycle == exact and any(step.fingerprint for step in once)
        if same or cycle == loose:
            names = [
                f"{step.kind} {clipped(named(step.name))}{f' in {clipped(step.label)}' * bool(step.label)}"
                for step in once
            ]
            patterns.append(
                Pattern(first_step=cycle.start + 1, steps=names, times=cycle.times, same_arguments=same)
            )
    return patterns
