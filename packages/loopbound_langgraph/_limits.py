"""LangGraph's and LangChain's own limits: what they are set to, and when one has fired."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain.agents.middleware.model_call_limit import ModelCallLimitExceededError
from langchain.agents.middleware.tool_call_limit import ToolCallLimitExceededError
from langchain_core.callbacks import BaseCallbackManager
from langchain_core.messages import AIMessage
from langchain_core.runnables.base import RunnableBindingBase
from langgraph.errors import GraphRecursionError
from langgraph.pregel import Pregel
from langgraph.pregel.protocol import PregelProtocol

from loopbound import Budget, BudgetExceeded, Run
from loopbound.adapter import own_remaining
from loopbound_langgraph._config import own_configs

LIMIT_ERRORS = (GraphRecursionError, ModelCallLimitExceededError, ToolCallLimitExceededError)

_LANGCHAIN_STEPS, _AGENT_STEPS, _GRAPH_STEPS = 25, 9999, 10007
_STEPS_PER_CALL = 100
_NOTICE = re.compile(
    r"Sorry, need more steps to process this request\."
    r"|Model call limits exceeded: (thread|run) limit \(.*\)"
    r"|(Tool|'[^']+' tool) call limit reached: (thread|run) limit .*"
    r"|Agent stopped due to (max iterations|iteration limit or time limit)\."
)


class OutOfSteps(BudgetExceeded, GraphRecursionError):
    """`recursion_limit` ended the run. Code that catches LangGraph's own error still does."""


class _OurSteps(int):
    """A recursion limit that stands in for the default."""


def budget_from(*sources: object, **fields: Any) -> Budget:
    """The budget that native limits promise. `fields` are further `Budget` fields, and win.

    A source is a config, a graph, an `AgentExecutor` or a `ModelCallLimitMiddleware`.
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
        for node in source.nodes.values():
            owner = getattr(getattr(node.bound, "func", None), "__self__", None)
            if isinstance(owner, ModelCallLimitMiddleware):
                yield from _limits_of(owner)
    elif _is_executor(source):
        yield "model_calls", source.max_iterations if "max_iterations" in source.model_fields_set else None
        yield "seconds", source.max_execution_time
    elif not hasattr(source, "invoke"):
        raise TypeError(f"budget_from takes configs, runnables and middleware, not {type(source).__name__}.")


def _is_executor(runnable: object) -> bool:
    """`AgentExecutor` lives in a package that need not be installed."""
    module = sys.modules.get("langchain_classic.agents.agent")
    return isinstance(runnable, getattr(module, "AgentExecutor", ()))


def _chosen_steps(config: Mapping[str, Any]) -> int | None:
    """The recursion limit, unless it is one that a framework filled in."""
    steps = config.get("recursion_limit")
    if isinstance(config.get("callbacks"), BaseCallbackManager):  # the config was handed down
        defaults: tuple[int, ...] = (_LANGCHAIN_STEPS, _AGENT_STEPS)
    else:
        is_agent = (config.get("metadata") or {}).get("ls_integration") == "langchain_create_agent"
        defaults = (_AGENT_STEPS,) * is_agent
    return steps if type(steps) is int and steps not in defaults else None


def _steps_in(configs: list[Mapping[str, Any]]) -> int | None:
    return next((steps for config in configs if (steps := _chosen_steps(config)) is not None), None)


def steps_for(run: Run, budget: Budget, configs: list[Mapping[str, Any]]) -> int | None:
    """A recursion limit that leaves room for the whole budget, or None if the user chose one."""
    if "LANGGRAPH_DEFAULT_RECURSION_LIMIT" in os.environ or _steps_in(configs) is not None:
        return None
    left = own_remaining(run)
    if left.seconds is not None and ("seconds" in budget.model_fields_set or left.model_calls is None):
        return _OurSteps(2**31 - 1)
    return _OurSteps(max(_GRAPH_STEPS, _STEPS_PER_CALL * (left.model_calls or 0)))


def with_own_steps(runnable: Any, config: Any) -> Any:
    """Our stand-in is handed down. It must not lift a subgraph's own limit, or that of a remote server."""
    if not (isinstance(config, Mapping) and isinstance(config.get("recursion_limit"), _OurSteps)):
        return config
    if (steps := _steps_in(own_configs(runnable))) is not None:
        return {**config, "recursion_limit": steps}
    if isinstance(runnable, PregelProtocol) and not isinstance(runnable, Pregel):
        return {key: value for key, value in config.items() if key != "recursion_limit"}
    return config


def without_default_limit(runnable: Any) -> Any:
    if _is_executor(runnable) and "max_iterations" not in runnable.model_fields_set:
        return runnable.model_copy(update={"max_iterations": None})
    return runnable


def notice_in(result: object) -> str | None:
    """The error or the notice that a native limit left where the answer should be."""
    if isinstance(result, LIMIT_ERRORS):
        return str(result).partition("\n")[0]
    if not isinstance(result, Mapping):
        return None
    text, messages = result.get("output"), result.get("messages")
    if text is None and messages and isinstance(messages, list):
        last = messages[-1]
        text = last.content if isinstance(last, AIMessage) and not last.response_metadata else None
    return text if isinstance(text, str) and _NOTICE.fullmatch(text) else None
