"""What an outermost run shares with all the runs inside it."""

import threading

from loopbound.state.in_flight import CallsInFlight
from loopbound.state.learned import Learned
from loopbound.state.signal import Signal


class Tree:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.changed = Signal()
        """Fires when a call settles, a run stops, or a person has answered."""
        self.asking = False
        """A person is being asked, so new calls wait."""
        self.short_of_room: dict[object, int] = {}
        """The calls that wait for others to settle, each with the cap that is being kept free for it."""
        self.answers = 0
        self.grants = 0
        """How often a run in the tree has been granted more."""
        self.limits_version = 0
        """Goes up with anything that moves the limits of a run in the tree."""
        self.in_flight, self.learned = CallsInFlight(self.lock), Learned()
        self.missed_store = False
        """A call went ahead while the store was down, so the store may not have counted it yet."""

    def waiting_for(self) -> str | None:
        return "a person" if self.asking else "room" if self.short_of_room else None

    def begin_question(self) -> bool:
        """False if a question is open already."""
        with self.lock:
            was_asking, self.asking = self.asking, True
        return not was_asking

    def end_question(self, *, answered: bool) -> None:
        self.answers += answered
        self.asking = False
        self.changed.fire()
