"""A call's reservation, kept in step in the ledger and in the tally of each run above the call."""

import itertools
import os
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter

from loopbound.calls import outage, wait_queue
from loopbound.calls.actions import apply_kill, store_failed
from loopbound.state import retry_queue
from loopbound.state.accounts import RunAccount
from loopbound.state.breach import killed
from loopbound.state.effects import Routine, in_store
from loopbound.state.open_hold import OpenHold
from loopbound.state.refusal import refused
from loopbound.state.saved import dump
from loopbound.state.scope import Scope
from loopbound.state.threads import caller
from loopbound.stores.ledger import Balance, CallRecord, HoldRequest, StoreError, Verdict
from loopbound.values.amounts import ZERO, Amounts
from loopbound.values.forks import in_child

Choose = Callable[[tuple[Balance, ...]], Amounts | None]
_ACCOUNT, _OUTCOME = attrgetter("account"), attrgetter("outcome")


def _new_ids() -> None:
    global _ids
    _ids = map((os.urandom(10).hex() + "-{}").format, itertools.count())


_ids: "map[str]"
_new_ids()
in_child(_new_ids)


class Hold(OpenHold):
    """`take` it, perhaps again with other amounts, and `close` it. After that it can be taken anew."""

    host = ""
    is_open = False
    accounts: Sequence[RunAccount] = ()
    balances: Sequence[Balance] = ()
    """The balance of each of its accounts, just before the hold was taken."""
    waited_for_room = waited_for_person = 0.0
    """Seconds that its call waited to be admitted."""
    _unstored: HoldRequest | None = None
    """What the store missed while it was down."""

    def __init__(self, scope: Scope, kind: str, name: str) -> None:
        super().__init__(kind, name)
        self.run, self.label = scope.run, scope.label

    def hand_over(self, scope: Scope, name: str, host: str) -> None:
        """Make it the hold of a request inside the call that took it."""
        self.label, self.name, self.host, self.owner, self.idle_since = (
            scope.label,
            name,
            host,
            caller(),
            None,
        )

    def limited_in(self, *fields: str) -> list[RunAccount]:
        """Those of its accounts in which a user's bound on one of these fields is in force."""
        return [
            each
            for each, balance in zip(self.accounts, self.balances, strict=False)
            if each.is_in_force and any(getattr(balance.limits, field) is not None for field in fields)
        ]

    def take(self, accounts: Sequence[RunAccount], choose: Choose) -> Routine[bool]:
        """Hold what `choose` makes of the balances. If that is refused, what was held before stays held."""
        run, tree, ledger = self.run, self.run.tree, self.run.ledger
        if not self.is_open:
            self.id = next(_ids)
        known = outage.known_balances(self, accounts) if tree.missed_store else None
        amounts: Amounts | None = None

        def chosen(balances: tuple[Balance, ...]) -> Amounts | None:
            nonlocal amounts
            amounts = choose(outage.the_fuller(balances, known) if known else balances)
            return amounts

        where = self.id, run.id, run.chain[-1].id, tuple(map(_ACCOUNT, accounts))
        asked = HoldRequest(
            *where, ZERO, self.kind, self.name, self.label, self.kind == "tool", False, chosen
        )
        try:
            verdict: Verdict = (
                (yield in_store(run, ledger.hold, asked)) if ledger.durable else ledger.hold(asked)
            )
        except StoreError as error:
            if store_failed(run, error):
                raise refused(run) from None
            return self._take_without_store(asked, accounts)
        except GeneratorExit:
            raise
        except BaseException:  # cancelled while the store was writing, so the hold may exist
            self._note(asked, accounts, (), amounts or ZERO)
            raise
        if verdict.killed:
            for each in run.chain:
                apply_kill(each, verdict.killed)
            run.abort(killed(verdict.killed))
            raise refused(run)
        if not (verdict.granted and amounts):
            return False
        with tree.lock:
            fits = not tree.missed_store or outage.fits_what_is_known(self, accounts, asked, amounts)
            if fits:
                self._note(asked, accounts, verdict.balances, amounts)
        if not (fits or self.is_open):  # the store granted what this process knows not to fit
            yield from self._write(self.id, None, None)
        if fits and any(map(_OUTCOME, run.chain)):
            run.note_late_change()
        return fits

    def _take_without_store(self, asked: HoldRequest, accounts: Sequence[RunAccount]) -> bool:
        run = self.run
        run.tree.missed_store = True
        with run.tree.lock:
            if amounts := asked.judge(balances := outage.known_balances(self, accounts)):
                self._note(asked, accounts, balances, amounts)
                self._unstored = asked._replace(amounts=amounts, choose=None)
        if not self.is_open:  # the write may have gone through before the store failed
            retry_queue.retry(run.ledger, partial(run.ledger.settle, self.id, None))
        run.note_late_change()
        return bool(amounts)

    def _note(
        self,
        asked: HoldRequest,
        accounts: Sequence[RunAccount],
        balances: Sequence[Balance],
        amounts: Amounts,
    ) -> None:
        with self.run.tree.lock:
            self.is_open, self.amounts, self.drawn_on = True, amounts, asked.accounts
            self.accounts, self.balances = accounts, balances
            for run in self.run.chain:
                run.tally.holds.add(self)

    def close(self, record: CallRecord | None, likely: Amounts | None = None) -> Routine[None] | None:
        """Settle it in the tallies. Returns the routine that settles it in the ledger, if it was open."""
        run = self.run
        with run.tree.lock:
            if not self.is_open:
                return None
            if record and (self.waited_for_room or self.waited_for_person):
                record = record._replace(
                    waited_for_room=self.waited_for_room, waited_for_person=self.waited_for_person
                )
                self.waited_for_room = self.waited_for_person = 0.0
            unstored, self._unstored, self.is_open, self.amounts = self._unstored, None, False, ZERO
            for each in run.chain:
                each.tally.holds.remove(self)
                if record:
                    each.tally.charge(record.amounts, self.label, self.name if self.kind == "tool" else None)
                    if record.estimated:
                        each.tally.count_estimate(record.amounts.minus(likely or record.amounts))
                    if each.work.inner and self.kind == "model":
                        each.work.went_on()
            memory = {r.id: text for r in run.chain if (text := dump(r))} if run.ledger.durable else None
        return self._settle(self.id, record, memory, unstored)

    def _settle(
        self,
        hold_id: str,
        record: CallRecord | None,
        memory: dict[str, str] | None,
        unstored: HoldRequest | None,
    ) -> Routine[None]:
        ledger = self.run.ledger
        try:
            if unstored:
                outage.settle_late(ledger, unstored, record)
            elif ledger.durable:
                yield from self._write(hold_id, record, memory)
            else:
                ledger.settle(hold_id, record)
        finally:
            self.run.tree.changed.fire()
            if wait_queue.queues:
                wait_queue.room_was_freed(self.accounts)
            if any(map(_OUTCOME, self.run.chain)):
                self.run.note_late_change()

    def _write(self, hold_id: str, record: CallRecord | None, memory: dict[str, str] | None) -> Routine[None]:
        ledger = self.run.ledger
        try:
            yield in_store(self.run, ledger.settle, hold_id, record, memory)
        except StoreError as error:
            retry_queue.retry(ledger, partial(ledger.settle, hold_id, record, memory))
            store_failed(self.run, error)
