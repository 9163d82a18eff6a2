"""`tenants`: balances, caps, freezes and unconfirmed charges."""

import json
from functools import lru_cache
from itertools import starmap
from typing import Annotated

import typer

from loopbound.api.units import parse_dollars
from loopbound.cli import options
from loopbound.cli.output import Styled, clipped, cost, done, emit_rows, moment, say, short_id, table
from loopbound.reports.records import TenantRecord
from loopbound.reports.store import Store
from loopbound.stores.backend import Control, SharedBalance
from loopbound.values.amounts import Amounts, dollars, to_usd
from loopbound.values.text import counted

app = typer.Typer(rich_markup_mode=None)

Key = Annotated[str, typer.Argument(metavar="TENANT", help="A tenant, or the key of a Cap.")]
Tokens = Annotated[int | None, typer.Option(min=0, metavar="N", help="By default, as charged.")]
_ROWS = 100
_USAGE = (
    '{"model_calls": %d, "tool_calls": %d, "input_tokens": %d, "output_tokens": %d, "tokens": %d, '
    '"usd": "%s", "seconds": 0.0, "estimated": %s}'
)


@app.callback(invoke_without_command=True)
def tenants(
    context: typer.Context,
    tenant: options.Tenant = None,
    past: Annotated[bool, typer.Option("--past", help="Also earlier periods.")] = False,
    limit: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help=f"List the N dearest. [default: {_ROWS}; all in JSON]"),
    ] = None,
    store: options.StoreUrl = None,
    as_json: options.Json = False,
) -> None:
    """List tenants' spend and caps, or act on one."""
    if context.invoked_subcommand:
        if tenant is not None or store is not None or past or as_json or limit:
            raise ValueError(f"Put the options after `tenants {context.invoked_subcommand}`.")
        return
    opened = options.connect(store)
    if as_json:
        emit_rows(starmap(_json, opened._balances(tenant, past, limit)))
        return
    limit = limit or _ROWS
    if found := opened.tenants(tenant, past=past, limit=limit + 1):
        headings = ["tenant", "=period", ">calls", ">tokens", ">spent", ">held", ">cap", ">used", "note"]
        table(headings, map(_row, found[:limit]))
    else:
        say("No tenants match.")
    if len(found) > limit:
        say(f"These are the first {limit:,}. Raise --limit for more.")
    if charges := opened._count_unconfirmed():
        say(f"The store has {counted(charges, 'unconfirmed charge')}: see `tenants unconfirmed`.")


def _json(balance: SharedBalance, control: Control) -> str:
    """A `TenantRecord`, written directly. Making and dumping 100,000 of them takes ten times as long."""
    spent, held = _usage_json(balance.spent, balance.estimated), _usage_json(balance.held, False)
    rest = _rest_json(balance.period, balance.usd, control)
    return f'{{"tenant": {json.dumps(balance.key)}, "spent": {spent}, "held": {held}, {rest}'


@lru_cache(maxsize=16)
def _usage_json(amounts: Amounts, estimated: bool) -> str:
    return _USAGE % (*amounts[:5], f"{to_usd(amounts.usd):f}", "true" if estimated else "false")


@lru_cache(maxsize=256)
def _rest_json(period: str, usd: int | None, control: Control) -> str:
    cap = usd if control.usd is None else control.usd
    caps = {"cap": None if cap is None else f"{to_usd(cap):f}", "cap_is_set": control.usd is not None}
    return json.dumps({"period": period or None, **caps, "frozen": control.frozen})[1:]


def _row(each: TenantRecord) -> list[str | Styled]:
    notes = [f"frozen: {clipped(each.frozen)}"] * bool(each.frozen) + ["cap set by hand"] * each.cap_is_set
    return [
        *(each.tenant, each.period or "", f"{each.spent.model_calls:,}", f"{each.spent.tokens:,}"),
        *(cost(each.spent), cost(each.held), "" if each.cap is None else dollars(each.cap)),
        f"{each.spent.usd / each.cap:.0%}" if each.cap else "",
        Styled("; ".join(notes), "red" if each.frozen else ""),
    ]


def _open(url: str | None, tenant: str) -> tuple[Store, list[TenantRecord], str]:
    """Reading first means that a mistyped URL is an error and not a new, empty store."""
    store = options.connect(url)
    known = store.tenants(tenant, past=True)
    return store, known, "" if known else " Nothing has been spent under that name: check its spelling."


@app.command()
def cap(
    tenant: Key,
    usd: Annotated[str, typer.Argument(metavar="DOLLARS")],
    store: options.StoreUrl = None,
    as_json: options.Json = False,
) -> None:
    """Give a tenant its own cap for each period."""
    amount = options.read("DOLLARS", usd, parse_dollars)
    opened, _, note = _open(store, tenant)
    opened.set_cap(tenant, amount)
    done(as_json, f"Capped {tenant} at {dollars(amount)}.{note}", tenant=tenant, cap=amount)


