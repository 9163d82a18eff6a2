"""What the rest of a run knows of a call that is in flight."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from loopbound.state.threads import Caller, caller, running_loop
from loopbound.stores.ledger import Account
from loopbound.values.amounts import ZERO

IDLE_SECONDS = 2.0
"""After this long, a stream that nobody reads or a call that never reached the wire is not waited for."""
BLOCKED_SECONDS = 10.0
"""Nor is a call whose event loop has not run for this long, since that loop may be waiting for the waiter."""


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

    _knocked_at: float | None = None
    """When its event loop was given a callback that it has yet to run."""

    def __init__(self, kind: str, name: str) -> None:
        self.kind, self.name, self.owner = kind, name, caller()
        self._loop = running_loop()

    def is_waitable(self, waiter: Caller) -> bool:
        """Whether it will be settled without the help of `waiter`."""
        return self.owner != waiter and not (self.is_idle() or self._is_loop_blocked())

    def _is_loop_blocked(self) -> bool:
        if not (self._loop and self.owner[1]) or self._loop is running_loop():
            return False
        if (knocked_at := self._knocked_at) is None:
            knocked_at = self._knocked_at = time.monotonic()
            with suppress(RuntimeError):  # it is closed
                self._loop.call_soon_threadsafe(partial(setattr, self, "_knocked_at", None))
        return time.monotonic() - knocked_at >= BLOCKED_SECONDS

    def is_idle(self) -> bool:
        return (since := self.idle_since) is not None and time.monotonic() - since >= IDLE_SECONDS
