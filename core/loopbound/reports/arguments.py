"""Check what an operator passes to a `Store`, and put it in the stores' own terms."""

from datetime import date, datetime

from loopbound.reports.spend import FIRST_DAY
from loopbound.stores.backend import ChargeQuery, Query
from loopbound.stores.text import readable
from loopbound.values.amounts import to_units
from loopbound.values.caps import check_key
from loopbound.values.decision import Grant
from loopbound.values.outcome import Status

STATUSES = ("running", "crashed", *(status.value for status in Status))


def billed(usd: object, input_tokens: int | None, output_tokens: int | None) -> dict[str, int]:
    tokens = {"input_tokens": input_tokens, "output_tokens": output_tokens}
    given = Grant.model_validate({"usd": usd} | {k: v for k, v in tokens.items() if v is not None})
    return given.model_dump(exclude_unset=True) | {"usd": to_units(given.usd)}


def charge_query(tenant: str | None, since: datetime | None, until: datetime | None) -> ChargeQuery:
    query = run_query(None, tenant, None, since, until, None, False)
    return ChargeQuery(query.tenant, query.since, query.until)


def reason(field: str, text: object) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{field} must be a string, not {type(text).__name__}.")
    return readable(text) or "no reason given"


def unix_seconds(field: str, when: object) -> float:
    if not isinstance(when, datetime):
        raise TypeError(f"{field} must be a datetime, not {type(when).__name__}.")
    return when.timestamp()


def day_number(field: str, day: object) -> int:
    if not isinstance(day, date) or isinstance(day, datetime):
        raise TypeError(f"{field} must be a date, not {type(day).__name__}: spend is kept by whole days.")
    return (day - FIRST_DAY).days


def check_limit(limit: int | None) -> None:
    if limit is not None and (type(limit) is not int or limit < 0):
        raise ValueError(f"limit must be None or a whole number from 0, not {limit!r}.")


def run_query(
    name: str | None,
    tenant: str | None,
    status: str | None,
    since: datetime | None,
    until: datetime | None,
    limit: int | None,
    nested: bool,
) -> Query:
    if status is not None and status not in STATUSES:
        raise ValueError(f"status must be one of {', '.join(STATUSES)}, not {status!r}.")
    check_limit(limit)
    return Query(
        name=name and check_key("name", name),
        tenant=None if tenant is None else check_key("tenant", tenant),
        status=status and str(status),
        since=None if since is None else unix_seconds("since", since),
        until=None if until is None else unix_seconds("until", until),
        limit=limit,
        nested=nested,
    )
