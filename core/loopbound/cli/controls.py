"""`stop`, `approvals`, `approve`, `deny` and `prune`."""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated

import typer

from loopbound.api.units import parse_count, parse_dollars, parse_seconds
from loopbound.cli import options
from loopbound.cli.output import clipped, cost, done, emit, moment, say, short_id
from loopbound.values.decision import Decision, Grant
from loopbound.values.text import counted

_PARSERS: dict[str, Callable[[str], Decimal | float]] = {"usd": parse_dollars, "seconds": parse_seconds}

Question = Annotated[
    str | None,
    typer.Option(metavar="ID", help="Answer only if this, from `approvals`, is still the question."),
]


def stop(
    run_id: options.RunId,
    reason: options.Reason = "no reason given",
    store: options.StoreUrl = None,
    as_json: options.Json = False,
) -> None:
    """Stop a live or paused run, and the runs inside it."""
    opened = options.connect(store)
    run_id = options.find_run(opened, run_id).run_id
    if not opened.stop_run(run_id, reason):
        raise LookupError(f"Run {run_id!r} has already ended as {opened.run(run_id).status}.")
    done(as_json, f"Stopped run {run_id}.", run_id=run_id, stopped=True)


def approvals(
    name: options.Name = None,
    tenant: options.Tenant = None,
    store: options.StoreUrl = None,
    as_json: options.Json = False,
) -> None:
    """List the questions that runs are waiting on."""
    everything = options.connect(store).approvals()
    waiting = [each for each in everything if name in (None, each.name) and tenant in (None, each.tenant)]
    if as_json:
        emit(waiting)
        return
    for request in waiting:
        facts = {
            "run": short_id(request.run_id),
            "question": request.id,
            "name": request.name,
            "tenant": request.tenant,
            "task": clipped(request.task, 200),
            "bound": request.bound,
            "why": request.detail,
            "tool": request.tool,
            "arguments": request.arguments and json.dumps(request.arguments, ensure_ascii=False),
            "used": f"{counted(request.usage.model_calls, 'model call')}, {cost(request.usage)}",
        }
        say(*(f"{label:<10} {fact}" for label, fact in facts.items() if fact), "")
    say(f"{counted(len(waiting), 'run')} waiting for `approve` or `deny`.")


def approve(
    run_id: options.RunId,
    grant: Annotated[
        list[str] | None,
        typer.Option(
            metavar="BOUND=MORE", help="Add this much. By default, the bound that fired once again."
        ),
    ] = None,
    redirect: Annotated[str | None, typer.Option(metavar="TEXT", help="Tell the model this.")] = None,
    question: Question = None,
    store: options.StoreUrl = None,
    as_json: options.Json = False,
) -> None:
    """Let a waiting run go on."""
    more: dict[str, Decimal | float] = {}
    for each in grant or ():
        bound, _, amount = each.partition("=")
        if bound not in Grant.model_fields or bound in more:
            raise ValueError(f"--grant {each!r}: name each of {', '.join(Grant.model_fields)} at most once.")
        more[bound] = options.read(f"--grant {bound}", amount, _PARSERS.get(bound, parse_count))
    decision = Decision.grant(**more) if redirect is None else Decision.redirect(redirect, **more)
    _answer(store, run_id, decision, question, as_json)


def deny(
    run_id: options.RunId,
    reason: options.Reason = "",
    question: Question = None,
    store: options.StoreUrl = None,
    as_json: options.Json = False,
) -> None:
    """Refuse a waiting run, which ends it as incomplete."""
    _answer(store, run_id, Decision.abandon(reason), question, as_json)


def _answer(url: str | None, run_id: str, decision: Decision, question: str | None, as_json: bool) -> None:
    store = options.connect(url)
    run = options.find_run(store, run_id)
    store.answer(run.run_id, decision, request_id=question)
    message = f"{'Denied' if decision.kind == 'abandon' else 'Approved'} run {run.run_id}."
    if run.status != "running":
        message += f" It is {run.status}, so this takes effect when it is started again with its run_id."
    done(as_json, message, run_id=run.run_id, decision=decision)


def prune(
    before: Annotated[str, typer.Option(metavar="TIME", help="An age such as 90d, or a date.")],
    store: options.StoreUrl = None,
    as_json: options.Json = False,
) -> None:
    """Forget old runs. Tenants' balances stay as they are."""
    when = options.read("--before", before, options.parse_time)
    if when > datetime.now(UTC):
        raise ValueError(f"--before {before!r} is in the future. To forget every finished run, use 0s.")
    count = options.connect(store).prune(when)
    done(
        as_json, f"Forgot {counted(count, 'run')} from before {moment(when)} UTC.", pruned=count, before=when
    )
