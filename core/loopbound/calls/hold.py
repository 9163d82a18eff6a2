"""A call's reservation, kept in step in the ledger and in the tally of each run above the call."""

import itertools
import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter

from loopbound.calls import retry_queue, wait_queue
from loopbound.calls.accounts import RunAccount
from loopbound.calls.actions import apply_kill, store_failed
from loopbound.calls.outage import charge_late, check_without_store
from loopbound.features import alerts
from loopbound.state import events
from loopbound.state.breach import killed
from loopbound.state.effects import Routine, in_store
from loopbound.state.refusal import refused
from loopbound.state.run import RunState
from loopbound.state.saved import dump
from loopbound.state.scope import Scope
from loopbound.state.threads import Caller, caller
from loopbound.stores import ledger as store
from loopbound.stores.ledger import Balance, CallRecord, StoreError, Verdict
from loopbound.values.amounts import ZERO, Amounts

IDLE_SECONDS = 2.0
"""After this long, a stream that nobody reads or a call that never reached the wire is not waited for."""
_ACCOUNT, _OUTCOME = attrgetter("account"), attrgetter("outcome")


def _new_ids() -> None:
    global _ids
    _ids = map((os.urandom(10).hex() + "-{}").format, itertools.count())


_ids: "map[str]"
_new_ids()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_ids)


def open_holds(root: RunState) -> "set[Hold]":
    """To attach to an outermost run: the open holds of its tree."""
    return set()


class Hold:
    """`take` it, perhaps again with other amounts, and `settle` it. After that it can be taken anew."""

    id = ""
    host = ""
    is_open = False
    amounts = ZERO
    accounts: Sequence[RunAccount] = ()
    balances: Sequence[Balance] = ()
    """The balance of each of its accounts, just before the hold was taken."""
    idle_since: float | None = None
    """Since when it has waited for its own caller, and not for a provider."""
    on_unread: Callable[[], object] | None = None
    """For a stream: what to do if its run has ended and it stays idle."""
    waited_for_room = waited_for_person = 0.0
    """Seconds that its call waited to be admitted."""
    _unstored: store.HoldRequest | None = None
    """What the store missed while it was down."""

    def __init__(self, scope: Scope, kind: str, name: str, others: "set[Hold]") -> None:
        self.run, self.label, self.kind, self.name = scope.run, scope.label, kind, name
        self.others, self.owner = others, caller()

    def hand_over(self, scope: Scope, name: str) -> None:
        """Make it the hold of a request inside the call that took it."""
        self.label, self.name, self.owner, self.idle_since = scope.label, name, caller(), None

    def is_waitable(self, waiter: Caller) -> bool:
        """Whether it will be settled without the help of `waiter`."""
        return self.owner != waiter and not self.is_idle()

    def is_idle(self) -> bool:
        return (since := self.idle_since) is not None and time.monotonic() - since >= IDLE_SECONDS

    def take(self, accounts: Sequence[RunAccount], amounts: Amounts) -> Routine[Verdict]:
        """If the ledger refuses, whatever was held before stays held."""
        run, tree, ledger = self.run, self.run.tree, self.run.ledger
        if not self.is_open:
            self.id = next(_ids)
        where = self.id, run.id, run.chain[-1].id, tuple(map(_ACCOUNT, accounts))
        asked = store.HoldRequest(
            *where, amounts, self.kind, self.name, self.label, prepaid=self.kind == "tool"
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
            self._note(Verdict(True, ()), accounts, amounts)
            raise
        if verdict.killed:
            for each in run.chain:
                apply_kill(each, verdict.killed)
            run.abort(killed(verdict.killed))
            raise refused(run)
        with tree.lock:
            is_behind = tree.missed_store and verdict.granted
            if is_behind and not (alone := check_without_store(asked, accounts)).granted:
                verdict = alone
            self._note(verdict, accounts, amounts)
        if is_behind and not self.is_open:  # the store granted what this process knows not to fit
            yield from self._write(self.id, None, None)
        if verdict.granted and len(accounts) > len(run.chain):
            alerts.after_hold(accounts, verdict.balances, amounts)
        return verdict

    def _take_without_store(self, asked: store.HoldRequest, accounts: Sequence[RunAccount]) -> Verdict:
        tree = self.run.tree
        tree.note_missed_store()
        with tree.lock:
            verdict = check_without_store(asked, accounts)
            self._note(verdict, accounts, asked.amounts)
            if verdict.granted:
                self._unstored = asked
        if not self.is_open:  # the write may have gone through before the store failed
            retry_queue.retry(tree.ledger, partial(tree.ledger.settle, self.id, None))
        return verdict

    def _note(self, verdict: Verdict, accounts: Sequence[RunAccount], amounts: Amounts) -> None:
        if not verdict.granted:
            return
        with self.run.tree.lock:
            self.is_open, self.balances = True, verdict.balances
            self.accounts, self.amounts = accounts, amounts
            self.others.add(self)
            for run in self.run.chain:
                run.tally.hold(self.id, amounts, self.name if self.kind == "tool" else None)
        if any(map(_OUTCOME, self.run.chain)):
            self.run.note_late_change()

    def settle(self, step: CallRecord | None, likely: Amounts | None = None) -> Routine[None]:
        """Charge `step`, or with None give the hold back. `likely` is a fair guess at an estimated step."""
        run, tree, ledger, hold_id = self.run, self.run.tree, self.run.ledger, self.id
        with tree.lock:
            if not self.is_open:
                return
            self.others.remove(self)
            if step and (self.waited_for_room or self.waited_for_person):
                step = step._replace(
                    waited_for_room=self.waited_for_room, waited_for_person=self.waited_for_person
                )
                self.waited_for_room = self.waited_for_person = 0.0
            unstored, self._unstored, self.is_open, self.amounts = self._unstored, None, False, ZERO
            for each in run.chain:
                each.tally.release(hold_id, step and step.amounts, self.label)
                if step and step.estimated:
                    each.tally.count_estimate(step.amounts.minus(likely or step.amounts))
                if step and each.work.inner and self.kind == "model":
                    each.work.went_on()
            memory = {r.id: text for r in run.chain if (text := dump(r))} if ledger.durable else None
        try:
            if unstored and step:
                retry_queue.retry(ledger, partial(charge_late, ledger, unstored, step))
            elif unstored:
                retry_queue.retry(ledger, partial(ledger.settle, hold_id, None))
            elif ledger.durable:
                yield from self._write(hold_id, step, memory)
            else:
                ledger.settle(hold_id, step)
        except GeneratorExit:
            step = None  # the routine is being closed, so it may not yield again
            raise
        finally:  # a cancelled task's charge is written all the same
            tree.changed.fire()
            if wait_queue.waiting:
                wait_queue.room_was_freed(self.accounts)
            if step and (run.listeners or events.everywhere):
                alerts.tell_of_call(run, self.kind, step, subject=self.name, label=self.label, host=self.host)
                yield from alerts.after_charge(run, self.accounts, step.amounts)

    def _write(self, hold_id: str, step: CallRecord | None, memory: dict[str, str] | None) -> Routine[None]:
        ledger = self.run.ledger
        try:
            yield in_store(self.run, ledger.settle, hold_id, step, memory)
        except StoreError as error:
            retry_queue.retry(ledger, partial(ledger.settle, hold_id, step, memory))
            store_failed(self.run, error)
