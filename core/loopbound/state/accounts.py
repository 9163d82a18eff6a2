"""The accounts that a call draws on, and the bound that each stands for."""

from typing import NamedTuple

from loopbound.state.bounds import as_figure
from loopbound.state.breach import Breach, fitting, quantity, share, used_up
from loopbound.state.run import RunState
from loopbound.stores.ledger import Account, Balance, Mode
from loopbound.values.amounts import FIRST_SPEND_FIELD, ZERO, Amounts, Limits
from loopbound.values.caps import Rate, limits_of
from loopbound.values.outcome import Stop
from loopbound.values.periods import local_time, period_words

_STRICTNESS = ("none", "fitted", "worst")


class RunAccount(NamedTuple):
    """An account in the ledger, with the run whose budget names it."""

    run: RunState
    account: Account
    bound: str = ""
    """Empty for a run's total, where each field is its own bound."""
    is_default: bool = False
    """Its limits are the defaults for tokens and money, which are only backstops."""

    @property
    def is_in_force(self) -> bool:
        """Whether its limits are a user's own, and not in shadow mode."""
        return self.account.mode != "warn" and not self.is_default

    def changed(self, **fields: object) -> "RunAccount":
        return self._replace(account=self.account._replace(**fields))  # type: ignore[arg-type]

    def breach(self, field: str, balance: Balance, why: str = "") -> Breach:
        run, key = self.run, self.account.key
        used, limit = getattr(balance.spent, field), getattr(balance.limits, field)
        if field in ("model_calls", "tool_calls"):
            used += getattr(balance.held, field)
        if not self.bound:
            return used_up(run, field, used + self.is_default * getattr(self.account.keep, field), why)
        grant, amount, advice = f"{field}@{key}", limit, ""
        if self.bound == "checkpoint_every":
            grant, amount = self.bound, run.bounds.base[self.bound]
            detail = f"Reached a checkpoint after {used:,} model calls."
        elif self.bound == "tools":
            name = key.removeprefix("tool:")
            amount -= run.bounds.grants.get(grant, 0)
            detail = f'Stopped after {used:,} of {limit:,} calls of tool "{name}".'
            advice = fitting(run, "Raise its ToolRule(calls=...) if the task needs more.")
        elif self.bound == "rate":
            name, used = key.removeprefix("rate:"), 0
            detail = f'Stopped because the rate "{name}" allows only {quantity(field, limit)} at a time{why}.'
            advice = "Raise that Rate, or make the call smaller."
        else:
            owner = "tenant" if self.bound == "tenant_usd" else "the shared cap"
            detail = f'Stopped because {owner} "{key}" has used {share(field, used, limit)}'
            detail += f"{period_words(self.account.period)}{why}."
            if field == "usd" and balance.reserved:
                detail += f" Other runs have set aside {quantity(field, balance.reserved)}."
            advice = fitting(run, "Raise that cap to go on.")
        # A new period is no help to an account that is allowed nothing.
        resets_at = (
            local_time(self.account.period, balance.resets_at) if balance.resets_at and limit else None
        )
        stop = Stop(
            bound=self.bound,
            limit=as_figure(field, limit),
            used=as_figure(field, used),
            detail=f"{detail} {advice}".rstrip(),
            advice=advice,
            resets_at=resets_at,
        )
        return Breach(run, stop, grant, amount)


class RunAccounts:
    """What all of a run's calls draw on. It is worked out again only when a limit moves."""

    def __init__(self, run: RunState) -> None:
        self.version = run.tree.limits_version
        totals = [account for each in run.chain for account in _own(each)] + _shared(run)
        per_call = [
            _per_call(each, rate) for each in run.chain for rate in each.rates if rate.tokens or rate.usd
        ]
        # An operator can put a limit on a shared account at any time.
        at_stake = [
            each for each in totals + per_call if each.is_in_force and (each.bound or _limits_spend(each))
        ]
        self.may_limit_spend = bool(at_stake)
        self.may_limit_input = bool(at_stake) or any(
            "context_tokens" in each.bounds.base for each in run.chain
        )
        # One hold serves every run above the call, so the strictest of those with something at stake decides.
        have_a_say = {each.run for each in at_stake}
        asked = [r.budget.holds for r in run.chain if r in have_a_say or "holds" in r.budget.model_fields_set]
        self.holding = max(asked, key=_STRICTNESS.index, default="fitted")
        if self.holding == "none":
            totals = [each.changed(mode="backstop") if each.is_in_force else each for each in totals]
        else:
            totals += [each for each in per_call if each.is_in_force]
        self.totals = totals
        self.thinking: dict[tuple[str, int], int] = {}
        """What the thinking budget of a model has been lowered to, as this run neared its end."""


