"""Wait for other calls to settle, when their holds leave no room in an account."""

import random
import time
from collections.abc import Sequence
from functools import partial

from loopbound.calls.call import Call
from loopbound.calls.wait_queue import Waiter, queue_of
from loopbound.state.accounts import RunAccount
from loopbound.state.effects import Routine, Wait, calling
from loopbound.state.open_hold import OpenHold
from loopbound.state.run import RunState
from loopbound.state.threads import caller

_POLL = 0.1
"""How often a queue asks the store, since other processes cannot signal this one."""
_jitter = random.SystemRandom().uniform


def wait_for_room(call: Call, full: RunAccount, version: int) -> Routine[bool]:
    """Returns False if waiting would block an event loop.

    `version` is that of the tree's signal before the hold was tried, so that no change since is missed.
    """
    tree, queue = call.run.tree, queue_of(full)
    if not (call.waiter and call.waiter.queue == queue):
        call.leave_queue()
        call.waiter = Waiter(queue, tree.changed)
    waiter, grants = call.waiter, tree.grants
    # Calls further back retry now and then: the first may need more room than they do, or wait for them.
    seconds = _POLL if waiter.is_first() else _POLL * max(10, waiter.queue_length())
    until = time.monotonic() + seconds * _jitter(0.5, 1.5)
    while not waiter.take_turn() and (left := until - time.monotonic()) > 0:
        if not (yield Wait(tree.changed, version, left)):
            return False
        version = tree.changed.version
        if call.run.stopped() or tree.asking or tree.grants != grants:
            break
    return True


def wait_for_other_threads(call: Call) -> Routine[None]:
    """For sync code on an event loop, which it blocks anyway. Calls on other threads do not need it."""
    run, me = call.run, caller()
    signal, holds = run.tree.changed, run.chain[-1].tally.holds
    with run.tree.lock:
        ids = {
            each.id
            for each in holds
            if each.kind != "tool" and each.owner[0] != me[0] and each.amounts.tokens
        }
    while True:
        version = signal.version
        call.raise_if_stopped()
        if not any(each.id in ids and each.amounts.tokens and each.is_waitable(me) for each in holds.copy()):
            return
        yield calling(partial(signal.wait, version, _POLL))


def unwaitable(run: RunState, own: OpenHold | None = None, *, may_wait: bool = True) -> list[OpenHold]:
    """The other holds that will not be settled while this code waits, such as its own unread stream."""
    me = caller()
    with run.tree.lock:
        others = [each for each in run.chain[-1].tally.holds - {own} if each.kind != "tool"]
    return [each for each in others if not (may_wait and each.is_waitable(me))]


def read_ahead(run: RunState, stuck: Sequence[OpenHold]) -> Routine[bool]:
    """Have an unread stream read into a buffer, which frees its room. Returns whether to try again."""
    for hold in stuck:
        if hold.read_ahead and (effect := hold.read_ahead()) and (yield effect):
            return True
    return not run.chain[-1].tally.holds.issuperset(stuck)
