"""Each node of a graph in a run: its label, its deadline, and how a stop leaves it.

A graph starts a node, or a `@task`, as it would any runnable, with a config that names it.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeGuard

from langgraph.constants import START
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from loopbound import BudgetExceeded, Run
from loopbound.adapter import Halt, interruptible, is_refusal, labelled, leavable, leave_pool_work, optional
from loopbound_langgraph._notices import LIMIT_ERRORS, note_node
from loopbound_langgraph._place import PLACE, Frame, Node, Place, among, is_asking, moved
from loopbound_langgraph._thread import question

_POLL = 0.01
_BEFORE_THE_NODE, AFTER_THE_NODES = 0.1, 1.0
"""Seconds past the deadline. Work ends from the inside out, so that each layer can keep what it has."""
_HAND_OVER_USERS_CODE = (
    "langchain_core.language_models",
    "langchain_core.retrievers",
    "langchain_core.runnables",
    "langchain_core.tools",
    ToolNode.__module__,
    ToolNode.ainvoke.__module__,  # where an async graph starts any sync node
)
_NAMESPACE = "langgraph_checkpoint_ns"


def starts_a_node(config: object, place: Place) -> TypeGuard[Mapping[str, Any]]:
    """What a node calls inherits its metadata, but not its `run_name`."""
    if not (isinstance(config, Mapping) and (name := config.get("run_name"))):
        return False
    facts = config.get("metadata") or {}
    is_new = not (place.node and place.node.namespace == facts.get(_NAMESPACE))
    return is_new and bool(name == facts.get("langgraph_node"))


class Execution:
    """A stop leaves a node as an interrupt: nothing retries one, and the node's siblings keep their work."""

    def __init__(self, run: Run, frame: Frame, given: object, config: Mapping[str, Any]) -> None:
        outer, name = PLACE.get().node, config["run_name"]
        self.run, self.frame, self.given, self.name = run, frame, given, name
        self.configurable = config.get("configurable", {})
        self.definition = frame.graph.nodes.get(name)
        above = outer.label if outer and outer.frame is frame else frame.label  # a task is under its caller
        self.node = Node(f"{above}/{name}" if above else name, config["metadata"].get(_NAMESPACE, ""), frame)
        if not frame.configurable:
            frame.configurable, frame.is_nested = self.configurable, "|" in self.node.namespace
            if outer and frame.is_nested:
                outer.subgraph = frame

    def invoke(self, work: Callable[[], Any]) -> Any:
        with self._active():
            if self._may_start():
                is_in_a_pool = threading.get_ident() != self.frame.thread
                return (leavable if is_in_a_pool else interruptible)(f'Node "{self.node.label}"', work)
        raise self._interrupt()

    async def ainvoke(self, work: Callable[[], Awaitable[Any]]) -> Any:
        with self._active():
            if self._may_start():
                await asyncio.sleep(0)  # a cycle that never awaits could not be cancelled
                return await work()
        while self.node.running:  # `gather` does not wait for the other tools when one raises
            await asyncio.sleep(_POLL)
        raise self._interrupt()

    async def astream(self, work: Callable[[], AsyncIterator[Any]]) -> AsyncIterator[Any]:
        """The graph throws a node's chunks away: what its reader sees comes through callbacks."""

        async def read() -> Any:
            last = None
            async for chunk in work():
                last = chunk
            return last

        yield await self.ainvoke(read)

    @contextmanager
    def _active(self) -> Iterator[None]:
        try:
            with moved(node=self.node), labelled(self.node.label), among(self.frame.running, self.node):
                yield
                note_node(self.definition, self.given, self.configurable, self.node)
        except GraphInterrupt as pause:
            self.frame.is_unfinished = True
            self.frame.interrupted |= bool(pause.args[0])
            if pause.args[0] or not self.run.stop:
                raise
        except (Exception, Halt, BaseExceptionGroup) as error:
            if not self._is_stop(error):
                raise
            self.frame.refusal = error
        except asyncio.CancelledError:
            self.frame.results |= self.node.results
            raise

    def _is_stop(self, error: BaseException) -> bool:
        """An error that a node raises while it handles an inner run's stop is the node's own.

        So is the error of a subgraph's native limit, on which the graph's error handlers act.
        """
        is_plain = isinstance(error, BudgetExceeded | Halt | BaseExceptionGroup)
        return is_refusal(error) and (
            bool(self.run.stop) or (is_plain and not isinstance(error, LIMIT_ERRORS))
        )

    def _may_start(self) -> bool:
        """After a stop, the graph's input and a handoff are still written, and a `ToolNode` still starts.

        It runs no tool, and answers every call.
        """
        if not self.run.stop or self.name == START or isinstance(self.given, Command):
            return True
        return bool(self.definition and isinstance(self.definition.bound, ToolNode)) and not is_asking()

    def _interrupt(self) -> GraphInterrupt:
        self.frame.is_unfinished = True
        self.frame.results |= self.node.results
        request, refusal = self.run.request, self.frame.refusal
        if not self.run.stop and isinstance(refusal, BudgetExceeded):
            request = refusal.outcome.request
        if not (request and (answer := PLACE.get().answer)):
            return GraphInterrupt()
        self.frame.refusal, self.frame.interrupted = None, True
        # A call that finished before the last pause may not have been reached again before this one.
        return GraphInterrupt([question(request, answer.results | self.node.results)])


@optional("A sync tool or node that hangs in one of LangChain's thread pools outlasts the deadline")
def watch_pools() -> None:
    leave_pool_work(_grace_in_a_pool)


def _grace_in_a_pool(module: str) -> float | None:
    """A graph's own pool also writes its checkpoints, so its nodes are left behind one by one, above."""
    if not module.startswith(_HAND_OVER_USERS_CODE):
        return None
    return _BEFORE_THE_NODE if PLACE.get().node else AFTER_THE_NODES
