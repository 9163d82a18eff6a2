"""The accounts that a call draws on, and the bound that each stands for."""

from typing import NamedTuple

from loopbound.state.bounds import as_figure
from loopbound.state.breach import Breach, share, used_up
from loopbound.state.run import RunState
from loopbound.stores.ledger import Account, Balance, Mode
from loopbound.values.amounts import ZERO, Amounts, Limits, to_units
from loopbound.values.outcome import Stop
from loopbound.values.periods import local_time, period_words


class RunAccount(NamedTuple):
    """An account in the ledger, with the run whose budget names it."""

    run: RunState
    account: Account
    bound: str = ""
    """Empty for a run's total, where each field is its own bound."""

    def bound_of(self, field: str) -> str:
        return self.bound or field

    def keeping(self, room: Amounts) -> "RunAccount":
        """The same account, leaving `room` for a wrap-up in each field whose action is to wrap up."""
        action = self.run.bounds.action
        keep = (
            n if n and action(self.bound_of(f)) == "wrap_up" else 0
            for f, n in zip(room._fields, room, strict=True)
        )
        return self._replace(account=self.account._replace(keep=self.account.keep.plus(Amounts._make(keep))))

    def breach(self, field: str, balance: Balance, why: str = "") -> Breach:
        run, key = self.run, self.account.key
        used, limit = getattr(balance.spent, field), getattr(balance.limits, field)
        if field in ("model_calls", "tool_calls"):
            used += getattr(balance.held, field)
        if not self.bound:
            return used_up(run, field, used, why)
        grant, amount = f"{field}@{key}", limit
        if self.bound == "checkpoint_every":
            grant, amount = self.bound, run.bounds.base[self.bound]
            detail = f"Reached a checkpoint after {used:,} model calls."
        elif self.bound == "tools":
            name = key.removeprefix("tool:")
            amount -= run.bounds.grants.get(grant, 0)
            detail = f'Stopped after {used:,} of {limit:,} calls of tool "{name}". '
            detail += "Raise its ToolRule(calls=...) if the task needs more."
        else:
            owner = "tenant" if self.bound == "tenant_usd" else "the shared cap"
            detail = f'Stopped because {owner} "{key}" has used {share(field, used, limit)}'
            detail += f"{period_words(self.account.period)}{why}. Raise that cap to go on."
        # A new period is no help to an account that is allowed nothing.
        resets_at = (
            local_time(self.account.period, balance.resets_at) if balance.resets_at and limit else None
        )
        stop = Stop(
            bound=self.bound,
            limit=as_figure(field, limit),
            used=as_figure(field, used),
            detail=detail,
            resets_at=resets_at,
        )
        return Breach(run, stop, grant, amount)


def totals(run: RunState) -> list[RunAccount]:
    """Each run's total and each shared cap, from `run` upwards."""
    accounts: dict[object, RunAccount] = {}
    for each in run.chain:
        accounts[each] = RunAccount(each, Account(each.id, "", each.bounds.held))
        for bound, cap in each.caps:
            usd = None if cap.usd is None else to_units(cap.usd)
            limits = Limits(model_calls=cap.model_calls, tokens=cap.tokens, usd=usd)
            keep = ZERO
            # An operator can replace the limit, so take a grant off the spend instead.
            if grants := each.bounds.grants:
                keep = Amounts._make(-grants.get(f"{field}@{cap.key}", 0) for field in Amounts._fields)
            shadow: Mode = "warn" if each.bounds.action(bound) == "warn" else "enforce"
            named = RunAccount(each, Account(None, cap.key, limits, cap.schedule, keep, shadow), bound)
            same = accounts.get((cap.key, cap.schedule))
            accounts[cap.key, cap.schedule] = _stricter(same, named) if same else named
    return list(accounts.values())


def _stricter(inner: RunAccount, outer: RunAccount) -> RunAccount:
    """One account that was named twice is drawn on once, under the lower of each limit."""
    if inner.account.mode != outer.account.mode:
        return inner if outer.account.mode == "warn" else outer
    limits = inner.account.limits.lower(outer.account.limits)
    owner = outer if limits == outer.account.limits else inner
    return owner._replace(account=owner.account._replace(limits=limits))


def checkpoints(run: RunState) -> list[RunAccount]:
    return [
        _part(each, "checkpoint", Limits(model_calls=limit), "checkpoint_every")
        for each in run.chain
        if (limit := each.bounds.limit.get("checkpoint_every")) is not None
    ]


def tool_caps(run: RunState, tool: str) -> list[RunAccount]:
    key = f"tool:{tool}"
    return [
        _part(each, key, Limits(tool_calls=calls + each.bounds.grants.get(f"tool_calls@{key}", 0)), "tools")
        for each in run.chain
        if (calls := each.bounds.tool_rule(tool).calls) is not None
    ]


def _part(run: RunState, key: str, limits: Limits, bound: str) -> RunAccount:
    return RunAccount(
        run,
        Account(run.id, key, limits, mode="warn" if run.bounds.action(bound) == "warn" else "enforce"),
        bound,
    )