def accounts_of(run: RunState) -> RunAccounts:
    accounts: RunAccounts | None = run.accounts
    if accounts is None or accounts.version != run.tree.limits_version:
        accounts = run.accounts = RunAccounts(run)
    return accounts


def part_of(run: RunState, key: str, limits: Limits, bound: str) -> RunAccount:
    """An account that counts only some of a run's calls."""
    return RunAccount(run, Account(run.id, key, limits, mode=_mode(run, bound), store=run.store), bound)


def tool_caps(run: RunState, tool: str) -> list[RunAccount]:
    key = f"tool:{tool}"
    return [
        part_of(each, key, Limits(tool_calls=calls + each.bounds.grants.get(f"tool_calls@{key}", 0)), "tools")
        for each in run.chain
        if (calls := each.bounds.tool_rule(tool).calls) is not None
    ]


def _mode(run: RunState, bound: str) -> Mode:
    return "warn" if run.bounds.action(bound) == "warn" else "enforce"


def _limits_spend(each: RunAccount) -> bool:
    return any(limit is not None for limit in each.account.limits[FIRST_SPEND_FIELD:])


def _own(run: RunState) -> list[RunAccount]:
    """The run's total, once for each mode that some bound of it has."""
    by_mode: dict[Mode, dict[str, int]] = {"enforce": {}}
    for field in Amounts._fields:
        if (limit := run.bounds.limit.get(field)) is not None:
            by_mode.setdefault(run.bounds.mode(field), {})[field] = limit
    # A default counts a fair guess for lost usage, where the charge was the worst case.
    fair, accounts = ZERO.minus(run.tally.padding), []
    for mode, limits in by_mode.items():
        is_default = mode == "backstop"
        account = Account(
            run.id, "", Limits(**limits), keep=fair if is_default else ZERO, mode=mode, store=run.store
        )
        accounts.append(RunAccount(run, account, is_default=is_default))
    return accounts


def _per_call(run: RunState, rate: Rate) -> RunAccount:
    """No wait would make room for a call that is larger than a whole rate."""
    account = part_of(run, f"rate:{rate.key}", limits_of(rate)._replace(model_calls=None), "rate")
    return account.changed(mode="per_call") if account.is_in_force else account


def _shared(run: RunState) -> list[RunAccount]:
    accounts: dict[object, RunAccount] = {}
    for each in run.chain:
        for bound, cap in each.caps:
            limits, keep = limits_of(cap), ZERO
            # An operator can replace the limit, so take a grant off the spend instead.
            if grants := each.bounds.grants:
                keep = Amounts._make(-grants.get(f"{field}@{cap.key}", 0) for field in Amounts._fields)
            named = RunAccount(
                each,
                Account(None, cap.key, limits, cap.schedule, keep, _mode(each, bound), each.store),
                bound,
            )
            same = accounts.get(name := (each.store, cap.key, cap.schedule))
            accounts[name] = _stricter(same, named) if same else named
    return list(accounts.values())


def _stricter(inner: RunAccount, outer: RunAccount) -> RunAccount:
    """One account that was named twice is drawn on once, under the lower of each limit."""
    if inner.account.mode != outer.account.mode:
        return inner if outer.account.mode == "warn" else outer
    limits = inner.account.limits.lower(outer.account.limits)
    return (outer if limits == outer.account.limits else inner).changed(limits=limits)
