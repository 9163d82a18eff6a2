"""Tell listeners of each call, and of a bound that is nearly used."""

from collections.abc import Sequence

from loopbound.admission.accounts import RunAccount
from loopbound.admission.actions import warn_instead
from loopbound.admission.breach import tell_if_nearly_used
from loopbound.state import events
from loopbound.state.run import RunState
from loopbound.stores.ledger import Balance, Step
from loopbound.values.amounts import Amounts
from loopbound.values.outcome import Usage


def after_hold(accounts: Sequence[RunAccount], balances: Sequence[Balance], held: Amounts) -> None:
    """Only the ledger knows a shared account's balance, and it gives that with each hold."""
    for each, balance in zip(accounts, balances, strict=True):
        for field, limit in zip(Amounts._fields, balance.limits, strict=True) if each.bound else ():
            if limit is None or not getattr(held, field):
                continue
            used = getattr(balance.spent, field)
            if each.account.shadow and used >= limit:
                warn_instead(each.run, each.breach(field, balance).stop)
            if each.bound != "checkpoint_every" and events.has_listeners(each.run):
                tell_if_nearly_used(each.run, each.bound, field, used, limit, each.account.key)


def after_step(run: RunState, kind: str, name: str, label: str, step: Step) -> None:
    usage = Usage._of(step.amounts, step.seconds, step.estimated)
    fields = {"subject": name, "label": label, "detail": step.error or "", "usage": usage}
    events.emit(run, "tool_call" if kind == "tool" else "model_call", **fields)
    for each in run.chain:
        for field, used in zip(Amounts._fields, each.tally.spent, strict=True):
            if field in each.bounds.limit:
                tell_if_nearly_used(each, field, field, used, each.bounds.limit[field])
