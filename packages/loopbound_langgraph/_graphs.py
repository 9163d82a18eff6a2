"""Each execution of a graph in a run: its last state, and how it ends after a stop."""

import threading
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import aclosing, closing
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp, ParentCommand

from loopbound import BudgetExceeded, Run
from loopbound.adapter import aeach_step, each_step, interruptible, raise_if_stopped
from loopbound_langgraph._keys import CHECKPOINTER, read_state, saver_of
from loopbound_langgraph._nodes import AFTER_THE_NODES
from loopbound_langgraph._notices import LIMIT_ERRORS
from loopbound_langgraph._place import PLACE, Frame, Place, at, is_asking
from loopbound_langgraph._thread import Graph, repair
from loopbound_langgraph._tools import tool_in

_UNNAMED = "LangGraph"
_END: Any = object()


def _label(graph: Graph, outer: Place) -> str:
    """The node that runs the graph, then the name that its author gave it, or else the tool that runs it."""
    name = ((graph.config or {}).get("metadata") or {}).get("lc_agent_name") or graph.name
    if name == _UNNAMED:
        name = tool_in(outer.node)
    parts = outer.node.label.split("/") if outer.node else []
    return "/".join([*parts, name] if name and [name] != parts[-1:] else parts)


class _Execution:
    def __init__(self, run: Run, graph: Graph) -> None:
        outer = PLACE.get()
        self.run, self.frame = run, Frame(graph, _label(graph, outer))
        self.place = outer._replace(frame=self.frame, graphs=None)
        self.is_outermost = outer.graphs is not None or not outer.frame
        if outer.graphs is not None:
            outer.graphs.append(self.frame)
        self.is_cut = False

    def step(self, chunks: Iterator[Any]) -> Any:
        """Nodes keep the deadline. This keeps it between them, as in the backoff of a `RetryPolicy`."""
        self.frame.thread, step = threading.get_ident(), partial(next, chunks, _END)
        return step() if self.run.stop else interruptible("A graph", step, AFTER_THE_NODES)

    def shows(self, chunk: object) -> bool:
        """Hide the empty interrupt by which a stop leaves a node."""
        if not (self.frame.refusal or self.run.stop):
            return True
        data = chunk[-1] if isinstance(chunk, tuple) and chunk else chunk
        data = data.get("data", data) if isinstance(data, dict) else None
        return not (isinstance(data, dict) and data.get("__interrupt__") == ())

    def end(self, error: BaseException | None) -> RunnableConfig | None:
        """Take note of how the graph ended. Returns its thread, if that may need repair."""
        frame, given = self.frame, self.frame.configurable
        frame.configurable, frame.state = {}, read_state(given, frame.graph.output_channels)
        if self.is_outermost and frame.state is not None:
            self.run.partial = frame.state
        is_early = isinstance(error, GraphBubbleUp) or (frame.is_unfinished and not error)
        is_early &= not isinstance(error, ParentCommand | BudgetExceeded)
        # A graph with a thread of its own, called from another's node, would keep the question to itself.
        asks = is_asking() and (frame.is_nested or not PLACE.get().frame)
        is_stopped = bool(frame.refusal or self.run.stop) and not asks
        is_left = frame.interrupted and isinstance(error, GeneratorExit)  # the reader has seen the question
        self.is_cut, frame.paused = is_early and is_stopped, (is_early or is_left) and not is_stopped
        is_limited = self.place.stops_at_limits and isinstance(error, LIMIT_ERRORS)
        saver = saver_of(frame.graph, given) if given and not frame.is_nested else None
        if saver is None or not (is_stopped or is_limited):
            return None
        return {"configurable": {"thread_id": given.get("thread_id"), CHECKPOINTER: saver}}

    def raise_if_cut(self) -> None:
        if self.is_cut:
            raise_if_stopped()
            assert self.frame.refusal
            raise self.frame.refusal


def stream_graph(run: Run, graph: Graph, chunks: Generator[Any, None, None]) -> Generator[Any, None, None]:
    this, error = _Execution(run, graph), None
    try:
        with closing(each_step(chunks, partial(at, this.place))) as steps:
            while (chunk := this.step(steps)) is not _END:
                if this.shows(chunk):
                    yield chunk
    except BaseException as caught:
        error = caught
        raise
    finally:
        thread = this.end(error)
        if thread and (fix := repair(run, graph, graph.get_state(thread), this.frame.results)):
            fix.graph.update_state(thread, fix.update, fix.node)
        this.raise_if_cut()


async def astream_graph(run: Run, graph: Graph, chunks: AsyncIterator[Any]) -> AsyncGenerator[Any, None]:
    this, error = _Execution(run, graph), None
    try:
        async with aclosing(aeach_step(chunks, partial(at, this.place))) as steps:
            async for chunk in steps:
                if this.shows(chunk):
                    yield chunk
    except BaseException as caught:
        error = caught
        raise
    finally:
        thread = this.end(error)
        if thread and (fix := repair(run, graph, await graph.aget_state(thread), this.frame.results)):
            await fix.graph.aupdate_state(thread, fix.update, fix.node)
        this.raise_if_cut()
