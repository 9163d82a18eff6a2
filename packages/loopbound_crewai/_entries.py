"""The methods that set a Crew, a Flow or an Agent to work. On an attached object, each starts a run."""

import inspect
from collections.abc import Sized
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any

from crewai import Agent, Crew, Flow

from loopbound.adapter import HookMissing, find, patch, patch_family, require
from loopbound_crewai._kickoff import PLACE, Attachment, Kickoff, is_in_a_loop
from loopbound_crewai._native import is_set
from loopbound_crewai._streams import Reading, check, streams_in

_KICKOFFS = ("kickoff", "kickoff_async", "akickoff")
_FOR_EACH = ("kickoff_for_each", "kickoff_for_each_async", "akickoff_for_each")
_RESUMES = ("resume", "resume_async")
_STREAMS = ("stream_events", "astream")
ENTRIES: dict[type, tuple[str, ...]] = {
    Crew: (*_KICKOFFS, *_FOR_EACH, "replay", "train", "test"),
    Flow: (*_KICKOFFS, *_RESUMES, *_STREAMS),
    Agent: (*_KICKOFFS, "execute_task", "aexecute_task"),
}
_SLOT = "_loopbound"


def install() -> None:
    for cls, names in ENTRIES.items():
        require(cls, "kickoff")
        patch_family(cls, {name: partial(_enter, name) for name in names if hasattr(cls, name)})
    patch(Crew, "copy", _copy)
    patch(Agent, "copy", _copy)
    if not find("crewai.task:contextvars"):
        patch(ThreadPoolExecutor, "submit", _submit)


def _submit(original: Any, pool: object, work: Any, /, *args: Any, **kwargs: Any) -> Any:
    """CrewAI 1.10 gives its pools' workers none of the caller's context."""
    work = partial(copy_context().run, work) if PLACE.get().kickoffs else work
    return original(pool, work, *args, **kwargs)


def attach(target: Any, attachment: Attachment) -> None:
    names = next((names for cls, names in ENTRIES.items() if isinstance(target, cls)), None)
    if names is None:
        given = f"the class {target.__name__}" if isinstance(target, type) else type(target).__name__
        raise TypeError(
            f"attach takes a Crew, a Flow or an Agent, not {given}. For a @CrewBase class, pass its .crew()."
        )
    if replaced := [name for name in names if name in vars(target)]:
        raise TypeError(
            f"This {type(target).__name__} has its own {replaced[0]}, as an Agent with a2a= does, which "
            "would start no run. Attach a Crew or a Flow that holds it, or call it inside budget.start()."
        )
    _private(target)[_SLOT] = attachment


def _private(target: Any) -> Any:
    """Pydantic's private attributes are copied and never serialised. An older Flow is a plain object."""
    private = getattr(target, "__pydantic_private__", None)
    return vars(target) if private is None else private


def _copy(original: Any, source: Any, /, *args: Any, **kwargs: Any) -> Any:
    copy = original(source, *args, **kwargs)
    if attachment := _private(source).get(_SLOT):
        _private(copy)[_SLOT] = attachment
    if isinstance(source, Agent) and not is_set(source, "max_iter"):
        copy.model_fields_set.discard("max_iter")  # CrewAI passes every field to the copy
    return copy


def _enter(name: str, original: Any, target: Any, /, *args: Any, **kwargs: Any) -> Any:
    work = partial(original, target, *args, **kwargs)
    if (attachment := _private(target).get(_SLOT)) is None:
        return work()
    # A checkpoint brings its own `stream`, so then only the result tells.
    restores = any(getattr(it, "restore_from", None) for it in (*args, *kwargs.values()))
    streams = name in _STREAMS or (name in _KICKOFFS + _FOR_EACH and getattr(target, "stream", False))
    only_makes_streams = streams and not restores
    # In an event loop, Agent.kickoff returns a coroutine.
    is_async = inspect.iscoroutinefunction(original) or (
        name == "kickoff" and isinstance(target, Agent) and is_in_a_loop()
    )
    if attachment in PLACE.get().entered:
        reading = None if only_makes_streams else PLACE.get().reading
        return (reading.afeed if is_async else reading.feed)(work) if reading else work()
    if streams and name in _FOR_EACH and not check():
        raise HookMissing(f"Each input's stream would get a budget of its own. {check.missing}")

    def new_kickoff() -> Kickoff:
        given = inspect.signature(original).bind(target, *args, **kwargs).arguments
        inputs = next((given[key] for key in ("inputs", "messages", "task") if key in given), None)
        inputs = dict(target.state) if name in _RESUMES else {} if inputs is None else inputs
        count = len(inputs) if name in _FOR_EACH and isinstance(inputs, Sized) else 1
        return Kickoff(attachment, target, inputs, count, name in _RESUMES)

    def followed(result: object) -> object:
        if found := streams_in(result):
            Reading(new_kickoff(), found)
        return result

    async def amake() -> object:
        with attachment.entered():
            if only_makes_streams:
                return followed(await work())
            kickoff = new_kickoff()
            return followed(await kickoff.acall(partial(kickoff.ato_its_end, work)))

    if is_async:
        return amake()
    with attachment.entered():
        if only_makes_streams:
            return followed(work())
        kickoff = new_kickoff()
        return followed(kickoff.call(partial(kickoff.to_its_end, work)))
