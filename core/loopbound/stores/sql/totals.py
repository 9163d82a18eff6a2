"""What was spent, by day, tenant, name and model. It is added up as calls settle, and outlives a prune."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

from loopbound.stores.backend import DAY, DaySpend, SpendQuery
from loopbound.stores.ledger import CallRecord
from loopbound.stores.sql.database import Database, Transaction, digest

_SHARDS = 16
_SUMS = DaySpend._fields[4:]
_ADD = f"""INSERT INTO loopbound_spend (id, {", ".join(DaySpend._fields)})
    VALUES (?{", ?" * len(DaySpend._fields)}) ON CONFLICT (day, id)
    DO UPDATE SET {", ".join(f"{name} = loopbound_spend.{name} + excluded.{name}" for name in _SUMS)}"""
_NEXT_DAY = "SELECT min(day) FROM loopbound_spend WHERE day > ? AND day < ?"


class Charge(NamedTuple):
    """A call's cost going into the totals or, with a `sign` of -1, out of them."""

    run_id: str
    started: float
    kind: str
    name: str
    step: CallRecord
    sign: int = 1


def add(tx: Transaction, charge: Charge, tenant: str, budget: str) -> None:
    amounts, estimated = charge.step.amounts, charge.step.estimated
    if charge.kind == "tool" and not amounts.usd:
        return
    model = f"tool:{charge.name}" if charge.kind == "tool" else charge.name
    # A tenant's calls take turns already. Those of no tenant would all wait for one row.
    shard = 0 if tenant else zlib.crc32(charge.run_id.encode()) % _SHARDS
    tokens = amounts.input_tokens, charge.step.cached, amounts.output_tokens
    sums = amounts.model_calls + amounts.tool_calls, *tokens, amounts.usd, estimated, amounts.usd * estimated
    key = digest(tenant, budget, model, str(shard)), int(charge.started // DAY), tenant, budget, model
    tx.write(_ADD, *key, *(str(charge.sign * each) for each in sums))  # as text, which has no 64-bit limit


def read(db: Database, query: SpendQuery) -> Iterator[DaySpend]:
    """A day at a time, so that no transaction is long."""
    tests = {"tenant = ?": query.tenant, "name = ?": query.name}
    tests = {test: value for test, value in tests.items() if value is not None}
    keys = [key if key in query.by else "''" for key in ("tenant", "name", "model")]
    sql = f"""SELECT day, {", ".join([*keys, *(f"sum({name})" for name in _SUMS)])} FROM loopbound_spend
        WHERE {" AND ".join(["day = ?", *tests])} GROUP BY {", ".join(dict.fromkeys(["day", *query.by]))}"""
    day = query.first_day - 1
    while (day := db.read((_NEXT_DAY, day, query.end_day))[0][0][0]) is not None:
        for row in db.read((sql, day, *tests.values()))[0]:
            yield tuple.__new__(DaySpend, (*row[:4], *map(int, row[4:])))
