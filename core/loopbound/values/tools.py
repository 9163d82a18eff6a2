"""Settings for tools."""

from collections.abc import Callable
from typing import Any

from loopbound.values.base import Count, Dollars, Positive, Seconds, Settings, Sparse


class Breaker(Settings):
    """Stop calling a tool for `cooldown` seconds after `failures` errors in a row, in all runs on a store."""

    failures: Positive = 5
    """The errors in a row that open it."""
    cooldown: Seconds = 30
    """The seconds before it lets a call through again."""
    name: str | None = None
    """Tools that share a backend share a name. It defaults to the tool's."""


class ToolRule(Sparse):
    """How one tool may be used. A named rule takes the fields that it leaves unset from the `"*"` rule."""

    calls: Count | None = None
    """The most calls of this tool in a run."""
    usd: Dollars | None = None
    """The price of one call."""
    polling: bool = False
    """Calling it again with the same result is waiting, not a loop."""
    approve: bool = False
    """A person must approve each call."""
    inline: bool = True
    """Keep a sync tool on its thread. With False, a set deadline gives it one that can be left behind."""
    breaker: Breaker | None = None
    """Stops calls of this tool for a while once it keeps failing."""
    is_error: Callable[[Any], bool] | None = None
    """Tells whether a result is an error, besides those that the built-in test finds."""
