"""Where the running code is: in which invocation, graph and node."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from langchain_core.messages import ToolMessage

from loopbound import Decision, current_run
from loopbound.adapter import Adapter, setting


@dataclass
class Frame:
    """One execution of a graph."""

    graph: Any
    label: str
    """What the labels of its nodes start with."""
    configurable: Mapping[str, Any] = field(default_factory=dict)
    """From its first node's config. That refers back to this frame, so it goes when the graph ends."""
    is_nested: bool = False
    thread: int | None = None
    """The one that takes the graph's current step."""
    refusal: BaseException | None = None
    """What ended a node early. It is raised once the node's siblings have finished."""
    results: dict[str, ToolMessage] = field(default_factory=dict)
    """What the tools of such nodes had returned, by call id."""
    state: Any = None
    running: set["Node"] = field(default_factory=set)
    interrupted: bool = False
    """A node has asked a person something."""
    is_unfinished: bool = False
    """A stop, a question or a breakpoint has left a node to run."""
    paused: bool = False

    def is_pausing(self) -> bool:
        """Whether all that is left to do is to save the thread, and wait for a person."""
        if self.paused:
            return True
        nodes = list(self.running)
        return all(it.subgraph and it.subgraph.is_pausing() for it in nodes) if nodes else self.interrupted


@dataclass(eq=False)
class Node:
    """One execution of a node."""

    label: str
    namespace: str = ""
    frame: Frame | None = None
    results: dict[str, ToolMessage] = field(default_factory=dict)
    running: set[object] = field(default_factory=set)
    subgraph: Frame | None = None
    reply: object = None
    """The latest message that a model returned in this node."""


class Answer(NamedTuple):
    """What a checkpointed thread brings back from a pause."""

    decision: Decision | bool | None
    results: dict[str, ToolMessage]
    """Tool calls that finished in a node which will now run again."""


class Place(NamedTuple):
    adapters: tuple[Adapter, ...] = ()
    """The adapters that have a run open here."""
    enforces: bool = False
    """Whether one of them stands in for the native limits. In shadow mode none does."""
    stops_at_limits: bool = False
    """Whether a native limit ends the graph as a stop does. Otherwise its thread is left as it is."""
    graphs: list[Frame] | None = None
    """Collects the outermost graphs of the innermost invocation."""
    answer: Answer | None = None
    """Set only where `Command(resume=...)` can answer a question."""
    notices: dict[str, str] | None = None
    """Collects the texts that native limits write in place of an answer, each with its limit's name."""
    frame: Frame | None = None
    node: Node | None = None


PLACE: ContextVar[Place] = ContextVar("loopbound_langgraph", default=Place())  # noqa: B039
at = partial(setting, PLACE)


def moved(**changes: Any) -> AbstractContextManager[None]:
    return at(PLACE.get()._replace(**changes))


@contextmanager
def among(running: set[Any], work: object) -> Iterator[None]:
    running.add(work)
    try:
        yield
    finally:
        running.discard(work)


def is_asking() -> bool:
    """Whether the run waits for a person, and a graph interrupt can take the question to them."""
    run = current_run()
    return bool(run and run.request and PLACE.get().answer)
