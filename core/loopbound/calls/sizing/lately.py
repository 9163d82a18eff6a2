"""What has lately happened to this process's calls to each model of each server."""

import time
from typing import NamedTuple

from loopbound.values.newest import Newest

_SECONDS = 600


class Lately(NamedTuple):
    longest: int = 0
    """The longest whole reply, in tokens."""
    stream_cut_at: int = 0
    lost_a_call: bool = False
    """A request got no reply, and none has been answered since."""
    rate_cap: int = 0
    """An added cap has used up the server's tokens a minute, and this one may pass."""


NOTHING = Lately()
known: Newest[tuple[str, str], tuple[Lately, float]] = Newest(1024)


def of(server: str, model: str) -> Lately:
    lately, noted = known.get((server, model), (NOTHING, 0))
    return lately if time.monotonic() - noted < _SECONDS else NOTHING


def note(server: str, model: str, lately: Lately) -> None:
    known.put((server, model), (lately, time.monotonic()))
