"""Reading calls, settled or still held, in one shape. In the SQL, `s` is the step or the hold."""

from collections.abc import Sequence
from typing import Any

from loopbound.stores.backend import FoundStep
from loopbound.stores.ledger import CallRecord
from loopbound.stores.sql.books import HELD, LAPSED, PREPAID, SETTLED, UNCONFIRMED, unpack

# Not a join, which PostgreSQL may plan as a pass over every run.
TENANT = "(SELECT tenant FROM loopbound_runs r WHERE r.id = s.run_id)"

_ABOUT = f"s.id, s.run_id, {TENANT}, s.started, s.kind, s.name, s.label, s.state, s.amounts"
STEP_COLUMNS = f"{_ABOUT}, {', '.join(f's.{field}' for field in CallRecord._fields[1:])}"
HOLD_COLUMNS = f"{_ABOUT}, 0, CASE WHEN s.state = '{UNCONFIRMED}' THEN 1 ELSE 0 END"
_STATES = {HELD: "open", PREPAID: "open", LAPSED: SETTLED}


def found_step(row: Sequence[Any]) -> FoundStep:
    state, amounts, seconds, estimated, *rest = row[7:]
    step = CallRecord(unpack(amounts), seconds, bool(estimated), *rest)
    return FoundStep._make([*row[:7], _STATES.get(state, state), step])
