"""One kickoff as one run: its start, the work that it finishes, and its end."""

import asyncio
import copy
import re
import sys
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, Self, TypeVar

from crewai import Agent, Crew, Flow, TaskOutput
from crewai.flow.async_feedback import HumanFeedbackPending
from crewai.tools.tool_failure import ToolExecutionFailedError

from loopbound.adapter import Adapter, Invocation, interruptible, own_remaining, setting
from loopbound_crewai._calls import REFUSED
from loopbound_crewai._native import budget_from, is_set, lifted

T = TypeVar("T")
_CYCLE = "times in this flow execution"  # how CrewAI words max_method_calls
_REJECTED = re.compile(r"(Task failed guardrail (\d+ )?|Agent's guardrail failed )validation after")

KICKOFFS: ContextVar[tuple["Kickoff", ...]] = ContextVar("loopbound_crewai", default=())
"""The kickoffs that the running code is in, outermost first."""
_ENTERED: ContextVar[tuple["Attachment", ...]] = ContextVar("loopbound_crewai_entered", default=())


def enforcing() -> "Kickoff | None":
    """The innermost kickoff. In shadow mode there is none: CrewAI's own limits are all that end a run."""
    kickoffs = KICKOFFS.get()
    return kickoffs[-1] if kickoffs and kickoffs[-1].invocation.enforces else None


class Attachment:
    """Ties an object, and every copy of it, to an adapter."""

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def entered(self) -> AbstractContextManager[None]:
        """CrewAI's forms of kickoff call each other, and only the first starts a run."""
        return setting(_ENTERED, (*_ENTERED.get(), self))

    def is_entered(self) -> bool:
        return self in _ENTERED.get()


class Kickoff:
    def __init__(
        self,
        attachment: Attachment,
        target: Crew | Flow[Any] | Agent,
        inputs: object,
        *,
        count: int = 1,
        resumes: bool = False,
    ) -> None:
        self.attachment, self.target = attachment, target
        self.invocation = Invocation(
            attachment.adapter,
            inputs,
            lambda: budget_from(target, kickoffs=count),
            resumes=self._pause_key() if resumes else None,
        )
        self.finished: list[TaskOutput] = []
        self.running: set[Future[None]] = set()
        self.ended = False

    @contextmanager
    def active(self) -> Iterator[None]:
        with self.invocation.active(), self.attachment.entered(), setting(KICKOFFS, (*KICKOFFS.get(), self)):
            yield

    def call(self, work: Callable[[], T]) -> T:
        self.invocation.open()
        try:
            with self.active():
                value = interruptible("The kickoff", lambda: self.to_its_end(work))
        except BaseException as error:
            self.close(error=error)
            raise
        self.close(value)
        return value

    async def acall(self, work: Callable[[], Awaitable[T]]) -> T:
        await self.invocation.aopen()
        try:
            with self.active():
                value = await self.invocation.until_deadline(self.ato_its_end(work))
        except BaseException as error:
            await self.aclose(error=error)
            raise
        await self.aclose(value)
        return value

    def to_its_end(self, work: Callable[[], T]) -> T:
        """CrewAI leaves a failed task's siblings running. Wait for them, to keep what they were paid for."""
        try:
            with self.room():
                return work()
        except Exception:
            if self.invocation.run.stop:
                wait(self.running.copy(), own_remaining(self.invocation.run).seconds)
            raise

    async def ato_its_end(self, work: Callable[[], Awaitable[T]]) -> T:
        try:
            with self.room():
                return await work()
        except Exception:
            if self.invocation.run.stop and (running := self.running.copy()):
                await asyncio.wait(map(asyncio.wrap_future, running))
            raise

    def room(self) -> AbstractContextManager[None]:
        """Raise a Flow's default limit above the budget. It still ends a cycle that calls no model."""
        flow = self.target
        if not (isinstance(flow, Flow) and self.invocation.enforces) or is_set(flow, "max_method_calls"):
            return nullcontext()
        calls = own_remaining(self.invocation.run).model_calls
        return lifted(flow, max_method_calls=sys.maxsize if calls is None else flow.max_method_calls + calls)

    def close(self, value: object = None, *, error: BaseException | None = None) -> None:
        self.invocation.close(value, **self._ending(value, error))

    async def aclose(self, value: object = None, *, error: BaseException | None = None) -> None:
        await self.invocation.aclose(value, **self._ending(value, error))

    def _ending(self, value: object, error: BaseException | None) -> dict[str, Any]:
        self.ended = True
        run, target = self.invocation.run, self.target
        partial = {"tasks": list(self.finished), "steps": run.partial}
        if isinstance(target, Flow):
            partial |= {"state": copy.copy(target.state), "outputs": target.method_outputs}
            if isinstance(error, RecursionError) and _CYCLE in str(error) and self.invocation.enforces:
                self.invocation.framework_limit(f"The Flow's own limit ended it: {error}")
                error = None
        if run.stop and _follows_from_a_stop(error):
            error = None
        run.partial = partial
        return {
            "error": error,
            "paused": self._pause_key() if isinstance(value, HumanFeedbackPending) else None,
        }

    def _pause_key(self) -> str | None:
        return f"crewai:{self.target.flow_id}" if isinstance(self.target, Flow) else None


def _follows_from_a_stop(error: BaseException | None) -> bool:
    """What CrewAI makes of a refused tool, or of a wrap-up or a cut reply that a guardrail rejects."""
    if isinstance(error, ToolExecutionFailedError):
        return error.record.failure.details == REFUSED
    return bool(_REJECTED.match(str(error)))
