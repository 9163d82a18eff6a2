"""The output cap of a call whose worst case may not fit beside others.

Holding a model's longest reply makes calls take turns, and makes a lost one dear. A lower cap is just as hard
a bound. A call's *share* is half the free room. Each rule gives the lowest cap to go ahead with, and the
cap to hold.
"""

from loopbound.calls.sizing.lately import Lately
from loopbound.calls.sizing.room import Room

USUAL = 16_384
LOWEST = 8_192
LOWEST_FOR_A_STREAM = 24_576
_SHARE = 0.5
_NEARLY_ALL = 15 / 16
"""The rest is for a call that a stream's reader makes, where the stream cannot be read ahead."""


def for_a_stream(room: Room, lately: Lately, at_least: int, calls: int) -> tuple[int, int]:
    """A stream cannot be asked for again, so it gets its share. Alone, it gets its run's own room."""
    lowest = max(LOWEST_FOR_A_STREAM, at_least, 2 * lately.stream_cut_at)
    own = 1 if room.is_last_call else _NEARLY_ALL if calls == 1 else _SHARE
    return lowest, max(room.part(own, _SHARE), lowest)


def for_a_plain_request(
    room: Room, lately: Lately, at_least: int, calls: int, *, has_own_cap: bool
) -> tuple[int, int]:
    most, share = room.need.most, room.part(_SHARE, _SHARE)
    lowest = max(LOWEST, at_least)
    usual = max(USUAL, lowest + LOWEST // 2, 2 * lately.longest)
    if lately.lost_a_call and room.limits_spend:  # in an outage, each retry should cost little
        return lowest, max(USUAL, lowest)
    if share == most or (calls == 1 and has_own_cap and room.now.cap == most):
        return most, most
    if calls > 1:
        return lowest, max(lowest, min(usual, room.equal_part(calls + 1)))
    return lowest, usual
