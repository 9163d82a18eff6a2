"""Hold, send, settle: the life of any call, to a model or to a tool."""

import itertools
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from loopbound.runtime import report
from loopbound.runtime.accounts import Draw
from loopbound.runtime.actions import broke, resolve, shadow, store_failed
from loopbound.runtime.breach import Breach, out_of_time, used_up
from loopbound.runtime.deadline import watchdog
from loopbound.runtime.effects import Steps
from loopbound.runtime.live import Latch, Live
from loopbound.runtime.outage import charge_late, judge_alone
from loopbound.runtime.refusal import Refused, refused
from loopbound.runtime.scope import Scope, caller
from loopbound.runtime.watchdog import apply_kill, killed
from loopbound.stores.ledger import Balance, Hold, Step, StoreError, Verdict
from loopbound.values.amounts import ZERO, Amounts
from loopbound.values.outcome import Status, Usage

IDLE_SECONDS = 2.0
"""After this long, a stream that nobody reads or a call that never reached the wire is not waited for."""
DRAIN_SECONDS = 60.0
_ACCOUNT = attrgetter("account")


def _new_ids() -> None:
    global _ids
    _ids = map((os.urandom(10).hex() + "-{}").format, itertools.count())


_ids: "map[str]"
_new_ids()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_ids)


