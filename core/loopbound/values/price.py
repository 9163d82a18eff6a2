"""A price that a user gives for a model."""

from loopbound.values.base import Dollars, Settings


class Price(Settings):
    """USD per million tokens. Cache reads and writes cost `input` unless they are given."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None
