"""Agent Framework's own limits, which are in a chat client's `function_invocation_configuration`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from agent_framework import FunctionInvocationConfiguration, normalize_function_invocation_configuration

from loopbound import Budget

_DEFAULT = normalize_function_invocation_configuration(None)["max_iterations"]
_BOUNDS = {
    "max_iterations": "model_calls",
    "max_function_calls": "tool_calls",
    "max_duration_seconds": "seconds",
}


def budget_from(limits: FunctionInvocationConfiguration, **fields: Any) -> Budget:
    """The budget in which a client's own limits count all that is billed.

    Args:
        limits: The client's `function_invocation_configuration`.
        **fields: More fields of `Budget`, which also replace those.
    """
    return Budget(**{_BOUNDS[name]: limit for name, limit in _set_in(limits).items()} | fields)


def _set_in(limits: FunctionInvocationConfiguration) -> dict[str, Any]:
    found = {name: limit for name in _BOUNDS if (limit := limits.get(name)) is not None}
    if found.get("max_iterations") in (_DEFAULT, sys.maxsize):
        del found["max_iterations"]
    return found


def described(limits: FunctionInvocationConfiguration) -> str:
    errors = "max_consecutive_errors_per_request"
    named = " or ".join(
        f"{name}={limit}" for name, limit in (_set_in(limits) | {errors: limits.get(errors)}).items()
    )
    return f"Agent Framework switched the tools off, at {named}. Raise it, or leave it to the budget."


@contextmanager
def default_lifted(limits: FunctionInvocationConfiguration) -> Iterator[None]:
    """Other agents share the client, so never wait inside this block."""
    if is_default := limits.get("max_iterations") == _DEFAULT:
        limits["max_iterations"] = sys.maxsize
    try:
        yield
    finally:
        if is_default and limits["max_iterations"] == sys.maxsize:
            limits["max_iterations"] = _DEFAULT
