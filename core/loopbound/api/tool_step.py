"""Put a tool call through the current run. Outside a run it does nothing."""

import json
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from loopbound.api.step import Step
from loopbound.calls.call import Call
from loopbound.calls.carry_out import admit
from loopbound.calls.tool_call import ToolCall, explain
from loopbound.state import events
from loopbound.state.effects import Routine, adrive, drive
from loopbound.state.interrupt import handed_over, leavable, left_behind
from loopbound.state.refusal import Halt, Refused, is_refusal
from loopbound.state.run import Stopped
from loopbound.state.scope import current
from loopbound.values.outcome import ApprovalRequest, Status, Stop

T = TypeVar("T")


class Refusal(dict[str, Any]):
    """What the model is told in place of the result of a tool that did not run, or did not end.

    Args:
        content: The error, as the model sees it.
        stopped: The run's stop, if that is the reason.
    """

    def __init__(self, content: dict[str, Any], stopped: Stopped | None = None) -> None:
        super().__init__(content)
        self._stopped = stopped

    @property
    def text(self) -> str:
        """The refusal as JSON, for a tool that returns text."""
        return json.dumps(self, ensure_ascii=False)

    @property
    def stop(self) -> Stop | None:
        """The stop, if the run is over. With None it goes on: to its wrap-up, or without this tool."""
        return self._stopped.stop if self._stopped and self._stopped.run.stopping.reason else None

    @property
    def request(self) -> ApprovalRequest | None:
        """What a person must decide, if the run has paused."""
        return self._stopped.request if self._stopped and self._stopped.status is Status.PAUSED else None


class ToolStep(Step[Refusal]):
    """A tool call. A refusal is returned, so that the call's id still gets an answer.

    Use `call` or `acall`, which keep the deadline; from hooks, use `admit`, `active` and `finish`.

    Args:
        name: The tool's name, as in `Budget(tools=...)`.
        arguments: What the model passed, by which loops are recognised.
        is_error: Tells whether a result is an error.
        pauses: The exceptions that are the framework's own pause. With one, the call neither counts nor
            fails.
        approved: A person has approved this very call through the framework.
        read: Turns the framework's own result into the one by which errors and loops are recognised.
    """

    _call: ToolCall | None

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
        self._what = f'Tool "{name}"'
        self._is_on_a_thread = False
        self._call = ToolCall(scope, name, arguments, is_error) if scope else None
        if self._call:
            self._call.approved_by_framework = approved
        self._scope = scope._replace(tool_call=self._call, model_call=None) if scope else None

    def _refusal(self, stopped: Stopped) -> Refusal:
        events.announce_stop(stopped.run)
        return Refusal(explain(self._name, stopped.stop), stopped)

    def _admit(self, *, is_async: bool) -> Routine[Refusal | None]:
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

    def _succeeded(self, result: object) -> Routine[object]:
        return self._finish(result, None)

    def _failed(self, error: BaseException) -> Routine[Refusal | None]:
        return self._finish(None, error)

    def finish(self, result: object = None, *, error: BaseException | None = None) -> Refusal | None:
        """End a call that was admitted. Returns a refusal if `error` is only the run's stop passing through.

        Args:
            result: What the tool returned.
            error: What the tool raised.
        """
        return drive(self._finish(result, error))

    async def afinish(self, result: object = None, *, error: BaseException | None = None) -> Refusal | None:
        """Like `finish`, on an event loop.

        Args:
            result: What the tool returned.
            error: What the tool raised.
        """
        return await adrive(self._finish(result, error))

    def wait_for(self, fn: Callable[[], T]) -> T:
        """Call `fn`, on a thread of the framework's. A set deadline frees that and leaves `fn` behind.

        Args:
            fn: The tool's sync work.
        """
        if not (call := self._call):
            return fn()
        way = handed_over if all(rule.inline for rule in call.rules) else leavable
        return way(call.run, self._what, lambda: self._work(call, fn))

    def _work(self, call: Call, fn: Callable[[], T]) -> T:
        self._is_on_a_thread = call.run.has_set_deadline()
        try:
            return fn()
        finally:
            self._is_on_a_thread = False

    def _wait_for(self, call: Call, fn: Callable[[], T]) -> T:
        if self._call and not all(rule.inline for rule in self._call.rules):
            return self.wait_for(fn)
        return super()._wait_for(call, fn)

    async def _await(self, call: Call, work: Awaitable[T]) -> T:
        try:
            return await super()._await(call, work)
        finally:
            # A thread in `wait_for` says this too, but it may wake only after the run has ended.
            if self._is_on_a_thread and call.run.is_aborted():
                left_behind(call.run, self._what)
