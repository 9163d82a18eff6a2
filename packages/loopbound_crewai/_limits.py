"""Inside a run: report each of an agent's own limits that it reaches, and lift those that are in the way."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pkgutil import resolve_name
from typing import Any

from crewai import Agent, Flow

from loopbound.adapter import find, in_a_run, optional, patch, require_fields
from loopbound_crewai._calls import known_name
from loopbound_crewai._kickoff import innermost, is_enforced, is_in_a_loop
from loopbound_crewai._native import is_set, lifted
from loopbound_crewai._stops import raised_by
from loopbound_crewai._work import role_of

_is_streak_over = find("crewai.utilities.agent_utils:repeated_tool_call_limit_reached", lambda counts: False)


@optional("An agent's own limits stay as they are, and a forced answer passes for a success")
def install() -> None:
    for module in filter(None, map(find, ("crewai.agents.agent_executor", "crewai.agents.step_executor"))):
        if hasattr(module, "check_repeated_tool_call"):
            patch(module, "check_repeated_tool_call", _repeated)
    _around(Agent, ("execute_task", "aexecute_task"), _time_limit)
    newer = resolve_name("crewai.agent.core:AgentExecutor")
    older = find("crewai.agents.crew_agent_executor:CrewAgentExecutor")
    for executor, ainvoke in ((newer, "invoke_async"), (older, "ainvoke")):
        if executor:
            require_fields(executor, "agent", "max_iter", "iterations")
            _around(executor, ("invoke", ainvoke), _iteration_limit)


def _around(owner: type, names: tuple[str, str], block: Any) -> None:
    """In a run, put the calls of these methods inside `block(self)`."""

    def call(original: Any, self: Any, /, *args: Any, **kwargs: Any) -> Any:
        # In an event loop, an executor that is a Flow only returns the coroutine of its async method.
        with nullcontext() if isinstance(self, Flow) and is_in_a_loop() else block(self):
            return original(self, *args, **kwargs)

    async def acall(original: Any, self: Any, /, *args: Any, **kwargs: Any) -> Any:
        with block(self):
            return await original(self, *args, **kwargs)

    patch(owner, names[0], in_a_run(call))
    patch(owner, names[1], in_a_run(acall))


@contextmanager
def _time_limit(agent: Agent) -> Iterator[None]:
    """At `max_execution_time` CrewAI raises, and leaves the agent spending on its thread."""
    try:
        yield
    except TimeoutError as error:
        if (kickoff := innermost()) and raised_by(error, "agent"):
            seconds = agent.max_execution_time
            detail = f'Agent "{role_of(agent)}" reached its max_execution_time of {seconds} s.'
            kickoff.framework_limit(detail, seconds, error=error)
        raise


@contextmanager
def _iteration_limit(executor: Any) -> Iterator[None]:
    agent: Any = executor.agent
    kickoff, limit = innermost(), executor.max_iter
    lifts = is_enforced() and not is_set(agent, "max_iter")
    room = lifted(executor, max_iter=sys.maxsize, max_method_calls=sys.maxsize) if lifts else nullcontext()
    with room:
        yield
    # The older executor, which is no Flow, counts the answer as a turn too.
    turns = executor.iterations - (0 if isinstance(executor, Flow) else 1)
    if kickoff and not lifts and turns >= limit:
        detail = (
            f'Agent "{role_of(agent)}" reached its max_iter of {limit}, and CrewAI forced an answer from it.'
        )
        kickoff.framework_limit(detail, limit)


def _repeated(original: Any, counts: dict[int, int], /, **call: Any) -> Any:
    """CrewAI forces an answer after some identical tool calls in a row, also from an agent that polls."""
    if not (kickoff := innermost()):
        return original(counts, **call)
    tool = known_name(call["tool_name"])
    if kickoff.enforces and (kickoff.stops_at_framework_limit or kickoff.is_polling(tool)):
        counts.clear()
        return ""
    failure = None
    try:
        return original(counts, **call)
    except Exception as error:  # under ToolFailurePolicy.RAISE
        failure = error
        raise
    finally:
        if _is_streak_over(counts):
            role, limit = role_of(call.get("agent")), max(counts.values())
            detail = f'Agent "{role}" reached CrewAI\'s limit of {limit} identical tool calls in a row.'
            kickoff.framework_limit(detail, limit, error=failure)
