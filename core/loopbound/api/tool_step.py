"""Put a tool call through the current run. Outside a run it does nothing."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from types import CoroutineType
from typing import Any, TypeVar, cast

from loopbound.calls.carry_out import admit
from loopbound.calls.tool_call import ToolCall, explain
from loopbound.state import events
from loopbound.state.effects import Routine, adrive, drive, on_thread
from loopbound.state.interrupt import abandonable, cancellable, left_behind
from loopbound.state.refusal import Halt, Refused, is_refusal
from loopbound.state.run import Stopped
from loopbound.state.scope import Within, call_within, current
from loopbound.values.outcome import ApprovalRequest, Status, Stop

T = TypeVar("T")


class Refusal(dict[str, Any]):
    """What the model is told in place of the result of a tool that did not run, or did not end."""

    def __init__(self, content: dict[str, Any], stopped: Stopped | None = None) -> None:
        super().__init__(content)
        self._stopped = stopped

    @property
    def text(self) -> str:
        return json.dumps(self, ensure_ascii=False)

    @property
    def stop(self) -> Stop | None:
        """The stop, if the run is over. With None it goes on: to its wrap-up, or without this tool."""
        return self._stopped.stop if self._stopped and self._stopped.run.stopping.reason else None

    @property
    def request(self) -> ApprovalRequest | None:
        """What a person must decide, if the run has paused."""
        return self._stopped.request if self._stopped and self._stopped.status is Status.PAUSED else None


class ToolStep:
    """A tool call. A refusal is returned, so that the call's id still gets an answer.

    Use `call` or `acall`, which keep the deadline; from hooks, use `admit`, `active` and `finish`.
    An exception in `pauses` is the framework's own pause: the call neither counts nor fails.
    `approved` says that a person has approved this very call through the framework.
    `read` turns the framework's own result into the one by which errors and loops are recognised.
    """

    def __init__(
        self,
        name: str,
        arguments: object = None,
        *,
        is_error: Callable[[Any], bool] | None = None,
        pauses: tuple[type[BaseException], ...] = (),
        approved: bool = False,
        read: Callable[[Any], object] | None = None,
    ) -> None:
        scope = current()
        self._name, self._pauses, self._read = name, pauses, read
        self._is_on_a_thread = False
        self._call = ToolCall(scope, name, arguments, is_error) if scope else None
        if self._call:
            self._call.approved_by_framework = approved
        self._scope = scope._replace(tool_call=self._call, model_call=None) if scope else None

    def active(self) -> Within:
        return Within(self._scope)

    def _refusal(self, stopped: Stopped) -> Refusal:
        events.announce_stop(stopped.run)
        return Refusal(explain(self._name, stopped.stop), stopped)

    def _admit(self) -> Routine[Refusal | None]:
        if not (call := self._call):
            return None
        try:
            yield from admit(call, ToolCall.take_hold)
        except Refused as refusal:
            return self._refusal(refusal.stopped)
        if not call.skipped:
            return None
        yield from call.skip()
        return Refusal(call.skipped)

    def _finish(self, result: object, error: BaseException | None) -> Routine[Refusal | None]:
        if not (call := self._call):
            return None
        if self._read and not error:
            result = self._read(result)
        try:
            yield from call.pause() if isinstance(error, self._pauses) else call.finish(result, error)
        except Refused:  # the verifier was interrupted
            return None
        if not (isinstance(error, Exception | Halt) and is_refusal(error)):
            return None
        stopped = call.run.stopped() or next(filter(None, (run.due_stop() for run in call.run.chain)), None)
        return self._refusal(stopped) if stopped else None

    def admit(self) -> Refusal | None:
        return drive(self._admit())

    async def aadmit(self) -> Refusal | None:
        return await adrive(self._admit())

    def finish(self, result: object = None, *, error: BaseException | None = None) -> Refusal | None:
        """Returns a refusal if `error` is only the run's stop passing through the tool."""
        return drive(self._finish(result, error))

    async def afinish(self, result: object = None, *, error: BaseException | None = None) -> Refusal | None:
        return await adrive(self._finish(result, error))

    def call(self, body: Callable[[], T]) -> T | Refusal:
        """If `body` turns out to return a coroutine, so does this, and the call ends when that does."""
        if not (call := self._call):
            return body()
        if refusal := self.admit():
            return refusal
        try:
            result = self.wait_for(lambda: call_within(self._scope, body))
        except BaseException as error:
            if refusal := self.finish(error=error):
                return refusal
            raise
        if isinstance(result, CoroutineType):
            return cast(T, self._run(call, lambda: result))
        self.finish(result)
        return result

    async def acall(self, body: Callable[[], Awaitable[T]]) -> T | Refusal:
        if not (call := self._call):
            return await body()
        return await self.aadmit() or await self._run(call, body)

    async def _run(self, call: ToolCall, body: Callable[[], Awaitable[T]]) -> T | Refusal:
        try:
            with self.active():
                result = await self._until_aborted(call, body())
        except BaseException as error:
            if refusal := await self.afinish(error=error):
                return refusal
            raise
        await self.afinish(result)
        return result

    async def _until_aborted(self, call: ToolCall, work: Awaitable[T]) -> T:
        try:
            return await cancellable(call.run, work)
        finally:
            # A thread in `wait_for` says this too, but it may wake only after the run has ended.
            if self._is_on_a_thread and call.run.is_aborted():
                left_behind(call.run, f'Tool "{self._name}"')

    def wait_for(self, fn: Callable[[], T]) -> T:
        """Call `fn`, the tool's blocking work. A set deadline frees this thread and leaves `fn` behind."""
        if not (call := self._call) or any(rule.inline for rule in call.rules):
            return fn()
        return abandonable(call.run, f'Tool "{self._name}"', lambda: self._work(call, fn))

    async def to_thread(self, fn: Callable[[], T]) -> T:
        """Inside `acall`: like `asyncio.to_thread`, but on a thread that a set deadline can leave behind."""
        if (
            not (call := self._call)
            or any(rule.inline for rule in call.rules)
            or not call.run.has_set_deadline()
        ):
            return await asyncio.to_thread(fn)
        return await asyncio.wrap_future(on_thread(lambda: self._work(call, fn)))

    def _work(self, call: ToolCall, fn: Callable[[], T]) -> T:
        self._is_on_a_thread = call.run.has_set_deadline()
        try:
            return fn()
        finally:
            self._is_on_a_thread = False
