"""Wait for other calls to settle, when their holds leave no room in an account."""

import random
import time

from loopbound.calls.accounts import RunAccount
from loopbound.calls.call import Call
from loopbound.calls.wait_queue import Place, line_of
from loopbound.state.effects import Routine, Wait

_POLL = 0.1
"""How often a line asks the store, since other processes cannot signal this one."""
_jitter = random.SystemRandom().uniform


def wait_for_room(call: Call, full: RunAccount, version: int) -> Routine[bool]:
    """Returns False if waiting would block an event loop.

    `version` is that of the tree's signal before the hold was tried, so that no change since is missed.
    """
    tree, line = call.run.tree, line_of(full)
    if not (call.place and call.place.line == line):
        call.leave_line()
        call.place = Place(line, tree.changed)
    place, grants = call.place, tree.grants
    # Calls further back retry now and then: the first may need more room than they do, or wait for them.
    seconds = _POLL if place.is_first() else _POLL * max(10, place.line_length())
    until = time.monotonic() + seconds * _jitter(0.5, 1.5)
    while not place.take_turn() and (left := until - time.monotonic()) > 0:
        if not (yield Wait(tree.changed, version, left)):
            return False
        version = tree.changed.version
        if call.run.stopped() or tree.asking or tree.grants != grants:
            break
    return True
