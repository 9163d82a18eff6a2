"""A store as an operator sees it."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from heapq import nlargest
from itertools import accumulate, pairwise
from operator import attrgetter
from types import MappingProxyType

from pydantic_core import from_json

from loopbound.reports import arguments
from loopbound.reports.live import LiveRecord, live_records
from loopbound.reports.records import (
    RunFigures,
    RunRecord,
    StepRecord,
    TenantRecord,
    run_record,
    step_record,
    step_records,
    tenant_record,
)
from loopbound.reports.spend import FIRST_DAY, SpendRecord, add_up, check_groups
from loopbound.stores import backend_for
from loopbound.stores.approvals import PREFIX, Pending
from loopbound.stores.backend import Backend, Control, Query, SharedBalance, SpendQuery
from loopbound.stores.unnamed import Unnamed
from loopbound.values.amounts import ZERO, to_units, to_usd
from loopbound.values.caps import check_key
from loopbound.values.decision import Decision, Grant, as_decision
from loopbound.values.outcome import ApprovalRequest
from loopbound.values.periods import is_current


def open_store(url: str | None = None) -> "Store":
    """The store at `url`, or at $LOOPBOUND_STORE, or else the runs and caps of budgets that name no store.

    Args:
        url: `"memory"`, `"sqlite:///path"` or `"postgresql://..."`.
    """
    url = url if url is not None else os.environ.get("LOOPBOUND_STORE") or None
    return Store(Unnamed() if url is None else backend_for(url))


class Store:
    """Reads the record of runs, and acts on live ones from any process. `open_store` returns one.

    A method raises `StoreError` if the store cannot be used or does not exist, and `LookupError` if
    what it names is not there. Only `set_cap` and `freeze` create a store.

    Args:
        backend: The core's connection. Only `open_store` makes a `Store`.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def stop_run(self, run_id: str, reason: str = "no reason given") -> bool:
        """Stop a run and the runs below it. Returns False if it had already finished.

        Args:
            run_id: The run's id.
            reason: Why, for the stop's message.
        """
        stopped = self._backend.kill(check_key("run_id", run_id), arguments.reason("reason", reason))
        if stopped is None:
            raise _no_run(run_id)
        return stopped

    def freeze(self, tenant: str, reason: str = "no reason given") -> None:
        """Stop every run under a tenant or a cap's key, now and until `unfreeze`.

        Args:
            tenant: A tenant, or a cap's key.
            reason: Why, for the message of each stop.
        """
        self._backend.control(check_key("tenant", tenant), frozen=arguments.reason("reason", reason))

    def unfreeze(self, tenant: str) -> None:
        """Let runs under a frozen tenant or key make calls again.

        Args:
            tenant: A tenant, or a cap's key.
        """
        self._backend.control(check_key("tenant", tenant), frozen=None)

    def set_cap(self, tenant: str, usd: Decimal | float | str) -> None:
        """Give a tenant or a cap's key its own limit for each period, in place of the budget's.

        Args:
            tenant: A tenant, or a cap's key.
            usd: The new limit, in dollars.
        """
        self._backend.control(
            check_key("tenant", tenant), usd=to_units(Grant.model_validate({"usd": usd}).usd)
        )

    def clear_cap(self, tenant: str) -> None:
        """Go back to the budget's limit.

        Args:
            tenant: A tenant, or a cap's key.
        """
        self._backend.control(check_key("tenant", tenant), usd=None)

    def tenants(
        self, tenant: str | None = None, *, past: bool = False, limit: int | None = None
    ) -> list[TenantRecord]:
        """The current balance of each tenant and cap's key, in order of name.

        Args:
            tenant: Only this tenant or key.
            past: Give a balance for every period, and not only for the current one.
            limit: The most to give. With it, the frozen come first and then the dearest.
        """
        return [tenant_record(*pair) for pair in self._balances(tenant, past, limit)]

    def _balances(
        self, tenant: str | None, past: bool, limit: int | None
    ) -> Iterator[tuple[SharedBalance, Control]]:
        """`tenants` without the cost of its records, for a command that lists a hundred thousand."""
        arguments.check_limit(limit)
        now, balances, controls = self._backend.shared(
            None if tenant is None else check_key("tenant", tenant)
        )
        current = {period for period in {each.period for each in balances} if past or is_current(period, now)}
        balances = [balance for balance in balances if balance.period in current]
        idle = controls.keys() - {balance.key for balance in balances}
        balances += [SharedBalance(key, "", ZERO, ZERO, False, None) for key in idle]
        balances.sort(key=attrgetter("key", "period"))
        if limit is not None:
            frozen = {key for key, control in controls.items() if control.frozen}
            balances = nlargest(limit, balances, key=lambda each: (each.key in frozen, each.spent.usd))
        unset = Control()
        return ((balance, controls.get(balance.key, unset)) for balance in balances)

    def approvals(self) -> list[ApprovalRequest]:
        """The questions that runs are waiting on."""
        waiting = [
            Pending.model_validate_json(text) for _, text in sorted(self._backend.values(PREFIX).items())
        ]
        return [pending.request for pending in waiting if pending.decision is None]

    def answer(self, run_id: str, decision: bool | Decision, *, request_id: str | None = None) -> None:
        """Answer a run's question. With `request_id`, only if that is still the question being asked.

        Args:
            run_id: The run that asks.
            decision: True grants, and False abandons.
            request_id: The `id` of the `ApprovalRequest` that the person saw.
        """
        key, answer = PREFIX + check_key("run_id", run_id), as_decision(decision)
        while text := self._backend.values(key).get(key):
            pending = Pending.model_validate_json(text)
            if pending.decision is not None:
                raise LookupError(f"The question of run {run_id!r} has already been answered.")
            if request_id not in (None, pending.request.id):
                raise LookupError(f"Run {run_id!r} is now asking a different question.")
            if bound := pending.lacks(answer):
                raise ValueError(
                    f"Run {run_id!r} has used up its {bound}, so this answer would end it. "
                    f"Also grant {bound}=MORE."
                )
            answered = pending.model_copy(update={"decision": answer}).dump()
            if self._backend.compare_and_set(key, text, answered):
                return
        raise LookupError(f"Run {run_id!r} is not waiting for an answer.")

    def unconfirmed(
        self,
        *,
        tenant: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int | None = None,
    ) -> list[StepRecord]:
        """Calls that were charged an estimate, because their usage was lost or their process died.

        They are in the order that they started.

        Args:
            tenant: Only this tenant's calls.
            since: Only those that started at this time or later.
            until: Only those that started before this time.
            limit: Only this many of the newest.
        """
        return list(self._unconfirmed(tenant, since, until, limit))

    def _unconfirmed(
        self, tenant: str | None, since: datetime | None, until: datetime | None, limit: int | None
    ) -> Iterator[StepRecord]:
        arguments.check_limit(limit)
        return map(
            step_record, self._backend.unconfirmed(arguments.charge_query(tenant, since, until), limit)
        )

    def _count_unconfirmed(self) -> int:
        return self._backend.count_unconfirmed()

    def correct(
        self,
        step_id: str,
        *,
        usd: Decimal | float | str,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
    ) -> None:
        """Replace an unconfirmed charge with what the provider billed. Tokens left out stay as they are.

        Args:
            step_id: The charge, from `unconfirmed`.
            usd: The dollars that were billed.
            input_tokens: The input that was billed.
            output_tokens: The output that was billed.
        """
        changes = arguments.billed(usd, input_tokens, output_tokens)
        if not self._backend.correct(check_key("step_id", step_id), changes):
            raise LookupError(f"There is no unconfirmed charge {step_id!r}.")

    def correct_all(
        self,
        *,
        usd: Decimal | float | str,
        since: datetime,
        until: datetime | None = None,
        tenant: str | None = None,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
    ) -> int:
        """Correct the unconfirmed charges that started in a span of time, and return how many.

        Each figure is what the provider billed for them together. It is shared out in proportion
        to the estimates.

        Args:
            usd: The dollars that were billed.
            since: The start of the span.
            until: Its end, or None for no end.
            tenant: Only this tenant's charges.
            input_tokens: The input that was billed.
            output_tokens: The output that was billed.
        """
        billed = arguments.billed(usd, input_tokens, output_tokens)
        arguments.unix_seconds("since", since)
        charges = list(self._backend.unconfirmed(arguments.charge_query(tenant, since, until)))
        shares = {
            field: _shares(total, [getattr(charge.step.amounts, field) for charge in charges])
            for field, total in billed.items()
        }
        return sum(
            self._backend.correct(charge.id, {field: shares[field][index] for field in shares})
            for index, charge in enumerate(charges)
        )

    def runs(
        self,
        *,
        name: str | None = None,
        tenant: str | None = None,
        status: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int | None = 100,
        nested: bool = False,
    ) -> list[RunRecord]:
        """Runs that started from `since` and before `until`, newest first.

        Args:
            name: Only runs whose budget has this name.
            tenant: Only this tenant's runs.
            status: Only runs with this `Status`, or `"running"`.
            since: Only those that started at this time or later.
            until: Only those that started before this time.
            limit: Only this many of the newest, or None for all.
            nested: Also give the runs that are inside others.
        """
        query = arguments.run_query(name, tenant, status, since, until, limit, nested)
        return [run_record(found) for found in self._backend.runs(query)]

    def figures(
        self,
        *,
        name: str | None = None,
        tenant: str | None = None,
        status: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int | None = None,
        nested: bool = False,
    ) -> Iterator[RunFigures]:
        """The numbers of the same runs as `runs`, read as they are asked for.

        Args:
            name: Only runs whose budget has this name.
            tenant: Only this tenant's runs.
            status: Only runs with this `Status`, or `"running"`.
            since: Only those that started at this time or later.
            until: Only those that started before this time.
            limit: Only this many of the newest, or None for all.
            nested: Also give the runs that are inside others.
        """
        rows = self._backend.figures(arguments.run_query(name, tenant, status, since, until, limit, nested))

        def convert() -> Iterator[RunFigures]:
            for row in rows:
                spent = from_json(row[9])
                spent[5] = to_usd(spent[5])
                yield tuple.__new__(RunFigures, (*row[:6], _limits(row[6]), row[7], row[8], *spent))

        return convert()

    def run(self, run_id: str) -> RunRecord:
        """The record of one run.

        Args:
            run_id: The run's id.
        """
        for found in self._backend.runs(Query(check_key("run_id", run_id), nested=True)):
            return run_record(found)
        raise _no_run(run_id)

    def steps(self, run_id: str) -> list[StepRecord]:
        """The calls of a run and of the runs below it, in the order that they started.

        Args:
            run_id: The run's id.
        """
        return step_records(self._backend.steps(self.run(run_id).run_id))

    def live(self, *, name: str | None = None, tenant: str | None = None) -> list[LiveRecord]:
        """The outermost runs that are running now, newest first, and what each is doing.

        Args:
            name: Only runs whose budget has this name.
            tenant: Only this tenant's runs.
        """
        running = self._backend.runs(Query(status="running", nested=True))
        records = live_records(running, self._backend.open_calls())
        return [
            each for each in records if name in (None, each.run.name) and tenant in (None, each.run.tenant)
        ]

    def spend(
        self,
        by: Sequence[str] = ("tenant",),
        *,
        name: str | None = None,
        tenant: str | None = None,
        since: date | None = None,
        until: date | None = None,
    ) -> list[SpendRecord]:
        """What was spent from the UTC day `since` and before `until`, by tenant, model, day or name.

        Args:
            by: What to group by: any of `"tenant"`, `"model"`, `"day"` and `"name"`.
            name: Only runs whose budget has this name.
            tenant: Only this tenant's runs.
            since: The first day.
            until: The day after the last.
        """
        days = (
            arguments.day_number("since", since or FIRST_DAY),
            arguments.day_number("until", until or date.max),
        )
        query = SpendQuery(
            check_groups(by), *days, tenant and check_key("tenant", tenant), name and check_key("name", name)
        )
        return add_up(self._backend.spend(query), query.by)

    def prune(self, before: datetime) -> int:
        """Forget the runs that ended before a time, and return how many. No tenant's balance changes.

        Args:
            before: The time.
        """
        return self._backend.prune(arguments.unix_seconds("before", before))


def _shares(total: int, weights: list[int]) -> list[int]:
    """Whole numbers in proportion to `weights`, which add up to `total` exactly."""
    sums = list(accumulate(weights if any(weights) else [1] * len(weights), initial=0))
    return [total * after // sums[-1] - total * before // sums[-1] for before, after in pairwise(sums)]


def _no_run(run_id: str) -> LookupError:
    return LookupError(f"There is no run {run_id!r} in the store.")


@lru_cache(maxsize=256)
def _limits(text: str) -> Mapping[str, Decimal]:
    return MappingProxyType({bound: Decimal(limit) for bound, limit in json.loads(text).items()})
