"""What an operator can read of, and do to, the ledger of one process."""

import json
from collections import deque
from collections.abc import Iterable
from copy import copy
from functools import partial
from typing import Any

from loopbound.stores.backend import (
    START,
    Backend,
    ChargeQuery,
    Control,
    DaySpend,
    Figures,
    FoundRun,
    FoundStep,
    Query,
    SharedBalance,
    SpendQuery,
    corrected,
    last,
)
from loopbound.stores.ledger import (
    CallRecord,
    StoreError,
)
from loopbound.stores.memory import KEPT_STEPS, MemoryLedger, MemoryRun
from loopbound.stores.text import optional, readable


class MemoryStore(MemoryLedger, Backend):
    def kill(self, run_id: str, reason: str) -> bool | None:
        with self._lock:
            if (run := self._runs.get(run_id)) is None:
                return None
            stopped = run.kill(reason, self.clock())
            if stopped and run.finished:
                self._shelve(run)
            return stopped

    def control(self, key: str, **changes: Any) -> None:
        with self._lock:
            self._controls[key] = self._controls.get(key, Control())._replace(**changes)
            if self._controls[key] == Control():
                del self._controls[key]

    def shared(self, key: str | None) -> tuple[float, list[SharedBalance], dict[str, Control]]:
        with self._lock:
            balances = [
                SharedBalance(*slot, cell.spent, cell.held, bool(cell.estimates), cell.usd_limit)
                for slot, cell in self._shared.items()
                if key in (None, slot[0])
            ]
            return self.clock(), balances, {k: c for k, c in self._controls.items() if key in (None, k)}

    def values(self, prefix: str) -> dict[str, str]:
        with self._lock:
            return {key: value for key, value in self._values.items() if key.startswith(prefix)}

    def unconfirmed(self, query: ChargeQuery, newest: int | None = None) -> list[FoundStep]:
        with self._lock:
            charges = [found for found, _ in self._estimates.values() if _is_asked_for(found, query)]
        return last(sorted(charges, key=START), newest)

    def count_unconfirmed(self) -> int:
        return len(self.unconfirmed(ChargeQuery()))

    def correct(self, hold_id: str, changes: dict[str, int]) -> bool:
        return self._replace(hold_id, partial(corrected, changes=changes), "corrected")

    def runs(self, query: Query) -> list[FoundRun]:
        with self._lock:
            found = []
            for run in [run for run in reversed(self._runs.values()) if _matches(run, query)][: query.limit]:
                run = copy(run)
                if run.status == "running":
                    run.seconds = self.clock() - run.started - run.paused
                found.append(FoundRun(run, run.status, run.cells[""].spent, bool(run.cells[""].estimates)))
            return found

    def figures(self, query: Query) -> Iterable[Figures]:
        for run, status, spent, _ in self.runs(query):
            run_id, _root, _parent, name, task, tenant, limits, _seed = run.start
            ending = status, run.stop.bound if run.stop else None, json.dumps(dict(limits))
            yield (
                run_id,
                readable(name),
                tenant,
                optional(task),
                *ending,
                run.started,
                run.seconds,
                json.dumps(spent),
            )

    def steps(self, run_id: str) -> list[FoundStep]:
        with self._lock:
            top = self._runs.get(run_id)

            def under(run: MemoryRun | None) -> bool:
                seen = set()
                while run and run is not top and run not in seen:
                    seen.add(run)
                    parent = self._runs.get(run.start.parent_id or "")
                    run = parent or self._runs.get(run.start.root_id)
                return top is not None and run is top

            return [found for run, found in self._calls() if under(run)]

    def _calls(self) -> Iterable[tuple[MemoryRun, FoundStep]]:
        """The steps that are still kept, then the open holds."""
        for hold_id, run, *about, step in list(self._steps):
            if estimate := self._estimates.get(hold_id):
                yield run, estimate.found
            else:
                yield (
                    run,
                    FoundStep._make([hold_id, run.start.run_id, run.start.tenant, *about, "settled", step]),
                )
        for h, _, started in list(self._holds.values()):
            if owner := self._runs.get(h.run_id):
                head = h.id, h.run_id, owner.start.tenant, started, h.kind, h.name, h.label
                yield owner, FoundStep(*head, "open", CallRecord(h.amounts))

    def open_calls(self) -> list[FoundStep]:
        with self._lock:
            return [found.so_far(self.clock()) for _, found in self._calls() if found.state == "open"]

    def spend(self, query: SpendQuery) -> Iterable[DaySpend]:
        raise StoreError("The memory store keeps no totals by day. Use sqlite:/// or postgresql://.")

    def prune(self, before: float) -> int:
        with self._lock:
            runs = self._runs.values()
            roots = {r.start.root_id for r in runs if r.busy or r.seen >= before}
            roots |= {r.start.run_id for r in runs if not r.finished}
            old = [r.start.run_id for r in runs if r.finished and r.start.root_id not in roots]
            for run_id in old:
                self._forget(run_id)
            kept = [step for step in self._steps if step[1].start.run_id in self._runs]
            self._steps = deque(kept, maxlen=KEPT_STEPS)
            pruned = set(old)
            for hold_id in [each for each, (found, _) in self._estimates.items() if found.run_id in pruned]:
                del self._estimates[hold_id]
            return len(old)


def _is_asked_for(found: FoundStep, query: ChargeQuery) -> bool:
    return (
        found.state == "unconfirmed"
        and query.tenant in (None, found.tenant)
        and (query.since is None or found.started >= query.since)
        and (query.until is None or found.started < query.until)
    )


def _matches(run: MemoryRun, query: Query) -> bool:
    start = run.start
    return (
        query.run_id in (None, start.run_id)
        and query.name in (None, start.name)
        and query.tenant in (None, start.tenant)
        and query.status in (None, run.status)
        and (query.since is None or run.started >= query.since)
        and (query.until is None or run.started < query.until)
        and (query.nested or start.parent_id is None)
    )
