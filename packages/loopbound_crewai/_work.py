"""Inside a run: keep finished tasks, and put usage down to its agent or Flow method."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from crewai import Agent, Flow, Task

from loopbound.adapter import (
    Halt,
    in_a_run,
    inside,
    labelled,
    optional,
    patch,
    raise_if_stopped,
    require_fields,
)
from loopbound_crewai._kickoff import PLACE
from loopbound_crewai._stops import aborting


@optional("A stop keeps no finished task, and usage is not split by task")
def _tasks() -> None:
    patch(Task, "execute_sync", in_a_run(_task))
    patch(Task, "aexecute_sync", in_a_run(_atask))
    patch(Task, "execute_async", in_a_run(_task_on_a_thread))


@optional("Usage may be put down to the wrong agent, or to a role with the inputs filled in")
def _names() -> None:
    for name in ("execute_task", "aexecute_task", "kickoff", "kickoff_async"):
        patch(Agent, name, in_a_run(inside(lambda agent, *_: labelled(role_of(agent)))))
    require_fields(Agent, "_original_role")


@optional("A Flow's methods may start after a stop, and usage is not split by method")
def _flows() -> None:
    patch(Flow, "_execute_method", _method)


HOOKS = (_tasks, _names, _flows)


def role_of(agent: object) -> str:
    """As its author wrote it. CrewAI fills a kickoff's inputs into `role`, and a label is stored."""
    return str(getattr(agent, "_original_role", None) or getattr(agent, "role", "")).strip()


@contextmanager
def _starting(task: Task, agent: Any = None, *_: Any, **__: Any) -> Iterator[None]:
    with aborting(Halt), labelled(role_of(agent or task.agent)):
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


async def _method(original: Any, flow: Flow[Any], name: str, /, *args: Any, **kwargs: Any) -> Any:
    if not any(kickoff.target is flow for kickoff in PLACE.get().kickoffs):
        return await original(flow, name, *args, **kwargs)
    raise_if_stopped()
    with labelled(str(name)):
        return await original(flow, name, *args, **kwargs)
