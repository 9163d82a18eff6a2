"""What a rate's latest span holds, and who waits for it. It is one shared value, on the store's clock."""

import json
import math
from collections.abc import Sequence
from operator import add, sub
from typing import NamedTuple

SLOTS = 100
"""Calls are added up in this many slots of time, so that the value stays small at any rate."""
TICKET_SECONDS = 3.0
"""How long a call keeps its place without a sign of life."""
_JOURNEY = 1.0
"""The provider counts a request from its arrival. Unless it is answered sooner, allow so long for that."""

Load = Sequence[int]
"""Calls, tokens and money."""


class Booking(NamedTuple):
    slot: int
    load: Load


class Window:
    def __init__(self, text: str | None, now: float, seconds: float) -> None:
        used, tickets = json.loads(text) if text else ((), {})
        self.now, self._seconds = now, seconds
        self._used: dict[int, Load] = {slot: load for slot, load in used if self._leaves_at(slot) > now}
        self._tickets = {name: ticket for name, ticket in tickets.items() if ticket["until"] > now}

    def dump(self) -> str | None:
        used = sorted(each for each in self._used.items() if any(each[1]))
        return json.dumps([used, self._tickets], separators=(",", ":")) if used or self._tickets else None

    def wait_for(self, load: Load, limits: Sequence[int | None], name: str, since: float) -> float:
        """Seconds until `load` fits beside the calls that have waited longer than the one called `name`."""
        ahead = [
            each["load"] for other, each in self._tickets.items() if (each["since"], other) < (since, name)
        ]
        total: Load = [sum(column) for column in zip(load, *ahead, *self._used.values(), strict=True)]
        limited = [(at, limit) for at, limit in enumerate(limits) if limit is not None and load[at]]
        leaving, wait = iter(sorted(self._used.items())), 0.0
        while any(total[at] > limit for at, limit in limited):
            if not (oldest := next(leaving, None)):  # those ahead will fill a span of their own
                return self._seconds
            wait, total = self._leaves_at(oldest[0]) - self.now, [*map(sub, total, oldest[1])]
        return wait

    def keep_place(self, name: str, since: float, load: Load) -> None:
        """A ticket is renewed only when half used, so that most looks at the store write nothing."""
        ticket = self._tickets.get(name)
        if not ticket or ticket["load"] != list(load) or ticket["until"] < self.now + TICKET_SECONDS / 2:
            self._tickets[name] = {"since": since, "until": self.now + TICKET_SECONDS, "load": list(load)}

    def give_up_place(self, name: str) -> None:
        self._tickets.pop(name, None)

    def book(self, load: Load) -> Booking:
        booking = Booking(self._slot(self.now + _JOURNEY), load)
        self._add(*booking)
        return booking

    def settle(self, booking: Booking, load: Load) -> None:
        """Put what a call took in place of its worst case. It has arrived by now, if that is sooner."""
        if booking.slot in self._used:
            self._add(booking.slot, [-amount for amount in booking.load])
        if self._leaves_at(booking.slot) > self.now:
            self._add(min(booking.slot, self._slot(self.now)), load)

    def _add(self, slot: int, load: Load) -> None:
        self._used[slot] = [*map(add, self._used.get(slot, (0, 0, 0)), load)]

    def _slot(self, moment: float) -> int:
        return math.ceil(moment * SLOTS / self._seconds)

    def _leaves_at(self, slot: int) -> float:
        return (slot + SLOTS) * self._seconds / SLOTS
