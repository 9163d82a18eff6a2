"""`on_stop`: end a stopped graph on an update, for callers that cannot catch an exception."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypedDict

from langchain_core.messages import AIMessage
from langgraph.graph import END, START, StateGraph

from loopbound import BudgetExceeded, Outcome, current_run
from loopbound.adapter import aeach_step, each_step
from loopbound_langgraph._config import adapters_of, without
from loopbound_langgraph._invocation import Bounded
from loopbound_langgraph._place import moved

OnStop = Callable[[Outcome], Any]
_NODE = "loopbound_stop"


def stop_message(outcome: Outcome) -> dict[str, Any]:
    """An `on_stop` that tells the user, in a message that has `response_metadata["loopbound"]`.

    Args:
        outcome: How the stopped run ended.
    """
    bound = outcome.stop and outcome.stop.bound
    mark = {"loopbound": {"status": outcome.status.value, "run_id": outcome.run_id, "bound": bound}}
    return {"messages": [AIMessage(outcome.user_message(), response_metadata=mark)]}


def update_for(error: Exception, on_stop: OnStop | None) -> Any:
    """Raises any other error: a pause, a failure, a cancellation, or the stop of a run further out."""
    is_own = not ((run := current_run()) and run.stop)
    if on_stop and is_own and isinstance(error, BudgetExceeded) and error.outcome.status == "incomplete":
        return on_stop(error.outcome)
    raise error


class _Nothing(TypedDict):
    """What the last node reads of the state."""


class Ending:
    """Runs the graph again, with a single node, which writes the update. So every stream mode shows it."""

    def __init__(self, bounded: Bounded, error: Exception) -> None:
        graph, _, config, options = bounded.given
        update = update_for(error, bounded.on_stop)
        if not (isinstance(update, Mapping) and update.keys() & set(graph.output_channels)):
            error.add_note("on_stop returned no key of the graph's output, so the stop would not have shown.")
            raise error
        last = StateGraph(graph.builder.state_schema).add_node(_NODE, lambda _: update, input_schema=_Nothing)
        writer = last.add_edge(START, _NODE).compile()
        changes: dict[str, Any] = {"nodes": writer.nodes, "channels": writer.channels | graph.channels}
        changes |= {"interrupt_before_nodes": (), "interrupt_after_nodes": ()}
        self._stopped = graph.copy({"checkpointer": bounded.saver or False})
        self._graph = self._stopped.copy(changes).validate()
        self._thread = bounded.thread if bounded.saver else None
        state = bounded.graphs[-1].state if bounded.graphs and not bounded.saver else None
        newest = without(config.get("configurable", {}), "checkpoint_id", "checkpoint_map")
        config = without(config, "run_id", "checkpoint_id", "recursion_limit") | {"configurable": newest}
        options = without(options, "interrupt_before", "interrupt_after")
        self._start: Any = lambda method: partial(method, state or {}, config, **options)
        self._with_no_run = partial(moved, adapters=(*bounded.outer.adapters, *adapters_of(graph, config)))

    def stream(self) -> Iterator[Any]:
        if self._thread:  # keep the branches that finished, and drop the rest
            self._stopped.update_state(self._thread, None, END)
        return each_step(self._start(self._graph.stream), self._with_no_run)

    async def astream(self) -> AsyncIterator[Any]:
        if self._thread:
            await self._stopped.aupdate_state(self._thread, None, END)
        async for chunk in aeach_step(self._start(self._graph.astream), self._with_no_run):
            yield chunk
