"""Settings for loop detection."""

from loopbound.values.base import Positive, Settings


class Repeats(Settings):
    limit: Positive = 3
    notice: bool = False
