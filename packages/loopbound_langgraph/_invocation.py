"""One call of a runnable that carries a budget: open its run, and close it on what the call gave."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Self

from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.pregel import Pregel
from langgraph.types import Command

from loopbound import BudgetExceeded, Outcome
from loopbound.adapter import Adapter, Invocation, capture, find, interruptible, once, when_imported
from loopbound_langgraph import _config, _limits, _notices
from loopbound_langgraph._keys import check_keys, is_in_a_node, saver_of
from loopbound_langgraph._models import watch_models, whole
from loopbound_langgraph._nodes import watch_pools
from loopbound_langgraph._place import PLACE, Answer, Frame, at
from loopbound_langgraph._thread import Graph, pause_key, read_answer
from loopbound_langgraph._tools import watch_results, watch_tools

_HOOKS = (check_keys, _limits.check_nodes, watch_models, watch_tools, watch_results, watch_pools)
_is_invalid_resume = find("langgraph.errors:is_invalid_resume", lambda error: False)


def watch_work() -> None:
    for install in _HOOKS:
        install()
    when_imported(_limits.EXECUTORS, _notices.watch_executors)


class Call(NamedTuple):
    runnable: Any
    input: Any
    config: Any
    options: Mapping[str, Any] = {}


class Bounded(Invocation):
    """Once it is open, `prepared` is the call to make in place of the one that was `given`."""

    def __init__(self, adapter: Adapter, call: Call, *, is_batch: bool = False, on_stop: Any = None) -> None:
        once(watch_work)
        self.adapter, self.is_batch, self.on_stop = adapter, is_batch, on_stop
        self.given = self.prepared = call = call._replace(config=call.config or {})
        self.configs = [_config.ambient(), *reversed(_config.own_configs(call.runnable)), call.config]
        self.config: Any = {key: value for each in self.configs for key, value in each.items()}
        self.config["configurable"] = configurable = _configurable(self.configs)
        hooks = (*_HOOKS, _notices.watch_executors) if _limits.EXECUTORS in sys.modules else _HOOKS
        native = partial(_limits.budget_from, call.runnable or {}, call.config)
        super().__init__(adapter, self.config, native, hooks=hooks)
        self.outer = self.place = PLACE.get()
        if self.outer.notices is None:
            self.place = self.place._replace(notices={})
        self.checkpoint: Any = None
        """The thread's last one, by which a paused run is found."""
        self.graphs: list[Frame] = []
        self.chunks: list[Any] = []
        self.held: list[Any] = []
        """Chunks to show once the run has paused, since a reader who sees the question may resume at once."""

        *_, core = _config.layers(call.runnable)
        is_nested, has_thread = is_in_a_node(configurable), "thread_id" in configurable
        # Inside a graph, the namespace names one execution of one node.
        thread_id = str(configurable.get("thread_id"))
        namespace = configurable.get("checkpoint_ns", "") if is_nested else ""
        self.thread: Any = {"configurable": {"thread_id": thread_id, "checkpoint_ns": namespace}}
        self.key = partial(
            pause_key, getattr(core, "name", None), len(self.place.adapters), thread_id, namespace
        )
        # A node runs again from its start, with its first input, so inside one any call may be a resume.
        self.may_resume = has_thread and (is_nested or isinstance(call.input, Command | None))
        self.is_graph = isinstance(core, Pregel)
        is_root = self.is_graph and has_thread and not is_nested
        self.saver = saver_of(core, configurable) if is_root else None
        # A second budget on the same call finds the answer already taken from the input.
        has_answer = is_nested or (self.place.answer and self.place.graphs is not None)
        self.graph: Graph | None = core if self.saver and not has_answer else None
        if not has_answer:
            self.place = self.place._replace(answer=Answer(None, {}) if self.graph else None)

    def open(self) -> Self:
        if self.may_resume:
            self.checkpoint = self.saver and self.saver.get(self.thread)
            self._resume(self.graph and self.graph.get_state(self.config))
        return super().open()._prepare()

    async def aopen(self) -> Self:
        if self.may_resume:
            self.checkpoint = self.saver and await self.saver.aget(self.thread)
            self._resume(self.graph and await self.graph.aget_state(self.config))
        return (await super().aopen())._prepare()

    def _resume(self, snapshot: Any) -> None:
        if snapshot:
            given, answer = read_answer(self.given.input, snapshot)
            self.prepared, self.place = self.given._replace(input=given), self.place._replace(answer=answer)
        self.resume(self.key(self.checkpoint), self.place.answer and self.place.answer.decision)

    def _prepare(self) -> Self:
        adapters, call = (*self.place.adapters, self.adapter), self.prepared
        self.place = self.place._replace(adapters=adapters, enforces=self.enforces, graphs=self.graphs)
        if self.stops_at_framework_limit or (self.on_stop and self.enforces):
            self.place = self.place._replace(stops_at_limits=True)
        with self.active():
            mark = _config.Joined(self.place, capture())
        runnable, config = _config.marked(call.runnable, call.config, mark)
        if self.enforces and (steps := _limits.steps_for(self.run, self.budget, self.configs)):
            config["recursion_limit"] = steps
        self.prepared = call._replace(runnable=runnable, config=config)
        return self

    @contextmanager
    def active(self, label: str | None = None) -> Iterator[None]:
        with super().active(label), at(self.place):
            yield

    def call(self, work: Callable[[], Any]) -> Any:
        return super().call(partial(self.within_deadline, work))

    def within_deadline(self, work: Callable[[], Any]) -> Any:
        """A graph keeps the deadline itself, so that it can save its thread afterwards."""
        return work() if self.is_graph else interruptible("The invocation", work)

    def show(self, chunk: Any) -> list[Any]:
        """Take a stream's next chunk. Returns those that the reader gets now."""
        self.held.append(chunk)
        self.chunks.append(None if self.is_graph else chunk)  # a graph's result is its last state
        if self.saver and self.graphs and self.graphs[-1].is_pausing():
            return []
        shown, self.held = self.held, []
        return shown

    def close(self, value: Any = None, *, error: Any = None, paused: str | None = None) -> Outcome:
        if self.saver and self._has_paused():
            try:
                self.checkpoint = self.saver.get(self.thread)
            except BaseException as failure:  # no resume could find this run, so it must not look paused
                super().close(error=failure)
                raise
        with self._closing(value, error) as ending:
            super().close(**ending)
        return self.run.outcome

    async def aclose(self, value: Any = None, *, error: Any = None, paused: str | None = None) -> Outcome:
        if self.saver and self._has_paused():
            try:
                self.checkpoint = await self.saver.aget(self.thread)
            except BaseException as failure:
                await super().aclose(error=failure)
                raise
        with self._closing(value, error) as ending:
            await super().aclose(**ending)
        return self.run.outcome

    def _has_paused(self) -> bool:
        return any(frame.paused for frame in self.graphs)

    @contextmanager
    def _closing(self, value: Any, error: BaseException | None) -> Iterator[dict[str, Any]]:
        if self.outer.graphs is not None:
            self.outer.graphs.extend(self.graphs)
        states = [frame.state for frame in self.graphs]
        if self.chunks and not error:
            value = states[-1] if self.is_graph and states else whole(self.chunks)
        results = value if self.is_batch and value else [value]
        if self.is_batch and (value or states):
            self.run.partial = value or states
        is_paused = isinstance(error, GraphInterrupt) or self._has_paused()
        ending = {"value": value, "error": error, "paused": None}
        if limit := _notices.limit_in([error] if error else [*results, *states], self.place.notices or {}):
            self.framework_limit(f"Stopped by the framework's own limit: {limit}.", error=error)
        elif isinstance(error, ParentCommand):
            ending |= {"value": error.args[0], "error": None}
        elif is_paused or (error and _is_invalid_resume(error)):
            ending |= {"error": None, "paused": self.key(self.checkpoint)}
        try:
            yield ending
        except BudgetExceeded:
            stops = (BudgetExceeded, *_notices.LIMIT_ERRORS)
            if not (self.is_batch and any(isinstance(each, stops) for each in results)):
                raise


def _configurable(configs: list[Mapping[str, Any]]) -> dict[str, Any]:
    """As LangGraph merges it: a call that names its own thread leaves the enclosing graph's behind."""
    ambient, *given = [each.get("configurable") or {} for each in configs]
    merged = {key: value for each in given for key, value in each.items()}
    if "thread_id" in configs[-1]:  # the short form, outside "configurable"
        merged["thread_id"] = configs[-1]["thread_id"]
    return merged if "thread_id" in merged else ambient | merged
