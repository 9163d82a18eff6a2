"""Each execution of a graph in a run: its last state, and how it ends after a stop."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator
from contextlib import aclosing, closing
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp, ParentCommand

from loopbound import BudgetExceeded, Run
from loopbound.adapter import aeach_step, each_step, optional, patch, raise_if_stopped, require
from loopbound_langgraph._nodes import arun_node, run_node
from loopbound_langgraph._notices import LIMIT_ERRORS
from loopbound_langgraph._place import PLACE, Frame, at, is_asking
from loopbound_langgraph._thread import Graph, repair

_THREAD_KEYS = ("thread_id", "checkpoint_ns", "__pregel_checkpointer")


@optional(
    "Graphs are not followed: a resume starts a new run, a stop keeps no state and repairs no thread, a hung "
    "sync node outlasts the deadline, and a native limit's notice passes for an answer"
)
def watch_graphs() -> None:
    from langgraph.pregel import _loop, _runner

    require(_loop.PregelLoop, "tick")  # all three, or none
    require(_runner, "run_with_retry", "arun_with_retry")
    patch(_loop.PregelLoop, "tick", _tick)
    patch(_runner, "run_with_retry", run_node)
    patch(_runner, "arun_with_retry", arun_node)


def _tick(original: Callable[..., bool], loop: Any, *args: Any, **kwargs: Any) -> bool:
    place = PLACE.get()
    if (frame := place.frame) and not frame.loop:
        frame.loop = loop
        if place.node and loop.is_nested:
            place.node.subgraph = frame
    return original(loop, *args, **kwargs)


def _state_of(loop: Any) -> Any:
    keys = loop.output_keys
    channels = {key: loop.channels[key] for key in ([keys] if isinstance(keys, str) else keys)}
    values = {key: channel.get() for key, channel in channels.items() if channel.is_available()}
    return values.get(keys) if isinstance(keys, str) else values


class _Execution:
    def __init__(self, run: Run) -> None:
        outer = PLACE.get()
        self.run, self.frame = run, Frame()
        self.place = outer._replace(frame=self.frame, graphs=None)
        self.is_outermost = outer.graphs is not None or not outer.frame
        if outer.graphs is not None:
            outer.graphs.append(self.frame)
        self.is_cut = False

    def shows(self, chunk: object) -> bool:
        """Hide the empty interrupt by which a stop leaves a node."""
        if not (self.frame.refusal or self.run.stop):
            return True
        data = chunk[-1] if isinstance(chunk, tuple) and chunk else chunk
        data = data.get("data", data) if isinstance(data, dict) else None
        return not (isinstance(data, dict) and data.get("__interrupt__") == ())

    def end(self, error: BaseException | None) -> RunnableConfig | None:
        """Take note of how the graph ended. Returns its thread, if that may need repair."""
        frame, loop = self.frame, self.frame.loop
        if not loop:
            return None
        frame.loop, frame.versions = None, loop.checkpoint_previous_versions
        frame.state = _state_of(loop)
        if self.is_outermost:
            self.run.partial = frame.state
        is_early = loop.status != "done" and isinstance(error, GraphBubbleUp | None)
        is_early &= not isinstance(error, ParentCommand | BudgetExceeded)
        # A graph with a thread of its own, called from another's node, would keep the question to itself.
        asks = is_asking() and (loop.is_nested or not PLACE.get().frame)
        is_stopped = bool(frame.refusal or self.run.stop) and not asks
        is_left = frame.interrupted and isinstance(error, GeneratorExit)  # the reader has seen the question
        self.is_cut, frame.paused = is_early and is_stopped, (is_early or is_left) and not is_stopped
        is_limited = self.place.enforces and isinstance(error, LIMIT_ERRORS)
        if loop.checkpointer and not loop.is_nested and (is_stopped or is_limited):
            given = loop.config["configurable"]
            return {"configurable": {key: given[key] for key in _THREAD_KEYS if key in given}}
        return None

    def raise_if_cut(self) -> None:
        if self.is_cut:
            raise_if_stopped()
            assert self.frame.refusal
            raise self.frame.refusal


def stream_graph(run: Run, graph: Graph, chunks: Generator[Any, None, None]) -> Generator[Any, None, None]:
    this, error = _Execution(run), None
    try:
        with closing(each_step(chunks, partial(at, this.place))) as steps:
            yield from filter(this.shows, steps)
    except BaseException as caught:
        error = caught
        raise
    finally:
        thread = this.end(error)
        if thread and (fix := repair(run, graph, graph.get_state(thread), this.frame.results)):
            fix.graph.update_state(thread, fix.update, fix.node)
        this.raise_if_cut()


async def astream_graph(run: Run, graph: Graph, chunks: AsyncIterator[Any]) -> AsyncGenerator[Any, None]:
    this, error = _Execution(run), None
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
