"""The methods that set a Crew, a Flow or an Agent to work. On an attached object, each starts a run."""

import inspect
from collections.abc import Sized
from functools import partial
from typing import Any

from crewai import Agent, Crew, Flow
from crewai.agents.agent_builder.base_agent import BaseAgent
from crewai.state.checkpoint_config import CheckpointConfig
from crewai.utilities.agent_utils import is_inside_event_loop

from loopbound.adapter import Adapter, patch
from loopbound_crewai._classes import Method, definer
from loopbound_crewai._kickoff import Attachment, Kickoff
from loopbound_crewai._native import is_set
from loopbound_crewai._streams import READING, Reading, streams_in

_KICKOFFS = ("kickoff", "kickoff_async", "akickoff")
_FOR_EACH = ("kickoff_for_each", "kickoff_for_each_async", "akickoff_for_each")
_RESUMES = ("resume", "resume_async")
_STREAMS = ("stream_events", "astream")
ENTRIES: dict[type, tuple[str, ...]] = {
    Crew: (*_KICKOFFS, *_FOR_EACH, "replay", "train", "test"),
    Flow: (*_KICKOFFS, *_RESUMES, *_STREAMS),
    Agent: (*_KICKOFFS, "execute_task", "aexecute_task"),
}
_SLOT = "_loopbound"  # among pydantic's private attributes, which are copied and never serialised


def install() -> None:
    for cls, names in ENTRIES.items():
        _cover(cls, names)
    patch(Crew, "copy", _copy)
    patch(BaseAgent, "copy", _copy)


def attach(target: Any, adapter: Adapter) -> None:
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
    _cover(type(target), names)
    target.__pydantic_private__[_SLOT] = Attachment(adapter)


def _attachment(target: Any) -> Attachment | None:
    attachment: Attachment | None = (target.__pydantic_private__ or {}).get(_SLOT)
    return attachment


def _copy(original: Method, source: Any, /, *args: Any, **kwargs: Any) -> Any:
    copy = original(source, *args, **kwargs)
    if attachment := _attachment(source):
        copy.__pydantic_private__[_SLOT] = attachment
    if isinstance(source, BaseAgent) and not is_set(source, "max_iter"):
        copy.model_fields_set.discard("max_iter")  # CrewAI passes every field to the copy
    return copy


def _cover(cls: type, names: tuple[str, ...]) -> None:
    for name in names:
        owner = definer(cls, name)
        patch(owner, name, _entry(name, is_async=inspect.iscoroutinefunction(getattr(owner, name))))


def _entry(name: str, *, is_async: bool) -> Method:
    def enter(original: Method, target: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (attachment := _attachment(target)) is None:
            return original(target, *args, **kwargs)
        call = _Call(attachment, name, original, target, args, kwargs)
        # In an event loop, Agent.kickoff returns a coroutine.
        is_coroutine = name == "kickoff" and isinstance(target, Agent) and is_inside_event_loop()
        return call.amake() if is_async or is_coroutine else call.make()

    return enter


class _Call:
    def __init__(
        self,
        attachment: Attachment,
        name: str,
        original: Method,
        target: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self._attachment, self._name, self._target = attachment, name, target
        self._work = partial(original, target, *args, **kwargs)
        self._given = inspect.signature(original).bind(target, *args, **kwargs).arguments
        streams = name in _STREAMS or (name in _KICKOFFS + _FOR_EACH and getattr(target, "stream", False))
        # A checkpoint brings its own `stream`, so only the result tells.
        restores = any(
            isinstance(it, CheckpointConfig) and it.restore_from for it in (*args, *kwargs.values())
        )
        self._only_makes_streams = streams and not restores

    def _kickoff(self) -> Kickoff:
        inputs = next(
            (self._given[key] for key in ("inputs", "messages", "task") if key in self._given), None
        )
        if resumes := self._name in _RESUMES:
            inputs = dict(self._target.state)
        count = len(inputs) if self._name in _FOR_EACH and isinstance(inputs, Sized) else 1
        subject = {} if inputs is None else inputs
        return Kickoff(self._attachment, self._target, subject, count=count, resumes=resumes)

    def _followed(self, result: object) -> object:
        if streams := streams_in(result):
            Reading(self._kickoff(), streams)
        return result

    def _reading(self) -> Reading | None:
        return None if self._only_makes_streams else READING.get()

    def make(self) -> object:
        if self._attachment.is_entered():
            reading = self._reading()
            return reading.feed(self._work) if reading else self._work()
        with self._attachment.entered():
            result = self._work() if self._only_makes_streams else self._kickoff().call(self._work)
        return self._followed(result)

    async def amake(self) -> object:
        if self._attachment.is_entered():
            reading = self._reading()
            return await (reading.afeed(self._work) if reading else self._work())
        with self._attachment.entered():
            result = await (self._work() if self._only_makes_streams else self._kickoff().acall(self._work))
        return self._followed(result)
