"""Wait for other calls to settle, when their holds leave no room in an account."""

import random

from loopbound.admission.accounts import RunAccount
from loopbound.admission.call import Call
from loopbound.admission.effects import Routine, Wait

_jitter = random.SystemRandom().uniform


def wait_for_room(call: Call, full: RunAccount, version: int) -> Routine[bool]:
    """False if that would block a loop. `version` is the tree's signal's, from before the hold was tried."""
    tree = call.run.tree
    # Another process, or another run of the tenant, cannot signal this tree.
    seconds = _jitter(0.01, 0.06) if tree.ledger.durable or full.bound else 0.25
    waited: bool = yield Wait(tree.changed, version, seconds)
    return waited
