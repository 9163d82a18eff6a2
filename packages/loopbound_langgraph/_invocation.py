"""One call of a runnable that carries a budget: open its run, and close it on what the call gave."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from langgraph.checkpoint.base import BaseCheckpointSaver, Checkpoint
from langgraph.errors import GraphInterrupt, GraphRecursionError, ParentCommand, is_invalid_resume
from langgraph.pregel import Pregel
from langgraph.types import Command, StateSnapshot

from loopbound import BudgetExceeded
from loopbound.adapter import Adapter, Invocation, capture, once
from loopbound_langgraph import _config, _limits
from loopbound_langgraph._graphs import watch_graphs
from loopbound_langgraph._models import watch_models
from loopbound_langgraph._nodes import watch_nodes
from loopbound_langgraph._place import PLACE, Answer, Frame, at
from loopbound_langgraph._thread import Graph, pause_key, read_answer
from loopbound_langgraph._tools import watch_tools


def watch_work() -> None:
    watch_graphs()
    watch_nodes()
    watch_models()
    watch_tools()


class Call(NamedTuple):
    runnable: Any
    input: Any
    config: Any


class Bounded:
    """`open`, run `call` while `active`, then `close`, which raises in place of a stopped result."""

    invocation: Invocation

    def __init__(self, adapter: Adapter, call: Call, *, is_batch: bool = False) -> None:
        once(watch_work)
        self.adapter, self.is_batch = adapter, is_batch
        self.call = call._replace(config=call.config or {})
        self.configs = [_config.ambient(), *reversed(_config.own_configs(call.runnable)), self.call.config]
        self.config: Any = {key: value for each in self.configs for key, value in each.items()}
        self.config["configurable"] = configurable = _configurable(self.configs)
        self.outer = self.place = PLACE.get()
        self.graphs: list[Frame] = []

        *_, core = _config.layers(call.runnable)
        is_nested, has_thread = "__pregel_task_id" in configurable, "thread_id" in configurable
        # Inside a graph, the namespace names one execution of one node.
        thread_id = str(configurable.get("thread_id"))
        namespace = configurable.get("checkpoint_ns", "") if is_nested else ""
        self.thread: Any = {"configurable": {"thread_id": thread_id, "checkpoint_ns": namespace}}
        self.key = partial(
            pause_key, getattr(core, "name", None), len(self.place.adapters), thread_id, namespace
        )
        # A node runs again from its start, with its first input, so inside one any call may be a resume.
        self.resumes = has_thread and (is_nested or isinstance(call.input, Command | None))
        is_root = isinstance(core, Pregel) and has_thread and not is_nested
        saver = configurable.get("__pregel_checkpointer", core.checkpointer) if is_root else None
        self.saver = saver if isinstance(saver, BaseCheckpointSaver) else None
        # A second budget on the same call finds the answer already taken from the input.
        has_answer = is_nested or (self.place.answer and self.place.graphs is not None)
        self.graph: Graph | None = core if self.saver and not has_answer else None
        if not has_answer:
            self.place = self.place._replace(answer=Answer(None, {}) if self.graph else None)

    def open(self) -> None:
        self._prepare(
            self.saver.get(self.thread) if self.saver and self.resumes else None,
            self.graph.get_state(self.config) if self.graph and self.resumes else None,
        )
        self.invocation.open()
        self._equip()

    async def aopen(self) -> None:
        self._prepare(
            await self.saver.aget(self.thread) if self.saver and self.resumes else None,
            await self.graph.aget_state(self.config) if self.graph and self.resumes else None,
        )
        await self.invocation.aopen()
        self._equip()

    def _prepare(self, checkpoint: Checkpoint | None, snapshot: StateSnapshot | None) -> None:
        self.versions = checkpoint["channel_versions"] if checkpoint else {}
        if snapshot:
            given, answer = read_answer(self.call.input, snapshot)
            self.call, self.place = self.call._replace(input=given), self.place._replace(answer=answer)
        self.invocation = Invocation(
            self.adapter,
            self.config,
            lambda: _limits.budget_from(self.call.runnable or {}, self.call.config),
            resumes=self.key(self.versions) if self.resumes else None,
            decision=self.place.answer and self.place.answer.decision,
        )

    def _equip(self) -> None:
        invocation, runnable = self.invocation, self.call.runnable
        adapters = (*self.place.adapters, self.adapter)
        self.place = self.place._replace(adapters=adapters, enforces=invocation.enforces, graphs=self.graphs)
        with invocation.active():
            config = _config.marked(runnable, self.call.config, _config.Joined(self.place, capture()))
        if self.place.enforces and (
            steps := _limits.steps_for(invocation.run, invocation.budget, self.configs)
        ):
            config["recursion_limit"] = steps
        self.call = self.call._replace(config=config)

    @contextmanager
    def active(self) -> Iterator[None]:
        with self.invocation.active(), at(self.place):
            yield

    def close(self, value: Any = None, error: BaseException | None = None) -> None:
        with self._closing(value, error) as ending:
            self.invocation.close(**ending)

    async def aclose(self, value: Any = None, error: BaseException | None = None) -> None:
        with self._closing(value, error) as ending:
            await self.invocation.aclose(**ending)

    @contextmanager
    def _closing(self, value: Any, error: BaseException | None) -> Iterator[dict[str, Any]]:
        invocation = self.invocation
        if self.outer.graphs is not None:
            self.outer.graphs.extend(self.graphs)
        results = value if self.is_batch and value else [value]
        if self.is_batch and (value or self.graphs):
            invocation.run.partial = value or [frame.state for frame in self.graphs]
        is_paused = isinstance(error, GraphInterrupt) or any(frame.paused for frame in self.graphs)
        ending = {"value": value, "error": error, "paused": None}
        ends = [error] if error else [*results, *(frame.state for frame in self.graphs)]
        if self.place.enforces and (notice := next(filter(None, map(_limits.notice_in, ends)), None)):
            invocation.framework_limit(f"Stopped by the framework's own limit: {notice}")
            ending["error"] = None
        elif isinstance(error, ParentCommand):
            ending |= {"value": error.args[0], "error": None}
        elif is_paused or (error and is_invalid_resume(error)):
            reached = self.graphs[-1].versions if self.saver and self.graphs else None
            ending |= {"error": None, "paused": self.key(reached or self.versions)}
        try:
            yield ending
        except BudgetExceeded as stop:
            if isinstance(error, GraphRecursionError):
                raise _limits.OutOfSteps(stop.outcome) from error
            stops = (BudgetExceeded, *_limits.LIMIT_ERRORS)
            if not (self.is_batch and any(isinstance(each, stops) for each in results)):
                raise


def _configurable(configs: list[Mapping[str, Any]]) -> dict[str, Any]:
    """As LangGraph merges it: a call that names its own thread leaves the enclosing graph's behind."""
    ambient, *given = [each.get("configurable") or {} for each in configs]
    merged = {key: value for each in given for key, value in each.items()}
    if "thread_id" in configs[-1]:  # the short form, outside "configurable"
        merged["thread_id"] = configs[-1]["thread_id"]
    return merged if "thread_id" in merged else ambient | merged
