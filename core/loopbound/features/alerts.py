"""Tell listeners of each call, and of a bound that is nearly used."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from loopbound.calls.call import Call
from loopbound.calls.hooks import Hooks
from loopbound.calls.plugin import Plugin
from loopbound.state import events
from loopbound.state.accounts import RunAccount
from loopbound.state.breach import share
from loopbound.state.effects import Routine, in_store
from loopbound.state.run import RunState
from loopbound.stores.ledger import CallRecord, Ledger, StoreError
from loopbound.values.amounts import Amounts
from loopbound.values.outcome import Usage
from loopbound.values.periods import period_words

_PREFIX = "alert:"


class Alert(NamedTuple):
    run: RunState
    bound: str
    threshold: float
    detail: str
    key: str = ""


class Alerts(Plugin):
    replaces_outer = True

    @staticmethod
    def is_wanted(run: RunState) -> bool:
        return events.has_listeners(run)

    def for_model(self, call: Call) -> Hooks[Call]:
        return _Tell(call)

    for_tool = for_model


class _Tell(Hooks[Call]):
    def after(self, record: CallRecord | None) -> Routine[None]:
        if not record:
            return
        hold, usage = self.call.hold, Usage._of(record.amounts, record.seconds, record.estimated)
        events.emit(
            hold.run,
            "tool_call" if hold.kind == "tool" else "model_call",
            subject=hold.name,
            label=hold.label,
            host=hold.host,
            detail=record.error or "",
            usage=usage,
            cached_tokens=record.cached,
        )
        yield from _after_charge(hold.run, hold.accounts, record.amounts)


def _after_charge(run: RunState, accounts: Sequence[RunAccount], charge: Amounts) -> Routine[None]:
    """Tell of each threshold that the accounts of a settled call have now reached."""
    for above in run.chain:
        for field, used in zip(Amounts._fields, above.tally.spent, strict=True):
            if field in above.bounds.limit:
                tell(new_to_the_run(above, field, field, used, above.bounds.limit[field]))
    shared = []
    for each in filter(lambda each: events.has_listeners(each.run), accounts):
        key, calls = each.account.key, each.account.limits.tool_calls
        if each.bound == "tools" and calls:
            used = each.run.tally.tools[key.removeprefix("tool:")]
            tell(new_to_the_run(each.run, "tools", "tool_calls", used, calls, f' of "{key}"'))
        elif each.account.run_id is None and _thresholds(each.run):
            shared.append(each)
    # Only the store knows what other runs have spent meanwhile. If it is down, a later call tells.
    if shared and (charge.model_calls or charge.tokens or charge.usd) and not _store_is_down(run):
        claimed: list[Alert] = []  # filled in place, since a cancelled task never gets a result
        try:
            with suppress(StoreError):
                yield in_store(run, _claim_those_due, run.ledger, shared, claimed)
        finally:
            tell(claimed)


def new_to_the_run(
    run: RunState, bound: str, field: str, used: int, limit: int, whose: str = ""
) -> list[Alert]:
    """The thresholds of one of a run's own bounds that are reached for the first time."""
    return [
        Alert(run, bound, threshold, f"Used {share(field, used, limit)}{whose}.")
        for threshold in _reached(run, used, limit)
        if run.once(f"nearly:{field}:{threshold}{whose}")
    ]


def tell(alerts: Sequence[Alert]) -> None:
    for run, bound, threshold, detail, key in alerts:
        events.emit(run, "nearly_used", subject=bound, detail=detail, key=key, threshold=threshold)


def _thresholds(run: RunState) -> Sequence[float]:
    while run.parent and "alert_at" not in run.budget.model_fields_set:
        run = run.parent
    return run.budget.alert_at


def _reached(run: RunState, used: int, limit: int) -> list[float]:
    part = used / limit if limit else math.inf
    return [threshold for threshold in _thresholds(run) if part >= threshold] if used else []


def _store_is_down(run: RunState) -> bool:
    reason = run.stopped()
    return run.tree.missed_store or bool(reason and reason.stop.bound == "store")


def _claim_those_due(ledger: Ledger, accounts: Sequence[RunAccount], claimed: list[Alert]) -> None:
    for each, balance in zip(accounts, ledger.balances([each.account for each in accounts]), strict=True):
        run, key, period = each.run, each.account.key, each.account.period
        for field, limit, used in zip(Amounts._fields, balance.limits, balance.spent, strict=True):
            if limit is None:
                continue
            for threshold in _reached(run, used, limit):
                # A run that only telemetry listens to must not use up the alert of a run with on_event.
                name = json.dumps([key, period, field, limit, threshold, bool(run.listeners)])
                ends = balance.resets_at or math.inf
                if run.once(f"{name}{ends}") and _claim(run.store, _PREFIX + name, ends):
                    detail = f'Used {share(field, used, limit)} of "{key}"{period_words(period)}.'
                    claimed.append(Alert(run, each.bound, threshold, detail, key))


def _claim(ledger: Ledger, name: str, period_ends: float) -> bool:
    """True for one caller in each period. The store keeps the end of the last period that had this alert."""

    def is_new(last: str | None) -> bool:
        return last is None or float(last) < period_ends

    # Most runs find it told already, and reading takes no lock.
    return is_new(ledger.get(name)[0]) and is_new(
        ledger.update(name, lambda last, _: str(period_ends) if is_new(last) else last)
    )
