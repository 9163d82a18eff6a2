"""Pydantic AI's own limits."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic_ai import UsageLimitExceeded, UsageLimits

from loopbound import Budget, BudgetExceeded, Outcome


class AgentBudgetExceeded(BudgetExceeded, UsageLimitExceeded):
    """A run was stopped. A handler that a user already has for usage limits still catches it."""

    def __init__(self, outcome: Outcome) -> None:
        BudgetExceeded.__init__(self, outcome)
        self.message = outcome.summary()


def budget_from(limits: UsageLimits, **fields: Any) -> Budget:
    """The budget in which Pydantic AI's own limits count all that is billed.

    Args:
        limits: What you would give as `usage_limits`.
        **fields: More fields of `Budget`, which also replace those.
    """
    bounds: dict[str, Any] = {
        "model_calls": limits.request_limit,
        "tool_calls": limits.tool_calls_limit,
        "input_tokens": limits.input_tokens_limit,
        "output_tokens": limits.output_tokens_limit,
        "tokens": limits.total_tokens_limit,
        "context_tokens": limits.per_request_input_tokens_limit,
        "usd": limits.cost_limit,
    }
    return Budget(**{name: bound for name, bound in bounds.items() if bound is not None} | fields)


def are_default(limits: UsageLimits) -> bool:
    return limits in (UsageLimits(), UsageLimits(request_limit=sys.maxsize))


@contextmanager
def lifted(limits: UsageLimits) -> Iterator[None]:
    """Pydantic AI makes the default limits anew for each run, and needs a number in their `request_limit`."""
    before, limits.request_limit = limits.request_limit, sys.maxsize
    try:
        yield
    finally:
        if before != sys.maxsize:  # or another run shares these limits, and puts them back
            limits.request_limit = before
