"""One kickoff as one run: its start, the work that it finishes, and its end."""

import asyncio
import copy
import sys
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

from crewai import Flow, TaskOutput

from loopbound.adapter import Adapter, Invocation, find, interruptible, own_remaining, setting
from loopbound_crewai._native import budget_from, is_set, lifted
from loopbound_crewai._stops import REFUSED, raised_by, tidy_events

T = TypeVar("T")
_Pending = find("crewai.flow.async_feedback:HumanFeedbackPending")
_ToolFailed = find("crewai.tools.tool_failure:ToolExecutionFailedError")


class Place(NamedTuple):
    """Where the running code is."""

    kickoffs: tuple["Kickoff", ...] = ()
    """Outermost first."""
    entered: tuple["Attachment", ...] = ()
    """CrewAI's forms of kickoff call each other, and only the first starts a run."""
    reading: Any = None
    """The `Reading` of a stream, until the thread or task that feeds it calls the plain kickoff."""


PLACE: ContextVar[Place] = ContextVar("loopbound_crewai", default=Place())  # noqa: B039


def moved(**changes: Any) -> AbstractContextManager[None]:
    return setting(PLACE, PLACE.get()._replace(**changes))


def innermost() -> "Kickoff | None":
    return kickoffs[-1] if (kickoffs := PLACE.get().kickoffs) else None


def is_enforced() -> bool:
    """Whether the budget ends a runaway here. In shadow mode only CrewAI's own limits do."""
    return bool((kickoff := innermost()) and kickoff.enforces)


def is_in_a_loop() -> bool:
    with suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    return False


class Attachment:
    """Ties an object, and every copy of it, to an adapter."""

    def __init__(self, adapter: Adapter, hooks: tuple[Any, ...]) -> None:
        self.adapter, self.hooks = adapter, hooks

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def entered(self) -> AbstractContextManager[None]:
        return moved(entered=(*PLACE.get().entered, self))


class Kickoff(Invocation):
    def __init__(
        self, attachment: Attachment, target: Any, inputs: object, count: int, resumes: bool
    ) -> None:
        self.attachment, self.target = attachment, target
        native, key = partial(budget_from, target, kickoffs=count), self._pause_key() if resumes else None
        super().__init__(attachment.adapter, inputs, native, resumes=key, hooks=attachment.hooks)
        self.finished: list[TaskOutput] = []
        self._running: list[Future[None]] = []
        self.has_ended = False

    @contextmanager
    def active(self, label: str | None = None) -> Iterator[None]:
        with super().active(label), self.attachment.entered(), moved(kickoffs=(*PLACE.get().kickoffs, self)):
            yield

    def follow(self, task: Future[Any]) -> None:
        """Keep the output of a task that runs beside others."""

        def keep(_: object) -> None:
            if not (task.cancelled() or task.exception()) and task.result():
                self.finished.append(task.result())
            kept.set_result(None)

        self._running.append(kept := Future[None]())
        kept.set_running_or_notify_cancel()
        task.add_done_callback(keep)

    def to_its_end(self, work: Callable[[], T]) -> T:
        """CrewAI leaves a failed task's siblings running. Wait for them, to keep what they were paid for."""

        def whole() -> T:
            try:
                with self._room(), tidy_events():
                    return work()
            finally:
                if self.run.stop:
                    wait(self._running, own_remaining(self.run).seconds)

        return interruptible("The kickoff", whole)

    async def ato_its_end(self, work: Callable[[], Awaitable[T]]) -> T:
        try:
            with self._room(), tidy_events():
                return await work()
        except Exception:
            if self.run.stop and self._running:
                await asyncio.wait(map(asyncio.wrap_future, self._running))
            raise

    def _room(self) -> AbstractContextManager[None]:
        """Raise a Flow's default limit above the budget. It still ends a cycle that calls no model."""
        flow, calls = self.target, own_remaining(self.run).model_calls
        if not (hasattr(flow, "max_method_calls") and self.enforces) or is_set(flow, "max_method_calls"):
            return nullcontext()
        return lifted(flow, max_method_calls=sys.maxsize if calls is None else flow.max_method_calls + calls)

    def ending(self, value: Any, error: BaseException | None) -> str | None:
        self.has_ended = True
        work = {"tasks": list(self.finished), "steps": self.run.partial}
        if isinstance(flow := self.target, Flow):
            work |= {"state": copy.copy(flow.state), "outputs": flow.method_outputs}
        self.run.partial = work
        if isinstance(flow, Flow) and isinstance(error, RecursionError) and raised_by(error, "flow"):
            self.framework_limit(f"The Flow's own limit ended it: {error}", error=error)
        return self._pause_key() if isinstance(value, _Pending) else None

    def follows_from_stop(self, error: Any) -> bool:
        """What CrewAI makes of a refused tool, or of a wrap-up or a cut reply that a guardrail rejects."""
        if isinstance(error, _ToolFailed):
            return bool(error.record.failure.details == REFUSED)
        return raised_by(error, "task.py", "agent")

    def _pause_key(self) -> str | None:
        return f"crewai:{self.target.flow_id}" if isinstance(self.target, Flow) else None
