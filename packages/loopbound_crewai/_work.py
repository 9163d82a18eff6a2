"""Inside a run: keep finished tasks, attribute usage, and watch or lift CrewAI's own limits."""

import sys
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from typing import Any

from crewai import Agent, Flow, Task, TaskOutput
from crewai.agents import agent_executor, step_executor
from crewai.agents.agent_executor import AgentExecutor
from crewai.utilities.agent_utils import is_inside_event_loop

from loopbound import current_run
from loopbound.adapter import Halt, labelled, patch, raise_if_stopped
from loopbound_crewai._classes import Method
from loopbound_crewai._kickoff import KICKOFFS, enforcing
from loopbound_crewai._native import is_set, lifted
from loopbound_crewai._stops import aborting


def install() -> None:
    patch(Task, "_execute_core", _task)  # execute_async reaches no public method on its thread
    patch(Task, "aexecute_sync", _atask)
    patch(Agent, "execute_task", _timed)
    patch(Agent, "aexecute_task", _atimed)
    patch(AgentExecutor, "invoke", _loop)
    patch(AgentExecutor, "invoke_async", _aloop)
    patch(Flow, "_execute_method", _method)
    for module in (agent_executor, step_executor):
        patch(module, "check_repeated_tool_call", _repeated)


@contextmanager
def _one_task(task: Task, agent: Any = None, *_: Any, **__: Any) -> Iterator[None]:
    kickoffs, done = KICKOFFS.get(), Future[None]()
    done.set_running_or_notify_cancel()
    for kickoff in kickoffs:
        kickoff.running.add(done)
    try:
        # Nothing wakes whoever waits for an async task that `Halt` has killed.
        with aborting(Halt), labelled(getattr(agent or task.agent, "role", "")):
            raise_if_stopped()
            yield
    finally:
        done.set_result(None)
        for kickoff in kickoffs:
            kickoff.running.discard(done)


def _keep(output: TaskOutput) -> TaskOutput:
    for kickoff in KICKOFFS.get():
        kickoff.finished.append(output)
    return output


def _task(original: Method, /, *args: Any, **kwargs: Any) -> Any:
    if not current_run():
        return original(*args, **kwargs)
    with _one_task(*args, **kwargs):
        return _keep(original(*args, **kwargs))


async def _atask(original: Method, /, *args: Any, **kwargs: Any) -> Any:
    if not current_run():
        return await original(*args, **kwargs)
    with _one_task(*args, **kwargs):
        return _keep(await original(*args, **kwargs))


@contextmanager
def _time_limit(agent: Agent) -> Iterator[None]:
    """At `max_execution_time` CrewAI raises, and leaves the agent spending on its thread."""
    try:
        yield
    except TimeoutError as error:
        if not ((kickoff := enforcing()) and "max_execution_time" in str(error)):
            raise
        seconds = agent.max_execution_time
        detail = f'Agent "{agent.role}" reached its max_execution_time of {seconds} s.'
        kickoff.invocation.framework_limit(detail, seconds)
        kickoff.invocation.run.cancel()
        with aborting():
            raise_if_stopped()
        raise


def _timed(original: Method, agent: Agent, /, *args: Any, **kwargs: Any) -> Any:
    with _time_limit(agent):
        return original(agent, *args, **kwargs)


async def _atimed(original: Method, agent: Agent, /, *args: Any, **kwargs: Any) -> Any:
    with _time_limit(agent):
        return await original(agent, *args, **kwargs)


@contextmanager
def _iteration_limit(executor: AgentExecutor) -> Iterator[None]:
    agent: Any = executor.agent
    kickoff, limit = enforcing(), executor.max_iter
    lifts = kickoff and not is_set(agent, "max_iter")
    room = lifted(executor, max_iter=sys.maxsize, max_method_calls=sys.maxsize) if lifts else nullcontext()
    with room, labelled(agent.role):
        yield
    if kickoff and not lifts and executor.state.iterations >= limit:
        detail = f'Agent "{agent.role}" reached its max_iter of {limit}, and CrewAI forced an answer from it.'
        kickoff.invocation.framework_limit(detail, limit)


def _loop(original: Method, executor: AgentExecutor, /, *args: Any, **kwargs: Any) -> Any:
    if not current_run() or is_inside_event_loop():  # there it returns invoke_async's coroutine
        return original(executor, *args, **kwargs)
    with _iteration_limit(executor):
        return original(executor, *args, **kwargs)


async def _aloop(original: Method, executor: AgentExecutor, /, *args: Any, **kwargs: Any) -> Any:
    with _iteration_limit(executor) if current_run() else nullcontext():
        return await original(executor, *args, **kwargs)


async def _method(original: Method, flow: Flow[Any], name: str, /, *args: Any, **kwargs: Any) -> Any:
    if not any(kickoff.target is flow for kickoff in KICKOFFS.get()):
        return await original(flow, name, *args, **kwargs)
    raise_if_stopped()
    with labelled(str(name)):
        return await original(flow, name, *args, **kwargs)


def _repeated(original: Method, /, *args: Any, **kwargs: Any) -> Any:
    """CrewAI's fixed rule would force an answer on a polling tool. The budget's `repeats` takes its place."""
    return "" if enforcing() else original(*args, **kwargs)