class Call(ABC):
    kind: str
    prepaid = False

    def __init__(self, scope: Scope, name: str) -> None:
        self.scope, self.run, self.tree, self.name = scope, scope.run, scope.run.tree, name
        self.id = next(_ids)
        self.owner = caller()
        self.amounts = ZERO
        self.draws: Sequence[Draw] = ()
        self.idle_since: float | None = None
        self.began = time.monotonic()
        self._unstored: Hold | None = None

    @abstractmethod
    def attempt(self) -> Steps[Breach | bool]:
        """Try to get a hold. True when the call may go, False to try again."""

    def subject(self) -> tuple[str, object] | None:
        """The tool and arguments to show a person."""
        return None

    def is_exempt(self, latch: Latch) -> bool:
        return False

    def admit(self) -> Steps[None]:
        """Return once the call has its hold, or raise `Refused`."""
        try:
            try:
                yield from self._until_admitted()
            except Refused:
                raise
            except Exception as error:
                broke(self.run, f"a call to {self.name or 'a model'} could not be checked", error)
                raise refused(self.run) from error
        except GeneratorExit:
            raise
        except BaseException:
            yield from self.settle(None)
            raise
        self.began = time.monotonic()

    def _until_admitted(self) -> Steps[None]:
        tree, verifying = self.tree, self.scope.verifying
        while True:
            version, since = tree.changed.version, tree.decisions
            self.check_stopped()
            if tree.deciding and not verifying and (yield tree.wait(version)):
                continue
            if self.run.least_seconds_left() > 0:
                result = yield from self.attempt()
            else:
                result = out_of_time(min(self.run.chain, key=Live.seconds_left))
            if result is True:
                return
            if result is not False:
                yield from resolve(result, since, tool=self.subject(), verifying=verifying)

    def check_stopped(self) -> None:
        for run in self.run.chain:
            if (latch := run.latched) and (run.aborted or run.outcome or not self.is_exempt(latch)):
                raise Refused(latch)

    def soft_breach(self, want: Amounts) -> Breach | None:
        """Backstops and shadows, which are looked at before a call and hold nothing."""
        for run in self.run.chain:
            for field in run.bounds.checked:
                used = getattr(run.likely, field)
                if field.endswith("_calls"):
                    used += getattr(report.held(run).minus(self.amounts), field)
                if getattr(want, field) and used >= run.bounds.limit[field]:
                    breach = used_up(run, field, used)
                    if run.bounds.action(field) != "warn":
                        return breach
                    shadow(run, breach.stop)
        return None

    def hold(self, draws: Sequence[Draw], amounts: Amounts) -> Steps[Verdict]:
        run, tree, ledger = self.run, self.tree, self.tree.ledger
        accounts = tuple(map(_ACCOUNT, draws))
        hold = Hold(
            self.id,
            run.id,
            run.chain[-1].id,
            accounts,
            amounts,
            self.kind,
            self.name,
            self.scope.label,
            self.prepaid,
        )
        try:
            verdict: Verdict = (yield tree.store(ledger.hold, hold)) if ledger.durable else ledger.hold(hold)
        except StoreError as error:
            if store_failed(run, error):
                raise refused(run) from None
            with tree.lock:
                alone = judge_alone(self, draws, amounts)
                self._unstored, tree.missed_store = hold, True
                self._take(alone, draws, amounts)
            return alone
        except GeneratorExit:
            raise
        except BaseException:  # cancelled while the store was writing
            self._take(Verdict(True, ()), draws, amounts)
            raise
        if verdict.killed:
            for each in run.chain:
                apply_kill(each, verdict.killed)
            run.abort(killed(verdict.killed))
            raise refused(run)
        with tree.lock:
            behind = tree.missed_store and verdict.granted
            if behind and not (alone := judge_alone(self, draws, amounts)).granted:
                self._unstored, verdict = hold, alone  # so that settling gives the store's hold back
            self._take(verdict, draws, amounts)
        if verdict.granted and len(draws) > len(run.chain):
            self._watch_shared(verdict.balances)
        return verdict

    def _take(self, verdict: Verdict, draws: Sequence[Draw], amounts: Amounts) -> None:
        if verdict.granted:
            with self.tree.lock:
                self.draws, self.amounts = draws, amounts
                if self not in self.tree.calls:
                    self.tree.calls.add(self)
                    watchdog.watch(self.run)

    def _watch_shared(self, balances: Sequence[Balance]) -> None:
        for draw, balance in zip(self.draws, balances, strict=True):
            for field, limit in zip(Amounts._fields, balance.limits, strict=True) if draw.bound else ():
                if limit is None or not getattr(self.amounts, field):
                    continue
                used = getattr(balance.spent, field)
                if draw.account.shadow and used >= limit:
                    shadow(draw.run, draw.breach(field, balance).stop)
                if draw.bound != "checkpoint_every" and draw.run.is_heard:
                    report.note_if_nearly_used(draw.run, draw.bound, field, used, limit, draw.account.key)

    def is_waitable(self, waiter: tuple[int, int]) -> bool:
        """Whether this call will settle without the help of `waiter`."""
        idle_since = self.idle_since
        return self.owner != waiter and (idle_since is None or time.monotonic() - idle_since < IDLE_SECONDS)

    def settle(self, step: Step | None, likely: Amounts | None = None) -> Steps[None]:
        """Charge `step`, or with None release the hold. Only the first call of this counts."""
        tree, run, ledger = self.tree, self.run, self.tree.ledger
        with tree.lock:
            unstored, self._unstored = self._unstored, None
            was_open = self in tree.calls
            if was_open:
                tree.calls.remove(self)
                self.amounts = ZERO
                if step:
                    self._tally(step, likely or step.amounts)
            memory = {r.id: r.detector.dump() for r in run.chain if r.detector} if ledger.durable else None
        if unstored and step and was_open:
            watchdog.retry(ledger, partial(charge_late, ledger, unstored, step))
        elif unstored:
            watchdog.retry(ledger, partial(ledger.settle, self.id, None))
        if not was_open:
            return
        try:
            if not unstored and ledger.durable:
                yield tree.store(ledger.settle, self.id, step, memory)
            elif not unstored:
                ledger.settle(self.id, step)
        except StoreError as error:
            watchdog.retry(ledger, partial(ledger.settle, self.id, step, memory))
            store_failed(run, error)
        finally:
            watchdog.unwatch(run)
            tree.changed.fire()
        if step and run.is_heard:
            self._tell(step)

    def release(self) -> Steps[None]:
        """Give the hold back, ready to take another."""
        yield from Call.settle(self, None)
        self.id = next(_ids)

    def _tally(self, step: Step, likely: Amounts) -> None:
        label = self.scope.label
        for run in self.run.chain:
            run.spent, run.likely = run.spent.plus(step.amounts), run.likely.plus(likely)
            run.estimated |= step.estimated
            if run.inherited and self.kind == "model" and run.inherited.status is not Status.PAUSED:
                run.inherited = None
            if label:
                run.spent_by[label] = run.spent_by.get(label, ZERO).plus(step.amounts)
            if self.kind == "tool":
                run.tools[self.name] += 1

    def _tell(self, step: Step) -> None:
        self.run.emit(
            "tool_call" if self.kind == "tool" else "model_call",
            subject=self.name,
            label=self.scope.label,
            detail=step.error or "",
            usage=Usage._of(step.amounts, step.seconds, step.estimated),
        )
        for run in self.run.chain:
            for field, used in zip(Amounts._fields, run.spent, strict=True):
                if field in run.bounds.limit:
                    report.note_if_nearly_used(run, field, field, used, run.bounds.limit[field])

    def keep(self, **entry: Any) -> None:
        """Add finished work to the journal of each run above the call."""
        if self.scope.label:
            entry["label"] = self.scope.label
        with self.tree.lock:
            for run in self.run.chain:
                run.journal.append(entry)


def drain(run: Live, *, tools: bool = False) -> Steps[None]:
    """Wait for the calls in flight under a stopped run: their work is paid for, and worth keeping."""
    tree, me, until = run.tree, caller(), time.monotonic() + DRAIN_SECONDS
    while True:
        version = tree.changed.version
        if run.is_aborted():  # they are being interrupted, and only need to settle
            until = min(until, time.monotonic() + 0.1)
        with tree.lock:
            busy = any(
                run in call.run.chain and (tools or call.kind != "tool") and call.is_waitable(me)
                for call in tree.calls
            )
        if (
            not busy
            or (left := until - time.monotonic()) <= 0
            or not (yield tree.wait(version, min(left, 0.25)))
        ):
            return
