"""What the rest of a run knows of a call that is in flight."""

import time
from collections.abc import Callable
from typing import Any

from loopbound.state.threads import Caller, caller
from loopbound.stores.ledger import Account
from loopbound.values.amounts import ZERO

IDLE_SECONDS = 2.0
"""After this long, a stream that nobody reads or a call that never reached the wire is not waited for."""


class OpenHold:
    id = ""
    amounts = ZERO
    began = 0.0
    """When its call was admitted."""
    drawn_on: tuple[Account, ...] = ()
    idle_since: float | None = None
    """Since when it has waited for its own caller, and not for a provider."""
    on_unread: Callable[[], object] | None = None
    """For a stream: what to do if its run has ended and it stays idle."""
    read_ahead: Callable[[], Any] | None = None
    """For a stream: gives the effect that has it read into a buffer, and so settled, or None."""

    def __init__(self, kind: str, name: str) -> None:
        self.kind, self.name, self.owner = kind, name, caller()

    def is_waitable(self, waiter: Caller) -> bool:
        """Whether it will be settled without the help of `waiter`."""
        return self.owner != waiter and not self.is_idle()

    def is_idle(self) -> bool:
        return (since := self.idle_since) is not None and time.monotonic() - since >= IDLE_SECONDS
