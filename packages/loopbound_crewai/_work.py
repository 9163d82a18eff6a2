"""Inside a run: keep finished tasks, attribute usage, and watch or lift CrewAI's own limits."""

import sys
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from pkgutil import resolve_name
from typing import Any

from crewai import Agent, Flow, Task

from loopbound.adapter import (
    Halt,
    find,
    in_a_run,
    inside,
    labelled,
    optional,
    patch,
    raise_if_stopped,
    require_fields,
)
from loopbound_crewai._kickoff import PLACE, innermost, is_enforced, is_in_a_loop
from loopbound_crewai._native import is_set, lifted
from loopbound_crewai._stops import aborting, raised_by


@optional("A stop keeps no finished task, and usage is not split by task")
def _tasks() -> None:
    patch(Task, "execute_sync", in_a_run(_task))
    patch(Task, "aexecute_sync", in_a_run(_atask))
    patch(Task, "execute_async", in_a_run(_task_on_a_thread))


@optional("An agent's own limits stay as they are, and a forced answer passes for a success")
def _agents() -> None:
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


@optional("Usage may be put down to the wrong agent, or to a role with the inputs filled in")
def _names() -> None:
    for name in ("execute_task", "aexecute_task", "kickoff", "kickoff_async"):
        patch(Agent, name, in_a_run(inside(lambda agent, *_: labelled(_role(agent)))))
    require_fields(Agent, "_original_role")


@optional("A Flow's methods may start after a stop, and usage is not split by method")
def _flows() -> None:
    patch(Flow, "_execute_method", _method)


HOOKS = (_tasks, _agents, _names, _flows)


def _role(agent: object) -> str:
    """As its author wrote it. CrewAI fills a kickoff's inputs into `role`, and a label is stored."""
    return str(getattr(agent, "_original_role", None) or getattr(agent, "role", "")).strip()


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
def _starting(task: Task, agent: Any = None, *_: Any, **__: Any) -> Iterator[None]:
    with aborting(Halt), labelled(_role(agent or task.agent)):
        raise_if_stopped()
        yield


def _follow(output: Future[Any]) -> Future[Any]:
    for kickoff in PLACE.get().kickoffs:
        kickoff.follow(output)
    return output


def _task(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _starting(*args, **kwargs):
        return _kept(original(*args, **kwargs))


async def _atask(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    ended = _follow(Future())
    try:
        with _starting(*args, **kwargs):
            return _kept(await original(*args, **kwargs))
    finally:
        ended.set_result(None)


def _task_on_a_thread(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _starting(*args, **kwargs):
        return _follow(original(*args, **kwargs))


def _kept(output: Any) -> Any:
    for kickoff in PLACE.get().kickoffs:
        kickoff.finished.append(output)
    return output


@contextmanager
def _time_limit(agent: Agent) -> Iterator[None]:
    """At `max_execution_time` CrewAI raises, and leaves the agent spending on its thread."""
    try:
        yield
    except TimeoutError as error:
        if (kickoff := innermost()) and raised_by(error, "agent"):
            seconds = agent.max_execution_time
            detail = f'Agent "{_role(agent)}" reached its max_execution_time of {seconds} s.'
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
            f'Agent "{_role(agent)}" reached its max_iter of {limit}, and CrewAI forced an answer from it.'
        )
        kickoff.framework_limit(detail, limit)


async def _method(original: Any, flow: Flow[Any], name: str, /, *args: Any, **kwargs: Any) -> Any:
    if not any(kickoff.target is flow for kickoff in PLACE.get().kickoffs):
        return await original(flow, name, *args, **kwargs)
    raise_if_stopped()
    with labelled(str(name)):
        return await original(flow, name, *args, **kwargs)


def _repeated(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """CrewAI's fixed rule would force an answer on a polling tool. The budget's `repeats` takes its place."""
    return "" if is_enforced() else original(*args, **kwargs)