@app.command()
def clear_cap(tenant: Key, store: options.StoreUrl = None, as_json: options.Json = False) -> None:
    """Go back to the cap in the budget."""
    opened, known, _ = _open(store, tenant)
    if not any(each.cap_is_set for each in known):
        raise LookupError(f"Tenant {tenant!r} has no cap of its own.")
    opened.clear_cap(tenant)
    done(as_json, f"{tenant} is back on its budget's cap.", tenant=tenant, cap=None)


@app.command()
def freeze(
    tenant: Key,
    reason: options.Reason = "no reason given",
    store: options.StoreUrl = None,
    as_json: options.Json = False,
) -> None:
    """Stop a tenant's runs, now and until `unfreeze`."""
    opened, _, note = _open(store, tenant)
    opened.freeze(tenant, reason)
    done(as_json, f"Froze {tenant}.{note}", tenant=tenant, frozen=reason)


@app.command()
def unfreeze(tenant: Key, store: options.StoreUrl = None, as_json: options.Json = False) -> None:
    """Let a frozen tenant run again."""
    opened, known, _ = _open(store, tenant)
    if not any(each.frozen for each in known):
        raise LookupError(f"Tenant {tenant!r} is not frozen.")
    opened.unfreeze(tenant)
    done(as_json, f"Unfroze {tenant}.", tenant=tenant, frozen=None)


@app.command()
def unconfirmed(
    tenant: options.Tenant = None,
    since: options.Since = None,
    until: options.Until = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="List the newest N. JSON has all.")] = _ROWS,
    store: options.StoreUrl = None,
    as_json: options.Json = False,
) -> None:
    """List calls that were charged an estimate, because their usage was lost."""
    start, end = options.window(since, until)
    opened = options.connect(store)
    if as_json:
        emit_rows(opened._unconfirmed(tenant, start, end, None))
    elif not (charges := opened.unconfirmed(tenant=tenant, since=start, until=end, limit=limit + 1)):
        say("No unconfirmed charges.")
    else:
        rows = (
            [
                *(
                    step.id,
                    short_id(step.run_id),
                    moment(step.started),
                    step.tenant or "",
                    clipped(step.name),
                ),
                *(f"{step.usage.tokens:,}", cost(step.usage)),
            ]
            for step in charges[-limit:]
        )
        table(["=charge", "=run", "started (UTC)", "tenant", "name", ">tokens", ">cost"], rows)
        if len(charges) > limit:
            say(f"These are the newest {limit:,}. Raise --limit for more.")
        else:
            total = dollars(sum(step.usage.usd for step in charges))
            say(f"{counted(len(charges), 'unconfirmed charge')}, ~{total} in all.")
        say("Enter what the provider billed with `tenants correct CHARGE DOLLARS` or `tenants correct-all`.")


@app.command()
def correct(
    charge: Annotated[str, typer.Argument(metavar="CHARGE", help="An id from `tenants unconfirmed`.")],
    usd: Annotated[str, typer.Argument(metavar="DOLLARS")],
    input_tokens: Tokens = None,
    output_tokens: Tokens = None,
    store: options.StoreUrl = None,
    as_json: options.Json = False,
) -> None:
    """Replace an unconfirmed charge with what the provider billed."""
    amount = options.read("DOLLARS", usd, parse_dollars)
    options.connect(store).correct(charge, usd=amount, input_tokens=input_tokens, output_tokens=output_tokens)
    done(as_json, f"Corrected charge {charge} to {dollars(amount)}.", charge=charge, usd=amount)


@app.command()
def correct_all(
    usd: Annotated[str, typer.Argument(metavar="DOLLARS", help="What was billed for all of them together.")],
    since: Annotated[
        str, typer.Option(metavar="TIME", help="Started from then: an age such as 2h, or a time.")
    ],
    until: options.Until = None,
    tenant: options.Tenant = None,
    input_tokens: Tokens = None,
    output_tokens: Tokens = None,
    store: options.StoreUrl = None,
    as_json: options.Json = False,
) -> None:
    """Correct every unconfirmed charge in a span of time, as after an outage."""
    amount = options.read("DOLLARS", usd, parse_dollars)
    start, end = options.read("--since", since, options.parse_time), options.window(since, until)[1]
    count = options.connect(store).correct_all(
        usd=amount,
        since=start,
        until=end,
        tenant=tenant,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
    )
    if not count:
        raise LookupError("There is no unconfirmed charge in that span of time.")
    message = f"Corrected {counted(count, 'charge')} to {dollars(amount)} in all."
    done(as_json, message, corrected=count, usd=amount)
