"""LangGraph's and LangChain's own limits: what they are set to, and how a default gives way to a budget."""

import os
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain_core.callbacks import BaseCallbackManager
from langchain_core.language_models import FakeListChatModel
from langchain_core.runnables.base import RunnableBindingBase
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.pregel.protocol import PregelProtocol

from loopbound import Budget, Run
from loopbound.adapter import optional, own_remaining, require
from loopbound_langgraph._config import own_configs, without

EXECUTORS = "langchain_classic.agents.agent"
"""The module of `AgentExecutor`, whose package need not be installed."""
_DEFAULT_STEPS = (25, 10_000, 10_007)  # of LangChain, and of LangGraph's releases
_STEPS_PER_CALL = 100


class _OurSteps(int):
    """A recursion limit that stands in for the default."""


def budget_from(*sources: object, **fields: Any) -> Budget:
    """The budget that native limits promise. Where several set one bound, the lowest counts.

    Args:
        *sources: Each is a config, a graph, an `AgentExecutor` or a `ModelCallLimitMiddleware`.
        **fields: More fields of `Budget`, which also replace those.
    """
    limits: dict[str, Any] = {}
    for source in sources:
        for name, limit in _limits_of(source):
            if limit is not None:
                limits[name] = min(limit, limits.get(name, limit))
    return Budget(**limits | fields)


def _limits_of(source: Any) -> Iterator[tuple[str, float | None]]:
    if isinstance(source, Mapping):
        yield "model_calls", _chosen_steps(source)
    elif isinstance(source, ModelCallLimitMiddleware):
        yield "model_calls", source.run_limit
    elif isinstance(source, RunnableBindingBase):
        yield from _limits_of(source.config)
        yield from _limits_of(source.bound)
    elif isinstance(source, Pregel):
        yield from _limits_of(source.config or {})
        for owner in map(middleware_of, source.nodes.values()):
            if isinstance(owner, ModelCallLimitMiddleware):
                yield from _limits_of(owner)
    elif _is_executor(source):
        yield "model_calls", source.max_iterations if "max_iterations" in source.model_fields_set else None
        yield "seconds", source.max_execution_time
    elif not hasattr(source, "invoke"):
        raise TypeError(f"budget_from takes configs, runnables and middleware, not {type(source).__name__}.")


@optional("A limit middleware is not found, so it gives no budget and its notice passes for an answer")
def check_nodes() -> None:
    require(ToolNode([]), "func")  # it is of the class that a middleware's nodes have


def middleware_of(node: Any) -> object:
    """The object whose method a graph's node runs."""
    return getattr(getattr(node.bound, "func", None), "__self__", None)


def _is_executor(runnable: object) -> bool:
    return isinstance(runnable, getattr(sys.modules.get(EXECUTORS), "AgentExecutor", ()))


@cache
def _agent_steps() -> int | None:
    """The recursion limit that this release's `create_agent` gives every agent."""
    return (create_agent(FakeListChatModel(responses=[])).config or {}).get("recursion_limit")


def _chosen_steps(config: Mapping[str, Any]) -> int | None:
    """The recursion limit, unless it is one that a framework filled in."""
    steps = config.get("recursion_limit")
    is_handed_down = isinstance(config.get("callbacks"), BaseCallbackManager)
    is_chosen = type(steps) is int and steps != _agent_steps()
    return steps if is_chosen and not (is_handed_down and steps in _DEFAULT_STEPS) else None


def _steps_in(configs: list[Mapping[str, Any]]) -> int | None:
    return next((steps for config in configs if (steps := _chosen_steps(config)) is not None), None)


def steps_for(run: Run, budget: Budget, configs: list[Mapping[str, Any]]) -> int | None:
    """A recursion limit that leaves room for the whole budget, or None if the user chose one."""
    if "LANGGRAPH_DEFAULT_RECURSION_LIMIT" in os.environ or _steps_in(configs) is not None:
        return None
    left = own_remaining(run)
    if left.seconds is not None and ("seconds" in budget.model_fields_set or left.model_calls is None):
        return _OurSteps(2**31 - 1)
    return _OurSteps(max(*_DEFAULT_STEPS, _STEPS_PER_CALL * (left.model_calls or 0)))


def with_own_steps(runnable: Any, config: Any) -> Any:
    """Our stand-in is handed down. It must not lift a subgraph's own limit, or that of a remote server."""
    if not (isinstance(config, Mapping) and isinstance(config.get("recursion_limit"), _OurSteps)):
        return config
    if (steps := _steps_in(own_configs(runnable))) is not None:
        return {**config, "recursion_limit": steps}
    if isinstance(runnable, PregelProtocol) and not isinstance(runnable, Pregel):
        return without(config, "recursion_limit")
    return config


def without_default_limit(runnable: Any) -> Any:
    if _is_executor(runnable) and "max_iterations" not in runnable.model_fields_set:
        return runnable.model_copy(update={"max_iterations": None})
    return runnable
