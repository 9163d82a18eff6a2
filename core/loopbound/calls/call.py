"""Admission, for a call to a model or to a tool: try for a hold until there is one or the run says no."""

import time
from abc import ABC, abstractmethod
from typing import Any

from loopbound.calls.actions import fail_closed, resolve, warn_instead
from loopbound.calls.hold import Hold, open_holds
from loopbound.calls.plan import Plan
from loopbound.calls.wait_queue import Place
from loopbound.features.wrap_up.last_call import pending
from loopbound.state.breach import Breach, out_of_time, used_up
from loopbound.state.effects import Routine, Wait
from loopbound.state.refusal import Refused, refused
from loopbound.state.run import RunState
from loopbound.state.scope import Scope
from loopbound.state.threads import caller
from loopbound.stores.ledger import CallRecord
from loopbound.values.amounts import Amounts

DRAIN_SECONDS = 60.0


class Call(ABC):
    began = 0.0
    place: Place | None = None
    """Its place in the line of an account that it waits for."""

    def __init__(self, scope: Scope, kind: str, name: str) -> None:
        self.scope, self.run, self.kind, self.name = scope, scope.run, kind, name
        self.plan = scope.run.attached(Plan)
        self.hold = Hold(scope, kind, name, self.plan.holds)

    @abstractmethod
    def attempt(self) -> Routine[Breach | bool]:
        """Try to get a hold. True when the call may go, and False after a wait."""

    def subject(self) -> tuple[str, object] | None:
        """The tool and arguments to show a person."""
        return None

    def outlasts_stop_of(self, run: RunState) -> bool:
        return False

    def can_become_wrap_up(self) -> bool:
        return False

    def settle(self, step: CallRecord | None, likely: Amounts | None = None) -> Routine[None]:
        return self.hold.settle(step, likely)

    def leave_line(self) -> None:
        if place := self.place:
            self.place = None
            place.leave()

    def admit(self) -> Routine[None]:
        """Return once the call has its hold, or raise `Refused`.

        Each round ends in a hold, a wait, a refusal, or a breach that is then acted on, so none is idle.
        """
        run, tree, verifying = self.run, self.run.tree, self.scope.verifying
        try:
            if run.postponed:
                yield from run.postponed()
            while True:
                version, since, asked = tree.changed.version, tree.answers, time.monotonic()
                for each in run.chain:
                    if each.stopping.reason:
                        self._refuse_unless_exempt(each)
                if tree.asking and not verifying and (yield Wait(tree.changed, version)):
                    self.leave_line()
                    self.hold.waited_for_person += time.monotonic() - asked
                    continue
                if self.plan.grants != tree.grants:
                    self.plan.update(run)
                if run.least_seconds_left() > 0:
                    result = yield from self.attempt()
                else:
                    result = out_of_time(min(run.chain, key=RunState.seconds_left))
                if result is True:
                    break
                if result is not False:
                    self._refuse_if_final(result)
                    yield from resolve(result, since, tool=self.subject(), verifying=verifying)
                    if tree.answers != since:
                        self.hold.waited_for_person += time.monotonic() - asked
        except GeneratorExit:
            raise
        except BaseException as error:
            yield from self.settle(None)
            if isinstance(error, Refused) or not isinstance(error, Exception):
                raise
            fail_closed(run, f"a call to {self.name or 'a model'} could not be checked", error)
            raise refused(run) from error
        finally:
            tree.short_of_room.discard(self)
            if self.place:
                self.leave_line()
        self.began = time.monotonic()

    def _refuse_unless_exempt(self, run: RunState) -> None:
        if run.stopping.aborted or run.outcome or not self.outlasts_stop_of(run):
            raise refused(run)

    def _refuse_if_final(self, breach: Breach) -> None:
        """Refuse if another round cannot help: the run has stopped, or keeps its room for a later wrap-up."""
        run = breach.run
        if breach.stop.bound == "seconds" and run.bounds.action("seconds") == "wrap_up":
            run.stop(breach.stop)  # at the deadline itself there is no time to wrap up
        if run.stopping.reason:
            raise refused(run)
        if run.bounds.action(breach.stop.bound) == "wrap_up" and not self.can_become_wrap_up():
            run.wrap_up.make_due(breach.stop)
            raise Refused(pending(run)._replace(stop=breach.stop))

    def soft_breach(self, draws_on: Amounts) -> Breach | None:
        """Backstops and shadows, which are looked at before a call and hold nothing."""
        for run in self.run.chain:
            for field in run.bounds.checked:
                used = getattr(run.tally.spent, field) - getattr(run.tally.padding, field)
                if field.endswith("_calls"):
                    used += getattr(run.tally.held(besides=self.hold.id), field)
                if getattr(draws_on, field) and used >= run.bounds.limit[field]:
                    breach = used_up(run, field, used)
                    if run.bounds.action(field) != "warn":
                        return breach
                    warn_instead(run, breach.stop)
        return None

    def record(self, **entry: Any) -> None:
        """Add finished work to the journal of each run above the call."""
        if self.scope.label:
            entry["label"] = self.scope.label
        for run in self.run.chain:
            run.work.record(entry)


def drain(run: RunState, *, tools: bool = False) -> Routine[None]:
    """Wait for the calls in flight under a stopped run: their work is paid for, and worth keeping."""
    tree, me, until = run.tree, caller(), time.monotonic() + DRAIN_SECONDS
    holds = run.chain[-1].attached(open_holds)
    while True:
        version = tree.changed.version
        if run.is_aborted():  # they are being interrupted, and only need to settle
            until = min(until, time.monotonic() + 0.1)
        with tree.lock:
            busy = any(
                run in hold.run.chain and (tools or hold.kind != "tool") and hold.is_waitable(me)
                for hold in holds
            )
        left = until - time.monotonic()
        if not busy or left <= 0 or not (yield Wait(tree.changed, version, min(left, 0.25))):
            return
