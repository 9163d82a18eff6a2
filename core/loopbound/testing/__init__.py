"""A scripted model provider on loopback that keeps its own bill, for testing agents."""

from ._bill import Bill
from ._limits import context_window, rejects, tokens_per_minute
from ._provider import Provider
from ._scripts import (
    answers,
    drips,
    fails,
    finishes,
    hangs,
    never_finishes,
    never_parses,
    no_usage,
    rate_limited,
    repeats,
    thinks,
    verbose,
)
from ._values import Reply, Request, ToolCall

__all__ = [
    "Bill",
    "Provider",
    "Reply",
    "Request",
    "ToolCall",
    "answers",
    "context_window",
    "drips",
    "fails",
    "finishes",
    "hangs",
    "never_finishes",
    "never_parses",
    "no_usage",
    "rate_limited",
    "rejects",
    "repeats",
    "thinks",
    "tokens_per_minute",
    "verbose",
]
