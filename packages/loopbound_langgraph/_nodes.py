"""Each node of a graph in a run: its label, its deadline, and how a stop leaves it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.runnables.config import run_in_executor
from langgraph.constants import START
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.types import PregelExecutableTask, RetryPolicy

from loopbound import BudgetExceeded, Run, current_run
from loopbound.adapter import Halt, interruptible, is_refusal, labelled
from loopbound_langgraph._notices import note_node
from loopbound_langgraph._place import PLACE, Frame, Node, among, is_asking, moved
from loopbound_langgraph._thread import question

_POLL = 0.01


def _is_stop(error: BaseException) -> bool:
    """An error that a node raises while it handles an inner run's stop is the node's own."""
    run = current_run()
    return is_refusal(error) and (
        bool(run and run.stop) or isinstance(error, BudgetExceeded | Halt | BaseExceptionGroup)
    )


_NEVER_RETRY_A_STOP = RetryPolicy(retry_on=_is_stop, max_attempts=1)


class _Execution:
    """A stop leaves a node as an interrupt: nothing retries one, and the node's siblings keep their work."""

    def __init__(self, run: Run, frame: Frame, task: PregelExecutableTask, policies: Any) -> None:
        outer = PLACE.get().node
        self.run, self.frame = run, frame
        self.node = Node(f"{outer.label}/{task.name}" if outer else task.name)
        self.definition = frame.loop.nodes.get(task.name) if frame.loop else None
        policies = task.retry_policy or policies
        self.task = replace(task, retry_policy=(_NEVER_RETRY_A_STOP, *policies)) if policies else task

    @contextmanager
    def active(self) -> Iterator[None]:
        try:
            with moved(node=self.node), labelled(self.node.label), among(self.frame.running, self.node):
                yield
                note_node(self.task, self.definition, self.node)
        except GraphInterrupt as pause:
            self.frame.interrupted |= bool(pause.args[0])
            if pause.args[0] or not self.run.stop:
                raise
        except (Exception, Halt, BaseExceptionGroup) as error:
            if not _is_stop(error):
                raise
            self.frame.refusal = error
        except asyncio.CancelledError:
            self.frame.results |= self.node.results
            raise

    def may_start(self) -> bool:
        """After a stop only a `ToolNode` starts: it runs no tool, and answers every call."""
        if not self.run.stop or self.task.name == START:
            return True
        return bool(self.definition and isinstance(self.definition.bound, ToolNode)) and not is_asking()

    def interrupt(self) -> GraphInterrupt:
        self.frame.results |= self.node.results
        request, refusal = self.run.request, self.frame.refusal
        if not self.run.stop and isinstance(refusal, BudgetExceeded):
            request = refusal.outcome.request
        if not (request and (answer := PLACE.get().answer)):
            return GraphInterrupt()
        self.frame.refusal, self.frame.interrupted = None, True
        # A call that finished before the last pause may not have been reached again before this one.
        return GraphInterrupt([question(request, answer.results | self.node.results)])


def run_node(original: Any, task: PregelExecutableTask, retry_policy: Any, *args: Any, **kwargs: Any) -> Any:
    if not ((run := current_run()) and (frame := PLACE.get().frame)):
        return original(task, retry_policy, *args, **kwargs)
    this = _Execution(run, frame, task, retry_policy)
    with this.active():
        if this.may_start():
            what = f'Node "{this.node.label}"'
            return interruptible(what, lambda: original(this.task, retry_policy, *args, **kwargs))
    raise this.interrupt()


async def arun_node(original: Any, task: Any, retry_policy: Any, *args: Any, **kwargs: Any) -> Any:
    if not ((run := current_run()) and (frame := PLACE.get().frame)):
        return await original(task, retry_policy, *args, **kwargs)
    this = _Execution(run, frame, task, retry_policy)
    with this.active():
        if this.may_start():
            await asyncio.sleep(0)  # a cycle that never awaits could not be cancelled
            return await original(this.task, retry_policy, *args, **kwargs)
    while this.node.running:  # `gather` does not wait for the other tools when one raises
        await asyncio.sleep(_POLL)
    raise this.interrupt()


def abandonable(step: Any) -> Any:
    """A sync node that hung on the loop's executor would keep `asyncio.run` from returning."""
    async_form = getattr(step, "__dict__", {}).get("afunc")
    if (node := PLACE.get().node) and getattr(async_form, "func", None) is run_in_executor:
        fn, step = step.func, copy(step)

        def work(*args: Any, **kwargs: Any) -> Any:
            return interruptible(f'Node "{node.label}"', partial(fn, *args, **kwargs))

        step.afunc = partial(run_in_executor, None, work)
    return step
