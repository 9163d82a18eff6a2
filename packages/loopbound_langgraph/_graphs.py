"""Each execution of a graph in a run: its last state, and how it ends after a stop."""

from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphDrained, GraphInterrupt
from langgraph.pregel._io import read_channels
from langgraph.pregel._loop import PregelLoop

from loopbound import Run
from loopbound.adapter import patch, raise_if_stopped
from loopbound_langgraph._limits import LIMIT_ERRORS
from loopbound_langgraph._place import PLACE, Frame, at, is_asking
from loopbound_langgraph._thread import Graph, repair

END: Any = object()
_THREAD_KEYS = ("thread_id", "checkpoint_ns", "__pregel_checkpointer")


def watch_graphs() -> None:
    patch(PregelLoop, "tick", _tick)


def _tick(original: Callable[..., bool], loop: PregelLoop, *args: Any, **kwargs: Any) -> bool:
    place = PLACE.get()
    if (frame := place.frame) and not frame.loop:
        frame.loop = loop
        if place.node and loop.is_nested:
            place.node.subgraph = frame
    return original(loop, *args, **kwargs)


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
        """The interrupt that carries a stop is not the consumer's business."""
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
        frame.state = read_channels(loop.channels, loop.output_keys)
        if self.is_outermost:
            self.run.partial = frame.state
        is_early = loop.status != "done" and isinstance(error, GraphInterrupt | GraphDrained | None)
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
        with closing(chunks):
            while True:
                with at(this.place):
                    chunk = next(chunks, END)
                if chunk is END:
                    break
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


async def astream_graph(
    run: Run, graph: Graph, chunks: AsyncGenerator[Any, None]
) -> AsyncGenerator[Any, None]:
    this, error = _Execution(run), None
    try:
        async with aclosing(chunks):
            while True:
                with at(this.place):
                    chunk = await anext(chunks, END)
                if chunk is END:
                    break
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
