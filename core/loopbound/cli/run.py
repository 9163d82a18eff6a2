"""`run`: put a program under a budget."""

from pathlib import Path
from typing import Annotated, Any

import typer

from loopbound.api.budget import Budget
from loopbound.api.units import parse_count, parse_dollars, parse_seconds
from loopbound.cli import options


def _text(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def run(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND", help="The program to run, after --.")],
    usd: Annotated[str | None, _text("DOLLARS", "The most that it may spend.")] = None,
    model_calls: Annotated[str | None, _text("N", "The most model calls.")] = None,
    tokens: Annotated[str | None, _text("N", "The most tokens, such as 500k.")] = None,
    seconds: Annotated[str | None, _text("TIME", "Its deadline, such as 90s or 10m.")] = None,
    budget: Annotated[Path | None, _text("FILE", "A budget file. The flags override it.")] = None,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="The budget's name.")] = None,
    tenant: Annotated[str | None, _text("KEY", "Whose account it also spends from.")] = None,
    tenant_usd: Annotated[str | None, _text("DOLLARS", "That tenant's cap for the month.")] = None,
    store: options.StoreUrl = None,
    run_id: Annotated[str | None, _text("ID", "The run's id. One that was used before is resumed.")] = None,
    grace: Annotated[str, _text("TIME", "How long it has to end by itself after a stop.")] = "2s",
    host: Annotated[
        list[str] | None,
        typer.Option("--host", metavar="HOST", help="A model server of your own, on HTTPS. Can be repeated."),
    ] = None,
    redirect: Annotated[
        list[str] | None,
        _text("VARIABLE", "Point this base URL at the gateway, for a program that ignores proxies."),
    ] = None,
    allow_no_calls: Annotated[
        bool, typer.Option("--allow-no-calls", help="Do not fail if no model call is seen.")
    ] = False,
) -> None:
    """Run a program in any language under a budget.

    A gateway on loopback is its HTTP and HTTPS proxy, and bounds its calls to model providers. Exits with the
    program's status, with 3 after a stop, or with 4 if no model call was seen under a bound on spending.
    A bound of "none" is lifted. With --budget, --name picks one of the file's named budgets.
    """
    from loopbound.cli.supervise import Program, supervise

    bounds: dict[str, tuple[str | None, Any]] = {
        "usd": (usd, parse_dollars),
        "model_calls": (model_calls, parse_count),
        "tokens": (tokens, parse_count),
        "seconds": (seconds, parse_seconds),
        "tenant_usd": (tenant_usd, parse_dollars),
    }
    fields: dict[str, Any] = {
        field: options.optional(f"--{field.replace('_', '-')}", text, parse)
        for field, (text, parse) in bounds.items()
        if text is not None
    }
    if store is not None:
        fields["store"] = store
    base = Budget.from_file(budget, name) if budget else Budget(name=name or "")
    limits = base.model_copy(update=fields)
    if limits.tenant_usd is not None and tenant is None:
        raise ValueError("This budget has a tenant's cap, so it needs --tenant.")
    moment = options.read("--grace", grace, parse_seconds)
    program = Program(command, tuple(host or ()), tuple(redirect or ()), moment, allow_no_calls)
    raise typer.Exit(supervise(program, limits, tenant=tenant, run_id=run_id))
