"""What a call to a model and a call to a tool have in common. `carry_out` says what happens to one."""

import time
from collections.abc import Sequence
from typing import Any

from loopbound.calls.hold import Hold
from loopbound.calls.hooks import Hooks
from loopbound.calls.wait_queue import Waiter
from loopbound.state.accounts import RunAccount
from loopbound.state.effects import Routine, Wait
from loopbound.state.refusal import refused
from loopbound.state.run import RunState
from loopbound.state.scope import Scope
from loopbound.state.threads import caller
from loopbound.stores.ledger import CallRecord
from loopbound.values.amounts import Amounts

DRAIN_SECONDS = 60.0


class Call:
    hooks: list[Hooks[Any]]
    accounts: Sequence[RunAccount] = ()
    """What its hold will draw on."""
    began = 0.0
    waiter: Waiter | None = None
    """Its place in the queue of an account that it waits for."""
    last_of: RunState | None = None
    """The run that has stopped, but lets this one last call go."""
    taken_over = False
    """It has the hold of a call that was admitted above the wire, so a later stop does not refuse it."""

    def __init__(self, scope: Scope, kind: str, name: str) -> None:
        """`kind` is "model", "embedding" or "tool"."""
        self.scope, self.run, self.kind, self.name = scope, scope.run, kind, name
        self.hold = Hold(scope, kind, name)

    def raise_if_stopped(self) -> None:
        for run in self.run.chain:
            if run.stopping.reason:
                is_exempt = self.taken_over or run is self.last_of
                if run.stopping.aborted or run.outcome or not is_exempt:
                    raise refused(run)

    def leave_queue(self) -> None:
        if waiter := self.waiter:
            self.waiter = None
            waiter.leave()

    def settle(self, record: CallRecord | None, likely: Amounts | None = None) -> Routine[None]:
        """Charge `record`, or with None give the hold back. `likely` is a fair guess at an estimated one."""
        if not (write := self.hold.close(record, likely)):
            return
        hooks = self.hooks
        try:
            yield from write
        except GeneratorExit:
            hooks = []  # the routine is being closed, so it may not yield again
            raise
        finally:  # a cancelled task's charge is written all the same
            for each in hooks:
                yield from each.after(record) or ()

    def note_work(self, **entry: Any) -> None:
        """Add finished work to the journal of each run above the call."""
        if self.scope.label:
            entry["label"] = self.scope.label
        for run in self.run.chain:
            run.work.record(entry)


def is_top(scope: Scope, run: RunState) -> bool:
    """Whether a call is the run's own, and not made inside one of its tools."""
    return scope.tool_call is None or run not in scope.tool_call.run.chain


def drain(run: RunState, *, tools: bool = False) -> Routine[None]:
    """Wait for the calls in flight under a stopped run: their work is paid for, and worth keeping."""
    tree, me, until = run.tree, caller(), time.monotonic() + DRAIN_SECONDS
    while True:
        version = tree.changed.version
        if run.is_aborted():  # they are being interrupted, and only need to settle
            until = min(until, time.monotonic() + 0.1)
        with tree.lock:
            busy = any((tools or hold.kind != "tool") and hold.is_waitable(me) for hold in run.tally.holds)
        left = until - time.monotonic()
        if not busy or left <= 0 or not (yield Wait(tree.changed, version, min(left, 0.25))):
            return
