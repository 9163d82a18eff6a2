"""`reserve_usd`: a run sets money aside in its shared caps, so that other runs cannot leave it short."""

from loopbound.calls.actions import apply_kill, store_failed
from loopbound.calls.call import Call
from loopbound.calls.hooks import Hooks, StartOver
from loopbound.calls.plugin import Plugin
from loopbound.calls.waiting import read_ahead, unwaitable
from loopbound.state import events
from loopbound.state.accounts import RunAccount, accounts_of
from loopbound.state.breach import Breach, quantity
from loopbound.state.effects import Routine, StoreCall, Wait
from loopbound.state.run import RunState
from loopbound.stores.ledger import RESERVE, USD, Account, Balance, HoldRequest, StoreError, Verdict
from loopbound.values.amounts import ZERO, Amounts, Limits, to_units

_POLL = 0.1


class Reserve(Plugin):
    is_decided = False

    @staticmethod
    def is_wanted(run: RunState) -> bool:
        return bool(run.budget.reserve_usd)

    def for_model(self, call: Call) -> Hooks[Call] | None:
        return None if self.is_decided else _FirstCall(call, self)

    for_tool = for_model

    def on_start(self) -> Routine[None]:
        """Have it or stop. Wait only for calls in flight, whose holds will mostly come back."""
        run, changed = self.run, self.run.tree.changed
        while not (self.is_decided or run.stopped()) and run.least_seconds_left() > 0:
            version, usd = changed.version, _still_needed(run)
            accounts = _accounts(run, usd) if usd > 0 else []
            if not accounts or not (verdict := (yield from _ask(run, accounts, usd))) or verdict.granted:
                break
            short = _short(accounts, verdict.balances, usd, held=ZERO)
            if not short and (yield from read_ahead(run, unwaitable(run))):
                continue
            if not short and not (yield Wait(changed, version, _POLL)):
                short = _short(accounts, verdict.balances, usd, held=None)
            if short:
                run.stop(short.stop)
        self.is_decided = True
        events.announce_stop(run)


class _FirstCall(Hooks[Call]):
    """A run that starts only with its first call, as a request's does, sets its money aside then."""

    def __init__(self, call: Call, reserve: Reserve) -> None:
        self.call, self._reserve = call, reserve

    def before(self) -> Routine[None]:
        if not self._reserve.is_decided:
            yield from self._reserve.on_start()
            raise StartOver


def _still_needed(run: RunState) -> int:
    """A resumed run has spent some, and no run needs more than its own bound."""
    whole, bound = (
        to_units(run.budget.reserve_usd) if run.budget.reserve_usd else 0,
        run.bounds.limit.get("usd"),
    )
    if bound is not None and run.bounds.mode("usd") == "enforce":
        whole = min(whole, bound)
    return whole - run.tally.spent.usd


def _accounts(run: RunState, usd: int) -> list[RunAccount]:
    """The shared caps in the run's store, less those in which a run above has set enough aside for it."""

    def caps_of(run: RunState) -> list[RunAccount]:
        shared = (each for each in accounts_of(run).totals if each.account.run_id is None)
        return [each for each in shared if each.is_in_force and each.run.store is run.store]

    above = (outer for outer in run.stored_chain[1:] if _still_needed(outer) >= usd)
    covered = {each.account.key for outer in above for each in caps_of(outer)}
    return [each.changed(mode="enforce") for each in caps_of(run) if each.account.key not in covered]


def _ask(run: RunState, accounts: list[RunAccount], usd: int) -> Routine[Verdict | None]:
    """None if there is no use in asking again."""
    drawn_on = *(each.account for each in accounts), Account(run.id, "", Limits())
    asked = HoldRequest(f"{RESERVE}:{run.id}", run.id, run.id, drawn_on, Amounts(usd=usd), RESERVE, "")
    try:
        verdict: Verdict = yield StoreCall(run.store.durable, run.store.hold, (asked,))
    except StoreError as error:
        store_failed(run, error)
        return None
    if not verdict.killed:
        return verdict
    for each in run.chain:
        apply_kill(each, verdict.killed)
    return None


def _short(
    accounts: list[RunAccount], balances: tuple[Balance, ...], usd: int, held: Amounts | None
) -> Breach | None:
    for each, balance in zip(accounts, balances, strict=False):
        if balance.room(each.account, held).get(USD, usd) < usd:
            return each.breach(
                "usd", balance, f", so {quantity('usd', usd)} cannot be set aside for this run"
            )
    return None
